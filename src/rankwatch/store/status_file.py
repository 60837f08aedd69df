"""The file beside the socket in which a daemon keeps its status."""

import os
import time
from pathlib import Path

import msgspec

from rankwatch.records.errors import RankwatchError
from rankwatch.records.status import Status

STALE_SECONDS = 10.0


def status_path(socket: str) -> Path:
    return Path(f"{socket}.status")


def write_status(socket: str, status: Status) -> None:
    path = status_path(socket)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")  # the folder may be one that all users write to
    try:
        with draft.open("xb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(msgspec.json.encode(status))
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


def read_status(socket: str) -> Status:
    """Raises an error that says what is wrong, unless the daemon is at work."""
    path, mend = status_path(socket), "start it with `systemctl start rankwatch`, or give --socket"
    try:
        status = msgspec.json.decode(path.read_bytes(), type=Status)
    except FileNotFoundError:
        raise RankwatchError(f"no daemon is running at {socket}; {mend}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise RankwatchError(f"{path} is damaged: {error}; restart the daemon") from None
    if abs(age := time.monotonic() - status.monotonic) > STALE_SECONDS:
        raise RankwatchError(
            f"the daemon at {socket} (pid {status.pid}) has been dead or stuck for {abs(age):.0f} s; "
            "see `journalctl -u rankwatch`, and restart it"
        )
    return status
