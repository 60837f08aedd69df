"""The Unix socket that the shims push to. Any local user may write to it, so everything it takes is bounded."""

import ctypes
import fcntl
import os
import resource
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import structlog
import zmq

from rankwatch.daemon.barring import Bars, surplus_connections
from rankwatch.node import procfs
from rankwatch.records.errors import RankwatchError
from rankwatch.records.inputs import Received
from rankwatch.records.wire import MAX_BATCH_BYTES

MAX_PATH_BYTES = 107
MAX_QUEUED_BYTES = 256 << 20

_BACKLOG = 4096
_NO_WAIT = int(zmq.NOBLOCK)
_QUEUED_BATCHES_A_PEER = 8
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
        self.busy = False  # whether the last drain showed a sender that fills its batches
        self.problem: str | None = None
        self.rebinds = 0
        self._path = path
        self._bars = Bars(path)
        self._bytes_by_uid: Counter[int] = Counter()
        try:
            self._lock = _take_lock(path)
        except BlockingIOError:
            raise RankwatchError(f"another daemon is using {path}; stop it, or choose another --socket") from None
        except OSError as error:
            raise RankwatchError(f"cannot create {path}: {error.strerror}; choose another --socket") from None
        self._bind()

    def wait(self, seconds: float, *descriptors: int) -> None:
        """Returns early once a batch is there, or one of the descriptors can be read."""
        zmq.select([self._socket, *descriptors], [], [], max(seconds, 0) + 1e-3)

    def drain(self, seconds: float = _DRAIN_SECONDS) -> Iterator[Received]:
        """Under load the queue is never empty. So after `seconds` each peer gets one more turn, if time allows."""
        began, turns, self.busy = time.monotonic(), set(), False
        while (spent := time.monotonic() - began) < _DRAIN_SECONDS:
            try:
                frame = self._socket.recv(_NO_WAIT, False)
            except zmq.Again:
                return
            uid, pid = _sender(frame.get("Peer-Address"))
            payload = frame.bytes
            while frame.more:  # a batch is one frame, so this counts as malformed
                frame, payload = self._socket.recv(copy=False), b""
            self._bytes_by_uid[uid] += len(payload)
            self.busy |= len(payload) > MAX_BATCH_BYTES // 2
            yield Received(uid, pid, payload)
            if spent >= seconds:
                if (peer := frame.get(zmq.SRCFD)) in turns:
                    return
                turns.add(peer)

    def limit_memory(self, ranks: Iterable[int] = ()) -> None:
        """libzmq's limits count whole messages, so it would hoard the frames of one that never ends.

        Dropping every connection is the only way to free them. The shims connect again by themselves, but the user
        with the most connections that are not those of `ranks`, or else the most bytes, is barred for a while.
        """
        self._bars.lift_expired()
        if (resident := _resident_bytes()) - self._resident_when_bound > MAX_QUEUED_BYTES:
            surplus, sent = surplus_connections(self._path, ranks), self._bytes_by_uid
            uid = max({*surplus, *sent}, key=lambda uid: (surplus[uid], sent[uid]), default=None)
            self._context.destroy(linger=0)
            ctypes.CDLL(None).malloc_trim(0)  # or each reset would start from a higher base
            if resident - _resident_bytes() < MAX_QUEUED_BYTES / 2:  # the queues were not to blame
                uid = None
            if uid is not None:
                self._bars.add(uid)
            log.warning("ingest_reset", reason=f"memory grew by over {MAX_QUEUED_BYTES >> 20} MiB", barred_uid=uid)
            self._bind()
        self._bytes_by_uid.clear()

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
        self._bars.apply()
        self._resident_when_bound = _resident_bytes()


@lru_cache(maxsize=4096)
def _sender(address: str) -> tuple[int, int]:
    _, uid, _, pid = address.rsplit(":", 3)
    return int(uid), int(pid)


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
