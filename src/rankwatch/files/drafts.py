"""Atomic replacement of a file: the new content is written under another name beside it, and then renamed."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

DRAFT_PREFIX = ".rankwatch-"


class Draft:
    """Leaving the `with` block closes it, and deletes it unless it was committed. No link is followed."""

    def __init__(self, target: Path, mode: int, folder: int | None = None) -> None:
        """A relative `target` is in the open directory `folder`. The umask applies to `mode`."""
        self._target, self._folder = target, folder
        self._path = target.with_name(DRAFT_PREFIX + os.urandom(8).hex())  # others may write to the directory too
        self.descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        self._kept_open = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path, dir_fd=self._folder)
        if not self._kept_open:
            os.close(self.descriptor)

    def write(self, data: bytes) -> None:
        with open(self.descriptor, "wb", closefd=False) as file:
            file.write(data)

    def commit(self, keep_open: bool = False) -> None:
        """With `keep_open`, the caller must close `descriptor`, and keeps any lock on it until then."""
        os.replace(self._path, self._target, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        self._kept_open = keep_open


def is_at(path: Path, file: os.stat_result | int | None) -> bool:
    """Whether nobody has deleted or replaced a file, which is given by its status or its descriptor."""
    try:
        return file is not None and os.path.samestat(os.fstat(file) if isinstance(file, int) else file, path.lstat())
    except OSError:
        return False


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.lockf(descriptor, kind | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
