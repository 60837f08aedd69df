"""The text report that IPM prints into a job's output, and that `ipm_parse` makes from XML."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from rankwatch.fingerprint.ipm import values
from rankwatch.fingerprint.ipm.limits import MAX_BANNER_LINES, MAX_BANNERS, MAX_RANKS
from rankwatch.fingerprint.ipm.log import ContentError, Log
from rankwatch.fingerprint.ipm.window import Window
from rankwatch.records.profile import CallTotal, Profile, Spread, Usage, add_calls

BANNER_START = re.compile(rb"##IPM2?v\d[\w.+-]{0,20}#")

_REACH_BYTES = 1 << 17
_LINE = re.compile(r"[^#]{0,80}#(.*)")  # pasting indents a line, and launchers label it
_INVISIBLE = re.compile(r"\x1b\[[\d;]*[mK]|\x00")
_RULE = re.compile(r"#{9,}")
_COMMAND = re.compile(r"(?:command|code) ?:(.*)")
_STATE = re.compile(r" \(\w+\)$")
_KEY = re.compile(r"(?:^| )(host|mpi_tasks|start|stop|wallclock|gbytes|mem \[GB\]|gflop/sec|%comm) ?:")
_TABLE_ROW = re.compile(r"(\S+(?: \[GB\])?)(?: ?:)? ([^\s:]+) \S+ (\S+) (\S+)")
_CALL_ROW = re.compile(r"(MPI_\w{1,64}) (\S+) (\S+) \S+(?: \S+)?", re.ASCII)
_TASKS = re.compile(r"\d{1,9}\b")
_DATE_FORMATS = ("%m/%d/%y/%H:%M:%S", "%a %b %d %H:%M:%S %Y")
_NAMES_CUT_BY_0_9X = {
    call[:20]: call
    for call in (
        "MPI_File_iread_shared",
        "MPI_File_iwrite_shared",
        "MPI_File_read_ordered",
        "MPI_File_write_at_all",
        "MPI_File_write_ordered",
        "MPI_File_write_shared",
        "MPI_Reduce_scatter_block",
    )
}


@dataclass(slots=True)
class _Banner:
    """The header and the first block, which is the whole job. Later blocks repeat parts of it."""

    program: str | None = None
    header: dict[str, str] = field(default_factory=dict)
    table: dict[str, Spread] | None = None
    calls: list[tuple[str, CallTotal]] | None = None
    closed: bool = False


def read_banners(window: Window, position: int) -> Log:
    """A job script may launch several programs. This is the one that took the most time over all its ranks."""
    logs = []
    for _ in range(MAX_BANNERS + 1):
        start = window.search(BANNER_START, position)
        if start is None:
            break
        position = start.end()
        if log := _to_log(_parse(window.text[position : position + _REACH_BYTES])):
            logs.append(log)
    else:
        raise ContentError(f"holds more than the limit of {MAX_BANNERS:,} IPM banners")
    if not logs:
        raise ContentError("has an IPM banner that is cut short or damaged before its task count and wall time")
    return max(logs, key=lambda log: log.profile.ranks * log.profile.wall_seconds)


def _lines(text: bytes) -> Iterator[str]:
    """What follows each line's `#`, with single spaces."""
    lines = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", errors="replace")
    for line in islice(lines, 1, MAX_BANNER_LINES):
        if match := _LINE.match(line):
            content = " ".join(_INVISIBLE.sub("", match[1]).split())
            # A last line without its end may have lost digits. A call's row ends in a share, which is not used.
            if line.endswith("\n") or _RULE.match(content) or _CALL_ROW.fullmatch(content):
                yield content


