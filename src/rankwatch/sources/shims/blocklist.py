"""Has the kernel refuse, for a while, a user who connects without end.

All users wait in one queue to be accepted. Keeping up with a flood would take a whole core, and falling behind would
leave the queue full for everyone else.
"""

import os
import struct
import time
from collections import Counter

from rankwatch.log import log
from rankwatch.sources.shims.socket_file import SocketFile

MAX_CONNECTS, COUNTING_SECONDS = 4096, 5.0
MAX_REPEATS_WHILE_BEHIND = 256  # a rank connects once, and a small budget may never get as far as MAX_CONNECTS
BAR_SECONDS = 60.0

# From linux/posix_acl_xattr.h.
_ACL_VERSION, _OWNER, _USER, _GROUP, _MASK, _OTHERS, _NO_ID = 2, 0x01, 0x02, 0x04, 0x10, 0x20, 0xFFFFFFFF
_READ_AND_WRITE = 6


class Blocklist:
    def __init__(self, file: SocketFile) -> None:
        self._file = file
        self._until: dict[int, float] = {}
        self._connects: Counter[int] = Counter()
        self._repeats: Counter[int] = Counter()
        self._pids: set[int] = set()
        self._counting_since = time.monotonic()

    def count(self, uid: int, pid: int, behind: bool) -> None:
        """`behind` says that accepting has used up its CPU time."""
        self._connects[uid] += 1
        self._repeats[uid] += behind and pid != 0 and pid in self._pids  # 0 is any pid outside our namespace
        self._pids.add(pid)
        floods = self._connects[uid] > MAX_CONNECTS or self._repeats[uid] > MAX_REPEATS_WHILE_BEHIND
        if floods and uid not in self._until:
            self._until[uid] = time.monotonic() + BAR_SECONDS
            self.apply()
            log.warning("connection_flood", uid=uid)

    def expire(self) -> None:
        now = time.monotonic()
        if now - self._counting_since >= COUNTING_SECONDS:
            self._counting_since = now
            self._connects.clear()
            self._repeats.clear()
            self._pids.clear()
        if self._until and min(self._until.values()) <= now:
            self._until = {uid: until for uid, until in self._until.items() if until > now}
            self.apply(lifting=True)

    def apply(self, lifting: bool = False) -> None:
        if (self._until or lifting) and self._file.is_ours():
            blocked = [(_USER, 0, uid) for uid in sorted(self._until)]
            owner, *rest = ((tag, _READ_AND_WRITE, _NO_ID) for tag in (_OWNER, _GROUP, _MASK, _OTHERS))
            acl = struct.pack("<I", _ACL_VERSION) + b"".join(struct.pack("<HHI", *e) for e in (owner, *blocked, *rest))
            try:
                os.setxattr(self._file.path, "system.posix_acl_access", acl, follow_symlinks=False)
            except OSError as error:
                log.warning("cannot_bar", path=str(self._file.path), reason=error.strerror)
