"""Work that may hang or fail, such as writing to a disk, kept away from the main loop."""

import queue
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

import structlog

_CLOSING_SECONDS = 3.0

T = TypeVar("T")

log = structlog.get_logger()


class Background(Generic[T]):
    """`work` gets all the items that are waiting. Those that do not fit, or on which it fails, count as dropped."""

    def __init__(self, name: str, work: Callable[[list[T]], None], backlog: int) -> None:
        self.name = name
        self.problem: str | None = None
        self.dropped = 0
        self._work = work
        self._items: queue.Queue[T] = queue.Queue(backlog)
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def put(self, item: T) -> None:
        try:
            self._items.put_nowait(item)
        except queue.Full:
            self.fail("it does not keep up, or hangs", 1)

    def fail(self, problem: str, dropped: int = 0) -> None:
        self.dropped += dropped
        if not self.problem:
            log.error("stopped_working", part=self.name, reason=problem)
        self.problem = problem

    def close(self) -> None:
        with self._items.all_tasks_done:
            self._items.all_tasks_done.wait_for(lambda: not self._items.unfinished_tasks, _CLOSING_SECONDS)

    def _run(self) -> None:
        while True:
            items = [self._items.get()]
            items += [self._items.get() for _ in range(self._items.qsize())]
            try:
                self._work(items)
            except Exception as error:  # The disk or the folder may come back.
                self.fail(str(error), sum(item is not None for item in items))
            else:
                if self.problem:
                    log.info("works_again", part=self.name)
                self.problem = None
            for _ in items:
                self._items.task_done()
