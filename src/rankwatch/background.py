"""Work that may hang or fail, such as writing to a disk, kept away from the main loop."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from rankwatch.boundary import Boundary, Component
from rankwatch.log import log
from rankwatch.records.errors import RankwatchError

_CLOSING_SECONDS = 3.0
_RETRY_SECONDS = 10.0
_MAX_USERS = 1024

T = TypeVar("T")


class Fallible:
    """A part whose failure is logged once, and is shown in the status until it works again."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.problem: str | None = None

    def note_problem(self, problem: str | None) -> None:
        if problem and not self.problem:
            log.error("stopped_working", part=self.name, reason=problem)
        elif self.problem and not problem:
            log.info("works_again", part=self.name)
        self.problem = problem


class Background(Fallible, Generic[T]):
    """`work` gets all the items that are waiting. Those that do not fit, or on which it fails, count as dropped."""

    def __init__(
        self, name: str, work: Callable[[list[T]], None], backlog: int, boundary: Boundary,
        component: Component = Component.SINK,
    ) -> None:  # fmt: skip
        super().__init__(name)
        self.dropped = 0
        self._work, self._boundary, self._component = work, boundary, component
        self._failed = 0.0
        self._items: queue.Queue[T | None] = queue.Queue(backlog)
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def put(self, item: T) -> None:
        try:
            self._items.put_nowait(item)
        except queue.Full:
            self.fail("it does not keep up, or hangs", 1)

    def poke(self) -> None:
        """Has `work` called with no item, unless it is busy or has just failed."""
        if not self._items.unfinished_tasks and (not self.problem or time.monotonic() - self._failed > _RETRY_SECONDS):
            self._items.put_nowait(None)

    @contextmanager
    def attempt(self, items: int = 0) -> Iterator[None]:
        try:
            yield
        except (OSError, RankwatchError) as error:  # The disk or the folder may come back.
            self.fail(str(error), items)
        except Exception as error:
            self.fail(f"an error in rankwatch, {type(error).__name__}", items)
            self._boundary.contain(error, self._component, self.name)
        else:
            self.note_problem(None)

    def close(self) -> None:
        with self._items.all_tasks_done:
            self._items.all_tasks_done.wait_for(lambda: not self._items.unfinished_tasks, _CLOSING_SECONDS)

    def fail(self, problem: str, dropped: int = 0) -> None:
        self.dropped += dropped
        self._failed = time.monotonic()
        self.note_problem(problem)

    def _run(self) -> None:
        while True:
            taken = [self._items.get()]
            taken += [self._items.get() for _ in range(self._items.qsize())]
            items = [item for item in taken if item is not None]
            with self.attempt(len(items)):
                self._work(items)
            for _ in taken:
                self._items.task_done()


class UserLookups(Generic[T]):
    """Answers by uid from a directory server, which may hang. A thread asks, and asks again once an answer is old."""

    def __init__(
        self, name: str, look_up: Callable[[int], T | None], max_age_seconds: float, boundary: Boundary
    ) -> None:
        self.known: dict[int, T] = {}
        self._look_up, self._max_age_seconds = look_up, max_age_seconds
        self._asked: dict[int, tuple[float, threading.Event]] = {}
        self._questions = Background(name, self._answer, _MAX_USERS, boundary)

    def get(self, uid: int, patience_seconds: float) -> T | None:
        """The latest answer. It waits for a new one only until its question is `patience_seconds` old."""
        if len(self._asked) > _MAX_USERS:
            self._asked = {}
        asked = self._asked.get(uid)
        if not asked or time.monotonic() - asked[0] > self._max_age_seconds:
            asked = self._asked[uid] = time.monotonic(), threading.Event()
            self._questions.put((uid, asked[1]))
        asked[1].wait(asked[0] + patience_seconds - time.monotonic())
        return self.known.get(uid)

    def _answer(self, questions: list[tuple[int, threading.Event]]) -> None:
        for uid, answered in questions:
            if answer := self._look_up(uid):
                self.known[uid] = answer
            else:
                self.known.pop(uid, None)
            answered.set()
