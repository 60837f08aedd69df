"""The folders that a daemon writes to, which may be deleted or unmounted under it."""

import fcntl
import math
import os
import stat
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from rankwatch.agent.upkeep.repairs import Repairs
from rankwatch.files.drafts import is_at, try_lock
from rankwatch.records.errors import RankwatchError

LOCK_NAME = "daemon.lock"
_TRIAL_SECONDS = 3600.0


class SharedFolder:
    """A folder that the site provides for all nodes."""

    def __init__(self, path: Path, part: str, repairs: Repairs) -> None:
        self.path = path
        self._part = part
        self._repairs = repairs
        self._seen: os.stat_result | None = None
        self._tried = -math.inf

    def keep(self, in_doubt: bool) -> None:
        """Raises OSError if it is missing. A trial file is written in it hourly, and at once if `in_doubt`."""
        try:
            self._seen = self.path.stat()
        except FileNotFoundError:
            # If its file system was unmounted, it must not be made again on the disk below.
            if not self._seen or self.path.parent.stat().st_dev != self._seen.st_dev:
                raise
            with suppress(FileExistsError):  # another node was quicker
                self.path.mkdir()
                self.path.chmod(stat.S_IMODE(self._seen.st_mode))
            self._repairs.note(self._part, f"{self.path} was deleted, and was made again")
        if in_doubt or time.monotonic() - self._tried > _TRIAL_SECONDS:
            self._tried = time.monotonic()
            with tempfile.TemporaryFile(dir=self.path) as trial:
                trial.write(b"\n")


_STORES = ("history.sqlite*", "ipm-logs.sqlite*", "speeds.json*")  # with their journals, and those set aside


class StateFolder:
    """Only a daemon can hold a write lock on the lock file. A file that anyone else owns or has locked is replaced."""

    def __init__(self, path: Path, repairs: Repairs, private: bool = False) -> None:
        """Refuses a folder that another daemon has. If it cannot be written, the daemon runs without its stores."""
        self.path = path.absolute()
        self.repairs = repairs
        self._lock_path = self.path / LOCK_NAME
        self._lock: int | None = None
        self._mutex = threading.Lock()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if private:
                self.path.chmod(0o700)
        except OSError as error:
            raise RankwatchError(f"cannot make the folder {path}: {error.strerror}; choose another --state") from None
        self._mode = stat.S_IMODE(self.path.stat().st_mode)
        with suppress(OSError):
            self.keep()
        self._close_stores_to_others()

    def _close_stores_to_others(self) -> None:
        """An older release let everyone read them. The folder itself may hold what all must reach, as the socket."""
        for path in (path for pattern in _STORES for path in self.path.glob(pattern)):
            with suppress(OSError):
                if stat.S_ISREG((status := path.lstat()).st_mode):
                    path.chmod(status.st_mode & stat.S_IRWXU)

    def keep(self) -> None:
        """Makes the folder again if it is gone. Raises an error unless it is ours, so call it before each write."""
        with self._mutex:
            if is_at(self._lock_path, self._lock):
                return
            if not self.path.exists():
                self.path.mkdir(parents=True)
                self.path.chmod(self._mode)
                self.repairs.note("state", f"{self.path} was deleted, and was made again")
            if self._lock is not None:
                os.close(self._lock)
                self._lock = None
            while self._lock is None:
                self._lock = self._lock_anew()

    def _lock_anew(self) -> int | None:
        folder = self.path.stat()
        with suppress(FileNotFoundError):
            found = self._lock_path.lstat()
            if not stat.S_ISREG(found.st_mode) or found.st_uid not in (0, os.geteuid(), folder.st_uid):
                self._lock_path.unlink()
        lock = os.open(self._lock_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            if not try_lock(lock, fcntl.LOCK_EX):
                if not try_lock(lock, fcntl.LOCK_SH):
                    raise RankwatchError(f"another daemon is using {self.path}; stop it, or choose another --state")
                self._lock_path.unlink()  # another user was once allowed to read it, and holds a read lock
            elif is_at(self._lock_path, lock):
                if os.fstat(lock).st_nlink == 1:
                    with suppress(PermissionError):  # a trial run by root must not lock the service out
                        os.fchmod(lock, 0o600)
                        os.fchown(lock, folder.st_uid, -1)
                return lock
        except BaseException:
            os.close(lock)
            raise
        os.close(lock)
        return None
