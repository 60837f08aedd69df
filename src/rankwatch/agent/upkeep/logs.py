"""A daemon's logs are JSON lines on stderr, so that a process's name cannot forge a line or drive a terminal."""

import atexit
import io
import os
import select
import stat
import sys
import threading
from collections import deque
from contextlib import suppress

import structlog

from rankwatch.log import log

MAX_WAITING_BYTES = 1 << 20

_CLOSING_SECONDS = 2.0


class LogStream(io.TextIOBase):
    """A thread does the writing, so `write` neither waits nor fails. Lines that cannot be written are counted."""

    def __init__(self, descriptor: int | None) -> None:
        self.lost = 0
        self.problem: str | None = None
        self._descriptor = descriptor
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._lost_reported = 0
        self._cut = False  # whether the log ends in the middle of a line that we gave up on
        self._changed = threading.Condition()
        self._writer = threading.Thread(target=self._run, name="log", daemon=True)

    def write(self, text: str) -> int:
        data = text.encode(errors="backslashreplace")
        with self._changed:
            if self._descriptor is None:
                self._lose(data, "stderr is closed")
            elif self._waiting_bytes + len(data) > MAX_WAITING_BYTES:
                self._lose(data, "its reader does not keep up")
            else:
                if not self._writer.ident:
                    self._writer.start()
                self._waiting.append(data)
                self._waiting_bytes += len(data)
                self._changed.notify_all()
        return len(text)

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, _CLOSING_SECONDS)

    def _lose(self, data: bytes, problem: str) -> None:
        self.lost += data.count(b"\n")
        self.problem = problem

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                data = self._waiting[0]
            problem = self._put(data)
            with self._changed:
                self._waiting_bytes -= len(self._waiting.popleft())
                unreported = 0
                if problem:
                    self._lose(data, problem)
                elif not self._waiting:
                    self.problem, unreported, self._lost_reported = None, self.lost - self._lost_reported, self.lost
                self._changed.notify_all()
            if unreported:
                log.warning("log_lines_lost", lines=unreported)

    def _put(self, data: bytes) -> str | None:
        assert self._descriptor is not None
        rest = whole = b"\n" * self._cut + data
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:  # another process has made the pipe non-blocking
                select.select([], [self._descriptor], [])
            except OSError as error:
                self._cut |= rest != whole
                return error.strerror
        self._cut = False
        return None


def _close_to_others(descriptor: int) -> None:
    """A service's log tells of every user's jobs. The journal is private already, but a file may not be."""
    with suppress(OSError):
        if stat.S_ISREG(mode := os.fstat(descriptor).st_mode):
            os.fchmod(descriptor, stat.S_IMODE(mode) & ~stat.S_IRWXO)


def log_as_service() -> LogStream:
    """The stream takes the place of stderr, so that no warning or traceback can wait for the log's reader either."""
    if descriptor := None if sys.__stderr__ is None else sys.stderr.fileno():
        _close_to_others(descriptor)
    sys.stderr = stream = LogStream(descriptor)
    atexit.register(stream.drain)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ]
    )
    return stream
