"""Shuts one user out of the ingest socket for a while, so that the kernel refuses them at no cost to the daemon."""

import os
import socket
import struct
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import structlog

BAR_SECONDS = 60.0

# From linux/posix_acl_xattr.h.
_ACL_VERSION, _OWNER, _USER, _GROUP, _MASK, _OTHERS, _NO_ID = 2, 0x01, 0x02, 0x04, 0x10, 0x20, 0xFFFFFFFF
_READ_AND_WRITE = 6

log = structlog.get_logger()


class Bars:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._until: dict[int, float] = {}

    def add(self, uid: int) -> None:
        """It takes effect at the next `apply`."""
        self._until[uid] = time.monotonic() + BAR_SECONDS

    def lift_expired(self) -> None:
        if self._until and min(self._until.values()) <= (now := time.monotonic()):
            self._until = {uid: until for uid, until in self._until.items() if until > now}
            self.apply(lifting=True)

    def apply(self, lifting: bool = False) -> None:
        if self._until or lifting:
            barred = [(_USER, 0, uid) for uid in sorted(self._until)]
            owner, *rest = ((tag, _READ_AND_WRITE, _NO_ID) for tag in (_OWNER, _GROUP, _MASK, _OTHERS))
            entries = b"".join(struct.pack("<HHI", *entry) for entry in (owner, *barred, *rest))
            try:
                os.setxattr(self._path, "system.posix_acl_access", struct.pack("<I", _ACL_VERSION) + entries)
            except OSError as error:
                log.warning("cannot_bar", path=str(self._path), reason=error.strerror)


def surplus_connections(path: Path, ranks: Iterable[int]) -> Counter[int]:
    """By uid: the connections to `path`, but for one from each of these pids."""
    surplus, excused = Counter[int](), set(ranks)
    for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
        with suppress(OSError):
            peer = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, int(name))
            try:
                if peer.getsockname() == str(path) and peer.getpeername() is not None:
                    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                    pid, uid, _ = struct.unpack("iII", credentials)
                    surplus[uid] += pid not in excused
                    excused.discard(pid)
            finally:
                peer.detach()
    return surplus
