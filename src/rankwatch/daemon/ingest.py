"""The Unix socket that the shims push to. Any local user may write to it, so everything it takes is bounded."""

import fcntl
import os
import resource
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import structlog
import zmq

from rankwatch.node import procfs
from rankwatch.records.errors import RankwatchError
from rankwatch.records.inputs import Received
from rankwatch.records.wire import MAX_BATCH_BYTES

MAX_PATH_BYTES = 107
MAX_QUEUED_BYTES = 256 << 20

_BACKLOG = 4096
_QUEUED_BATCHES_A_PEER = 32
_DRAIN_SECONDS = 0.05

log = structlog.get_logger()


def raise_descriptor_limit() -> None:
    """libzmq aborts the process if it runs out of descriptors while it accepts a peer."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


class Ingest:
    def __init__(self, path: Path) -> None:
        if len(os.fsencode(path)) > MAX_PATH_BYTES:
            raise RankwatchError(f"the socket path {path} is over {MAX_PATH_BYTES} bytes; choose a shorter --socket")
        if path.exists() and not path.is_socket():  # libzmq removes whatever has the name
            raise RankwatchError(f"{path} exists and is not a socket; choose another --socket")
        self._path = path
        try:
            self._lock = _take_lock(path)
        except BlockingIOError:
            raise RankwatchError(f"another daemon is using {path}; stop it, or choose another --socket") from None
        except OSError as error:
            raise RankwatchError(f"cannot create {path}: {error.strerror}; choose another --socket") from None
        self._bind()

    def wait(self, seconds: float) -> None:
        """Returns early once a batch is there."""
        self._socket.poll(int(seconds * 1000))

    def drain(self) -> Iterator[Received]:
        """Stops after a bounded time, because under load the queue is never empty."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        while time.monotonic() < deadline:
            try:
                frame = self._socket.recv(zmq.NOBLOCK, copy=False)
            except zmq.Again:
                return
            _, uid, _, pid = frame.get("Peer-Address").rsplit(":", 3)  # type: ignore[union-attr]
            payload = b"" if frame.more else frame.bytes  # a batch is one frame, so this counts as malformed
            while frame.more:
                frame = self._socket.recv(copy=False)
            yield Received(int(uid), int(pid), payload)

    def limit_memory(self) -> None:
        """libzmq's limits count whole messages, so it would hoard the frames of one that never ends.

        Dropping every connection is the only way to free them. The shims connect again by themselves.
        """
        if _resident_bytes() - self._resident_when_bound > MAX_QUEUED_BYTES:
            log.warning("ingest_reset", reason=f"memory grew by over {MAX_QUEUED_BYTES >> 20} MiB")
            self._context.destroy(linger=0)
            self._bind()

    def close(self) -> None:
        self._context.destroy(linger=0)
        self._path.unlink(missing_ok=True)
        self._lock.close()

    def _bind(self) -> None:
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.PULL)
        self._socket.backlog = _BACKLOG
        self._socket.rcvhwm = _QUEUED_BATCHES_A_PEER
        self._socket.maxmsgsize = MAX_BATCH_BYTES
        self._socket.bind(f"ipc://{self._path}")
        self._path.chmod(0o666)
        self._resident_when_bound = _resident_bytes()


def _take_lock(path: Path) -> BinaryIO:
    """A second bind to the same path would succeed, and steal it."""
    if not path.parent.exists():
        path.parent.mkdir(parents=True)
        path.parent.chmod(0o755)
    lock = open(f"{path}.lock", "ab", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o600))  # noqa: SIM115
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        lock.close()
        raise
    return lock


def _resident_bytes() -> int:
    return procfs.task_stat(os.getpid(), os.getpid()).resident_bytes
