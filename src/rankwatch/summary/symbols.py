"""Names addresses in programs with binutils' `addr2line` and `nm`. Commands do this, and never the daemon."""

import math
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from rankwatch.records.alert import Alert, Region
from rankwatch.records.profile import JobEnd
from rankwatch.records.samples import MAX_NAME
from rankwatch.wording.demangling import plain_name
from rankwatch.wording.explanation import explain, place_words, positions
from rankwatch.wording.text import alert_words, clock_time, describe, printable

NO_FILES = -math.inf  # the time limit under which no file is even looked at

_SECONDS = 3
_LISTED_BYTES = 16 << 10
_SCRIPT_BYTES = 1 << 20
_NOBODY = 65534
_UNREADABLE = OSError, ValueError, OverflowError, subprocess.SubprocessError
_FUNCTION = re.compile(r"([0-9a-f]+) ([0-9a-f]+) [tTwWi] ")
_DEADLINE = ContextVar("naming_deadline", default=math.inf)


class Place(NamedTuple):
    function: str
    line: str | None  # as `solver.c:20`


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """After that time, this thread begins no look-up. What was looked up before keeps its name, but for `NO_FILES`."""
    token = _DEADLINE.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def explained(alert: Alert) -> str:
    return explain(alert, lambda region: name_site(region, alert.uid, alert.start))


def last_positions(end: JobEnd) -> str:
    """Where the ranks of a job stood that did not reach MPI_Finalize."""
    return printable(positions(end.positions, lambda region: name_site(region, end.uid, end.start)))


def placer(end: JobEnd) -> Callable[[Region], str]:
    """Gives the words for a region of that launch."""
    return lambda region: place_words(region, lambda one: name_site(one, end.uid, end.start))


def alert_lines(alert: Alert) -> list[str]:
    """For an operator: its line, and its evidence below that."""
    return [describe(alert), *(f"  {text}" for text in [explained(alert)] if text)]


def alert_item(alert: Alert) -> list[str]:
    """The same for the job's owner, as an item of a list."""
    return [f"  From {clock_time(alert.start)}, {alert_words(alert)}", *(f"  {one}" for one in alert_lines(alert)[1:])]


def name_site(region: Region, uid: int | None, start: float) -> str | None:
    address = max(region.offset - 1, 0)  # a return address is that of the line after the call
    place = places_in(region.path, (address,), uid, start).get(address) if region.path else None
    return f"{place.function} ({place.line or Path(region.path or '').name})" if place else None


def places_in(path: str, addresses: tuple[int, ...], uid: int | None, start: float) -> dict[int, Place]:
    """Those that can be named, in a file that has not changed since the job's `start`.

    The job's owner chose the file, so root reads it as that user, and others read only their own and root's.
    """
    with suppress(*_UNREADABLE):
        if (reader := _reader_of(path, uid, start)) is not None:
            return _look_up(path, addresses, reader)
    return {}


def source_line(path: str, number: int, uid: int, start: float) -> str:
    """Of a script, under the same rules. Empty if it may not be read."""
    with suppress(*_UNREADABLE):
        if (reader := _reader_of(path, uid, start)) is not None and number > 0:
            return "".join(_script(path, reader, start)[number - 1 : number])
    return ""


def _reader_of(path: str, uid: int | None, start: float) -> int | None:
    if _DEADLINE.get() == NO_FILES or not path.startswith("/") or uid is None:
        return None
    file = Path(path).stat()
    allowed = file.st_mtime <= start and (os.geteuid() in (0, file.st_uid) or file.st_uid == 0)
    return (uid or file.st_uid) if allowed else None


@lru_cache(maxsize=16)
def _script(path: str, uid: int, _start: float) -> list[str]:
    return _lines_of(["head", f"--bytes={_SCRIPT_BYTES}", path], uid)


@lru_cache(maxsize=256)
def _look_up(path: str, addresses: tuple[int, ...], uid: int) -> dict[int, Place]:
    answers, places = _lines_of(["addr2line", "-Cfs", "-e", path, *map(hex, addresses)], uid), {}
    for address, function, line in zip(addresses, answers[::2], answers[1::2], strict=True):
        source = re.match(r".+:[1-9]\d*", line)
        # Without a line, addr2line gives the nearest symbol, which in a stripped file is another function.
        if function != "??" and (source or any(address in span for span in _function_spans(path, uid))):
            places[address] = Place(plain_name(function), source[0][-MAX_NAME:] if source else None)
    return places


@lru_cache(maxsize=16)
def _function_spans(path: str, uid: int) -> list[range]:
    listing = ["nm", "--defined-only", "--print-size", "--no-sort", path]
    symbols = map(_FUNCTION.match, _lines_of(listing, uid) or _lines_of([*listing, "--dynamic"], uid))
    return [range(int(one[1], 16), int(one[1], 16) + int(one[2], 16)) for one in symbols if one]


def _lines_of(command: list[str], uid: int) -> list[str]:
    if time.monotonic() >= _DEADLINE.get():
        raise TimeoutError
    identity: dict[str, Any] = {"user": uid, "group": _NOBODY, "extra_groups": []} if uid and not os.geteuid() else {}
    output: str = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=True,
        timeout=_SECONDS, env={"PATH": os.environ.get("PATH", os.defpath)}, **identity,
    ).stdout  # fmt: skip
    return output.removesuffix("\n").split("\n") if output else []  # a script may hold form feeds


def listing_of(path: str, address: int, uid: int, start: float) -> list[str]:
    """The first instructions of the function that covers the address, if its file may be read."""
    with suppress(*_UNREADABLE):
        if (reader := _reader_of(path, uid, start)) is not None:
            for span in (span for span in _function_spans(path, reader) if address in span):
                return _disassembled(path, span, reader)
    return []


@lru_cache(maxsize=64)  # a running job is summarised again and again
def _disassembled(path: str, span: range, reader: int) -> list[str]:
    limits = f"--start-address={span.start}", f"--stop-address={min(span.stop, span.start + _LISTED_BYTES)}"
    return _lines_of(["objdump", "--disassemble", "--no-show-raw-insn", *limits, path], reader)