def _parse(text: bytes) -> _Banner:
    banner = _Banner()
    for line in filter(None, _lines(text)):
        if line.startswith("#IPM"):
            break
        if _RULE.match(line):
            banner.closed = True
            if banner.table is not None:
                break
        elif banner.closed:
            # 0.9x puts a rule between its header and the whole job's block.
            if not line.startswith("region") and "[total]" not in line:
                break
            banner.closed, banner.table = False, {}
        elif banner.program is None and (command := _COMMAND.match(line)):
            banner.program = values.program_of(_STATE.sub("", command[1]))
        elif "[total]" in line:
            if banner.table:
                break
            banner.table = {}
        elif line.startswith("[time]"):
            banner.calls = banner.calls or []
        elif banner.calls is not None:
            banner.calls.extend(_call_row(line))
        elif banner.table is not None:
            _add_table_row(banner.table, line)
        else:
            _, *parts = _KEY.split(line)
            banner.header = dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True)) | banner.header
    return banner


def _add_table_row(table: dict[str, Spread], line: str) -> None:
    if line.startswith("#calls"):
        table["#calls"] = Spread(math.nan, math.nan, math.nan)
    elif row := _TABLE_ROW.fullmatch(line):
        label = row[1].lower().rstrip(":")
        if label == "mpi" and "#calls" in table:
            label = "#calls"
        table[label] = Spread(*map(values.measurement, row.groups()[1:]))


def _call_row(line: str) -> Iterator[tuple[str, CallTotal]]:
    row = _CALL_ROW.fullmatch(line)
    if row and (count := values.measurement(row[3])) >= 1:
        seconds = values.measurement(row[2])
        yield _NAMES_CUT_BY_0_9X.get(row[1], row[1]), CallTotal(round(count), seconds if seconds > 0 else 0.0, None)


def _to_log(banner: _Banner) -> Log | None:
    header, table = banner.header, banner.table or {}
    tasks = _TASKS.match(header.get("mpi_tasks", ""))
    wall_seconds = values.measurement(header.get("wallclock", "").removesuffix("sec"))
    if not tasks or not 1 <= (ranks := int(tasks[0])) <= MAX_RANKS or math.isnan(wall_seconds):
        return None
    calls = add_calls(banner.calls or [])
    return Log(
        Profile(ranks, ranks, wall_seconds, calls, _usage(table, wall_seconds)),
        program=banner.program or "",
        user="",
        account="",
        job_id="",
        host=values.name(header.get("host", "").partition("/")[0]),
        start=_date(header.get("start", "")),
        end=_date(header.get("stop", "")),
        whole=banner.closed or _lacks_only_its_rule(banner, calls),
    )


def _lacks_only_its_rule(banner: _Banner, calls: dict[str, CallTotal]) -> bool:
    if banner.table is None:
        return "gbytes" in banner.header
    if banner.calls is None:
        return "mem [gb]" in banner.table
    if "#calls" in banner.table:
        return sum(call.count for call in calls.values()) >= banner.table["#calls"].total
    # 0.9x has no total count, and leaves out the smallest calls.
    return "mpi" in banner.table and sum(call.seconds for call in calls.values()) >= 0.995 * banner.table["mpi"].total


def _usage(table: dict[str, Spread], wall_seconds: float) -> Usage:
    def row(label: str, scale: float = 1.0) -> Spread | None:
        if (spread := table.get(label)) is None:
            return None
        scaled = [values.measurement(scale * value) for value in (spread.total, spread.least, spread.most)]
        return None if math.isnan(sum(scaled)) else Spread(*scaled)

    # 0.983 can take its gflop from the wrong counter.
    gflops = (row("papi_fp_ops", 1e-9 / wall_seconds) if wall_seconds else None) or row("gflop/sec")
    memory = row("gbytes", values.GIB) or row("mem [gb]", values.GIB)
    return Usage(
        wall_seconds=row("wallclock"),
        mpi_seconds=row("mpi"),
        user_seconds=row("user"),
        system_seconds=row("system"),
        gflops=gflops if gflops and gflops.total else None,
        memory_bytes=memory if memory and memory.total else None,
    )


def _date(text: str) -> float | None:
    """A banner gives local time without a zone, so the reader's zone stands in."""
    for layout in _DATE_FORMATS:
        with suppress(ValueError, OverflowError):
            return values.unix_time(datetime.strptime(text, layout).timestamp())
    return None
