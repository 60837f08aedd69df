"""Names the call sites of an alert with binutils' `addr2line`. Commands do this, and never the daemon."""

import os
import re
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from rankwatch.records.alert import Alert, Region
from rankwatch.records.explanation import explain, place_words, positions
from rankwatch.records.profile import JobEnd
from rankwatch.records.text import describe, printable

_SECONDS = 3
_NOBODY = 65534
_MAX_NAME = 120


def explained(alert: Alert) -> str:
    return explain(alert, lambda region: name_site(region, alert.uid, alert.start))


def last_positions(end: JobEnd) -> str:
    """Where the ranks of a job stood that did not reach MPI_Finalize."""
    return printable(positions(end.positions, lambda region: name_site(region, end.uid, end.start)))


def placer(end: JobEnd) -> Callable[[Region], str]:
    """Gives the words for a region of that launch."""
    return lambda region: place_words(region, lambda one: name_site(one, end.uid, end.start))


def told(alert: Alert, indent: str = "") -> list[str]:
    """Its line, and its evidence below that."""
    return [f"{indent}{describe(alert)}", *(f"{indent}  {text}" for text in [explained(alert)] if text)]


def name_site(region: Region, uid: int | None, start: float) -> str | None:
    """The job's owner chose the file, so root reads it as that user, and others read only their own and root's."""
    with suppress(OSError, ValueError, OverflowError, subprocess.SubprocessError):
        if region.path and region.path.startswith("/") and uid is not None:
            file = Path(region.path).stat()
            if file.st_mtime <= start and (os.geteuid() in (0, file.st_uid) or file.st_uid == 0):
                # A return address is that of the line after the call.
                return _look_up(region.path, max(region.offset - 1, 0), uid or file.st_uid)
    return None


@lru_cache(maxsize=256)
def _look_up(path: str, address: int, uid: int) -> str | None:
    identity: dict[str, Any] = {"user": uid, "group": _NOBODY, "extra_groups": []} if uid and not os.geteuid() else {}
    answer = subprocess.run(
        ["addr2line", "-Cfs", "-e", path, hex(address)],
        stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=True, timeout=_SECONDS,
        env={"PATH": os.environ.get("PATH", os.defpath)}, **identity,
    )  # fmt: skip
    function, line = answer.stdout.splitlines()
    if function == "??":
        return None
    source = re.match(r".+:[1-9]\d*", line)
    name = (function.partition("(")[0] or function)[:_MAX_NAME]
    return f"{name} ({source[0] if source else Path(path).name})"
