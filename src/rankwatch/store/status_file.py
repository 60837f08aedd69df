"""The file beside the socket in which a daemon keeps its status, as far as every user may see it.

The daemon holds a write lock on it, which the kernel drops when the daemon dies. Each file is locked before anyone
else may open it, and no reader can take a write lock, so no one can block that sign of life or forge it.
"""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rankwatch.files.drafts import Draft, is_at, try_lock
from rankwatch.records.errors import RankwatchError
from rankwatch.records.status import Status
from rankwatch.store.queries import Query, ask

STALE_SECONDS = 10.0

_FULL_DISK_SECONDS = 0.5  # for which the daemon is asked instead, if its file gives no status
_READS = 20
_MEND = "see `journalctl -u rankwatch`, and restart it"


def status_path(socket: str) -> Path:
    return Path(f"{socket}.status")


class StatusFile:
    def __init__(self, socket: str) -> None:
        self._path = status_path(socket)
        self._descriptor: int | None = None

    def write(self, status: Status) -> None:
        """Not by `replace_files`, which would follow a link that any user can put here, and could not keep the lock."""
        with Draft(self._path, 0o600) as draft:
            fcntl.lockf(draft.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.write(msgspec.json.encode(status))
            os.fchmod(draft.descriptor, 0o644)
            draft.commit(keep_open=True)
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = draft.descriptor

    def close(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                if is_at(self._path, self._descriptor):
                    self._path.unlink()
            os.close(self._descriptor)


def read_status(socket: str) -> Status:
    """As `read_public_status`, with what the daemon lets this user see of the jobs."""
    public = read_public_status(socket)
    try:
        own: Status = ask(socket, Query(about="status"))[0]
    except RankwatchError as error:
        return replace(public, problems={"queries": f"{error}, so your jobs' details are left out"} | public.problems)
    return replace(own, problems=public.problems | own.problems)


def read_public_status(socket: str) -> Status:
    """Raises an error that says what is wrong, unless the daemon is at work."""
    try:
        return _unless_stuck(socket, _read_file(socket))
    except RankwatchError:
        with suppress(RankwatchError):  # on a full disk the daemon cannot write the file, but it still answers
            return _unless_stuck(socket, ask(socket, Query(about="status"), _FULL_DISK_SECONDS)[0])
        raise


def _read_file(socket: str) -> Status:
    path = status_path(socket)
    try:
        for _ in range(_READS):  # a file loses its lock when the daemon replaces it, too
            with path.open("rb") as file:
                status = msgspec.json.decode(file.read(), type=Status)
                if not try_lock(file.fileno(), fcntl.LOCK_SH):
                    return status
                if is_at(path, file.fileno()):
                    break
    except FileNotFoundError:
        raise RankwatchError(
            f"no daemon is running at {socket}; start it with `systemctl start rankwatch`, or give --socket"
        ) from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise RankwatchError(f"{path} is damaged: {error}; restart the daemon") from None
    raise RankwatchError(f"the daemon at {socket} (pid {status.pid}) is dead; {_MEND}")


def _unless_stuck(socket: str, status: Status) -> Status:
    if (age := abs(time.monotonic() - status.monotonic)) > STALE_SECONDS + status.pause_seconds:
        raise RankwatchError(f"the daemon at {socket} (pid {status.pid}) has been stuck for {age:.0f} s; {_MEND}")
    return status
