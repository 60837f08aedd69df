"""Answers `status`, `job` and `history` on a Unix socket, with what the user who asks may see."""

import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec

from rankwatch.agent.access import Access
from rankwatch.agent.so_far import SoFar
from rankwatch.background import Fallible
from rankwatch.boundary import Boundary, Component
from rankwatch.files.drafts import is_at
from rankwatch.policy.privacy import Viewer
from rankwatch.records.entries import RUNNING_TOPICS
from rankwatch.records.errors import RankwatchError
from rankwatch.records.status import Status
from rankwatch.sources.shims.limits import Shares
from rankwatch.sources.users import peer_uid
from rankwatch.store.history import History
from rankwatch.store.queries import MAX_QUERY_BYTES, QUERY_VERSION, Line, Query, query_path, short_address

MAX_QUERIES = 32

_ACCEPTS_A_SECOND = 200
_CPU_SHARE = 0.05  # of a core, for each user who is no administrator
_STALL_SECONDS = 5.0
_LOOKUP_SECONDS = 3.0


class QueryServer(Fallible):
    """Each query has a thread, and a user's queries take turns. So a slow reader keeps only that user waiting."""

    def __init__(
        self, events_socket: str, state: str | None, status: Callable[[], Status], so_far: SoFar, access: Access,
        boundary: Boundary,
    ) -> None:  # fmt: skip
        super().__init__("queries")
        self._path = query_path(events_socket)
        self._history = History(Path(state)) if state else None
        self._status, self._so_far, self._access, self._boundary = status, so_far, access, boundary
        self._shares = Shares()
        self._turns: WeakValueDictionary[int, threading.Semaphore] = WeakValueDictionary()  # by uid
        self._listener: socket.socket | None = None
        self._bound: os.stat_result | None = None

    def keep(self) -> None:
        """Binds the socket if its file is missing. Only the daemon that has locked the shims' socket gets here."""
        if is_at(self._path, self._bound):
            return
        self.close()
        try:
            with ExitStack() as undo, short_address(self._path) as address:
                listener = undo.enter_context(socket.socket(socket.AF_UNIX))
                self._path.unlink(missing_ok=True)
                listener.bind(address)
                listener.listen(4 * MAX_QUERIES)
                self._path.chmod(0o666)
                self._bound = self._path.lstat()
                undo.pop_all()
        except OSError as error:
            self.note_problem(f"cannot listen at {self._path}: {error.strerror or error}")
            return
        self._listener = listener
        self.note_problem(None)
        threading.Thread(target=self._accept, args=(listener,), name="queries", daemon=True).start()

    def close(self) -> None:
        if is_at(self._path, self._bound):
            with suppress(OSError):
                self._path.unlink()
        if listener := self._listener:
            self._listener = self._bound = None
            listener.shutdown(socket.SHUT_RDWR)  # which wakes its thread

    def _accept(self, listener: socket.socket) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they must interrupt the main thread
        (waiting := select.poll()).register(listener, select.POLLIN)
        with listener:
            while not waiting.poll()[0][1] & select.POLLHUP:
                with suppress(OSError, RuntimeError), ExitStack() as undo:  # out of descriptors, or of threads
                    connection = undo.enter_context(listener.accept()[0])
                    if self._shares.take(uid := peer_uid(connection), 1, MAX_QUERIES):
                        undo.callback(self._shares.give_back, uid, 1)
                        turn = self._turns.setdefault(uid, threading.Semaphore())
                        threading.Thread(target=self._serve, args=(connection, uid, turn), daemon=True).start()
                        undo.pop_all()
                time.sleep(1 / _ACCEPTS_A_SECOND)

    def _serve(self, connection: socket.socket, uid: int, turn: threading.Semaphore) -> None:
        with ExitStack() as stack, self._boundary.around(Component.SINK, "queries"):
            stack.callback(self._shares.give_back, uid, 1)
            stack.enter_context(connection).settimeout(_STALL_SECONDS)
            if not (viewer := self._access.viewer(uid, _LOOKUP_SECONDS)).sees_all:
                stack.enter_context(turn)
                stack.callback(lambda: time.sleep(time.thread_time() / _CPU_SHARE))
            with suppress(OSError), connection, connection.makefile("rwb") as stream:
                for line in self._answer(stream.readline(MAX_QUERY_BYTES), viewer):
                    stream.write(msgspec.json.encode(line) + b"\n")

    def _answer(self, text: bytes, viewer: Viewer) -> Iterator[Line]:
        try:
            query = msgspec.json.decode(text, type=Query)
            if query.version != QUERY_VERSION:
                raise RankwatchError(f"the query has format {query.version}, and it reads {QUERY_VERSION}")
            if query.about == "status":
                yield Line.of("status", viewer.status(self._status()))
            elif query.about == "running":
                ends = self._so_far.ask(lambda uid, job_id: viewer.may_see(uid) and query.job_id in (None, job_id))
                yield from (Line.of(RUNNING_TOPICS[type(end)], end) for end in ends)
            elif (history := self._history) and history.path.exists():
                if query.about == "history":
                    entries = history.stored_json(viewer, query.job_id, query.alerts_since)
                    yield from (Line(topic, msgspec.Raw(message)) for topic, message in entries)
                elif query.by:
                    yield from (Line.of("total", total) for total in history.totals(query.wanted, query.by, viewer))
                else:
                    yield from (Line.of("job", row) for row in history.jobs(query.wanted, viewer))
            yield Line("end")
        except (RankwatchError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            yield Line.of("error", f"the daemon cannot answer: {error}")
