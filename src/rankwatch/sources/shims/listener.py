"""The thread that accepts and greets senders, and keeps the socket's file in place.

Some senders wait for our READY, and a job that ends does so only for 50 ms: less than one tick of the main loop.
"""

import ctypes
import errno
import os
import select
import signal
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from rankwatch.boundary import Boundary, Component
from rankwatch.log import log
from rankwatch.records.errors import RankwatchError
from rankwatch.records.inputs import Received
from rankwatch.sources.shims.blocklist import Blocklist
from rankwatch.sources.shims.budget import Budget
from rankwatch.sources.shims.limits import Shares, most_connections
from rankwatch.sources.shims.peer import Peer
from rankwatch.sources.shims.socket_file import SocketFile
from rankwatch.sources.shims.zmtp import HANDSHAKE

_CHECK_SECONDS, _RETRY_SECONDS = 1.0, 0.1
_QUIET_AFTER_SECONDS, _QUIET_CHECK_SECONDS = 30.0, 7.0  # since a sender last connected
_ACCEPTS_A_TURN = _MAX_UNCOUNTED_REFUSALS = 256
_CREDENTIALS = struct.Struct("iII")
_ACCEPT_FLAGS, _SEND_FLAGS = int(socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC), int(socket.MSG_NOSIGNAL)

# The socket module gives up the GIL at each call, and a busy main loop then keeps it for 5 ms: over a second for
# 128 ranks. PyDLL holds on to it, which is safe because neither call can block.
_libc = ctypes.PyDLL(None, use_errno=True)
_libc.send.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int


class Listener:
    def __init__(self, place: Path | socket.socket, cpu_budget: Callable[[], float], boundary: Boundary) -> None:
        """A socket that is given listens already, has no file, and is for our own user alone."""
        self.arrivals: deque[Peer] = deque()
        self.refusals: deque[Received] = deque(maxlen=_MAX_UNCOUNTED_REFUSALS)
        self.connections = Shares()
        self.rebinds = 0
        self._behind = False
        self._cpu_budget, self._boundary = cpu_budget, boundary
        self._file_problem: str | None = None
        self._accept_problem: str | None = None
        self._file: SocketFile | None = None
        self._blocklist: Blocklist | None = None
        if isinstance(place, Path):
            self._file = SocketFile(place)
            self._blocklist = Blocklist(self._file)
            with ExitStack() as undo:
                undo.callback(self._file.close)
                listening = self._file.claim()
                assert listening
                undo.pop_all()
        else:
            (listening := place).setblocking(False)
        self._socket = listening
        self.news = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)  # written after arrivals and refusals
        self._wake_up = os.eventfd(0)
        self._closing, self._working = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run, name="listener", daemon=True)
        self._thread.start()

    @property
    def problem(self) -> str | None:
        return self._file_problem or self._accept_problem

    def catch_up(self) -> None:
        """After this, whoever had connected is among the arrivals or the refusals, however late the thread is."""
        with self._working:
            self._accept()

    def close(self) -> None:
        self._closing.set()
        os.eventfd_write(self._wake_up, 1)
        self._thread.join()
        if self._file:
            self._file.close()
        self._socket.close()
        for peer in self.arrivals:
            peer.socket.close()
        os.close(self.news)
        os.close(self._wake_up)

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they must interrupt the main thread
        budget, check_at, pause = Budget(time.thread_time), time.monotonic() + _CHECK_SECONDS, 0.0
        called_at = time.monotonic()
        while not self._closing.wait(pause):
            pause = _RETRY_SECONDS
            with self._boundary.around(Component.SENSOR, "socket"):
                if self._accept_problem or self._is_called(check_at - time.monotonic()):
                    called_at = time.monotonic()
                    check_at = min(check_at, called_at + _CHECK_SECONDS)
                    self.catch_up()
                if time.monotonic() >= check_at:
                    quiet = time.monotonic() - called_at > _QUIET_AFTER_SECONDS and not self.problem
                    check_at = time.monotonic() + (_QUIET_CHECK_SECONDS if quiet else _CHECK_SECONDS)
                    if self._file and self._blocklist:
                        with self._working:
                            self._blocklist.expire()
                            self._keep_file(self._file, self._blocklist)
                owed = budget.pause_seconds(self._cpu_budget() / 2)
                self._behind = owed > 0
                pause = max(owed, _RETRY_SECONDS) if self._accept_problem else owed

    def _is_called(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        poll.register(self._wake_up, select.POLLIN)
        return bool(poll.poll(max(seconds, 0) * 1000))

    def _accept(self) -> None:
        most, refused, failure = most_connections(), [], errno.EAGAIN
        for _ in range(_ACCEPTS_A_TURN):
            if (descriptor := _libc.accept4(self._socket.fileno(), None, None, _ACCEPT_FLAGS)) < 0:
                failure = ctypes.get_errno()
                break
            connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, 0, descriptor)
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            pid, uid, _ = _CREDENTIALS.unpack(credentials)
            if self._blocklist:
                self._blocklist.count(uid, pid, self._behind)
            if (self._file or uid == os.geteuid()) and self.connections.take(uid, 1, most):
                # It fails only if the peer has left, and what it sent before can still be read.
                _libc.send(descriptor, HANDSHAKE, len(HANDSHAKE), _SEND_FLAGS)
                self.arrivals.append(Peer(connection, uid, pid))
            else:
                refused.append(connection)
                self.refusals.append(Received(uid, pid, b""))
        if self.arrivals or self.refusals:
            os.eventfd_write(self.news, 1)
        for connection in refused:
            connection.close()
        known, self._accept_problem = self._accept_problem, self._explain(failure)
        if self._accept_problem and not known:
            log.error("socket_unusable", reason=self._accept_problem)

    def _explain(self, failure: int) -> str | None:
        if failure in (errno.EAGAIN, errno.ECONNABORTED):
            return None
        return (
            f"cannot accept a connection on {self._file.path if self._file else 'its socket'}: {os.strerror(failure)}"
        )

    def _keep_file(self, file: SocketFile, blocklist: Blocklist) -> None:
        if file.is_ours() and file.is_locked():
            self._file_problem = None
            return
        try:
            listening = file.claim()
        except RankwatchError as error:
            known, self._file_problem = self._file_problem, str(error)
            if self._file_problem != known:
                log.error("socket_unusable", reason=self._file_problem)
            return
        if listening:
            self._accept()  # those who still wait at the old one
            self._socket.close()
            self._socket = listening
            blocklist.apply()
        self._file_problem = None
        self.rebinds += 1
        log.warning("socket_restored", path=str(file.path))
