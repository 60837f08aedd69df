"""Opens a folder of the daemon's to one user and the administrators. Without root, only an ACL can do that."""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rankwatch.records.errors import RankwatchError

# From linux/posix_acl_xattr.h. Lustre, NFSv3 and local file systems take this kind.
_POSIX_VERSION, _NO_ID = 2, 0xFFFFFFFF
_OWNER, _USER, _OWNING_GROUP, _GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x08, 0x10, 0x20
_ALL, _READ_AND_ENTER = 7, 5
# From RFC 7530, section 6.2.1. Linux's NFSv4 client takes only this kind.
_NFS_ALLOW, _NFS_IS_GROUP = 0, 0x40
_NFS_ALL, _NFS_READ_AND_ENTER = 0x1601E7, 0x1200A1

_NOT_TAKEN = (errno.EOPNOTSUPP, errno.EINVAL)  # no ACLs of this kind, or an id that the server cannot map


def require_own(folder: Path) -> os.stat_result:
    """In a parent that all may write to, another user may have made it. NFS may map us to the parent's owner."""
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid not in (os.geteuid(), folder.parent.stat().st_uid):
        raise RankwatchError(f"{folder} is not a folder of the daemon's own user; move it away")
    return status


def restrict(folder: Path, uid: int | None, admin_gid: int | None) -> None:
    """Without ACLs, that user is shut out too. Raises an error if everybody can still read it."""
    require_own(folder)
    acls = {"system.posix_acl_access": _posix_acl(uid, admin_gid), "system.nfs4_acl": _nfs4_acl(uid, admin_gid)}
    if not any(_set_acl(folder, name, acl) for name, acl in acls.items()):
        folder.chmod(0o700)
        if admin_gid is not None:
            with suppress(PermissionError):  # only a member may give a folder to a group
                os.chown(folder, -1, admin_gid)
                if folder.stat().st_gid == admin_gid:
                    folder.chmod(0o750)
    if folder.stat().st_mode & stat.S_IRWXO:
        raise RankwatchError(f"{folder} cannot be closed to other users, since its file system ignores permissions")


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """NFS and Lustre often map root to the user nobody. Root's thread then reads as the folder's owner."""
    if os.geteuid() or os.access(folder, os.R_OK | os.X_OK):
        yield
        return
    libc = ctypes.CDLL(None)
    before = libc.setfsuid(folder.lstat().st_uid)
    try:
        yield
    finally:
        libc.setfsuid(before)


def _set_acl(folder: Path, name: str, acl: bytes) -> bool:
    try:
        os.setxattr(folder, name, acl, follow_symlinks=False)
    except OSError as error:
        if error.errno not in _NOT_TAKEN:
            raise
        return False
    return True


def _posix_acl(uid: int | None, gid: int | None) -> bytes:
    entries = [
        (_OWNER, _ALL, _NO_ID),
        (_USER, _READ_AND_ENTER, uid),
        (_OWNING_GROUP, 0, _NO_ID),
        (_GROUP, _READ_AND_ENTER, gid),
        (_MASK, _READ_AND_ENTER, _NO_ID),
        (_OTHERS, 0, _NO_ID),
    ]
    packed = (struct.pack("<HHI", *entry) for entry in entries if entry[2] is not None)
    return struct.pack("<I", _POSIX_VERSION) + b"".join(packed)


def _nfs4_acl(uid: int | None, gid: int | None) -> bytes:
    """NFSv4 denies whatever no entry allows."""
    entries = [(0, _NFS_ALL, "OWNER@"), (0, _NFS_READ_AND_ENTER, uid), (_NFS_IS_GROUP, _NFS_READ_AND_ENTER, gid)]
    named = [(flags, mask, str(who).encode()) for flags, mask, who in entries if who is not None]
    return struct.pack(">I", len(named)) + b"".join(
        struct.pack(">4I", _NFS_ALLOW, flags, mask, len(who)) + who + bytes(-len(who) % 4) for flags, mask, who in named
    )
