"""Jobs and their totals as a table, JSON or CSV."""

from collections.abc import Sequence
from datetime import datetime

from rankwatch.records.job_list import PARTS, WASTED_PARTS, JobRow, JobTotal
from rankwatch.summary.parts import PART_WORDS
from rankwatch.views.fleet.tables import formatted_cells
from rankwatch.wording.text import clock_time, json_text


def jobs_text(rows: Sequence[JobRow], form: str) -> str:
    if form == "json":
        return json_text(rows)
    if form == "csv":
        names = [name for name in JobRow.__struct_fields__ if name != "parts"]
        cells = [[*(_csv_value(row, name) for name in names), *_amounts(row)] for row in rows]
        return formatted_cells([*names, *PARTS], cells, form)
    titles = ["job", "user", "account", "code", "ended", "core hours", "wasted", "verdict"]
    cells = [
        [
            row.job_id, row.user, row.account, row.code, "running" if row.end is None else clock_time(row.end),
            row.core_seconds / 3600 if row.core_seconds else None, wasted_share(row), row.verdict,
        ]
        for row in rows
    ]  # fmt: skip
    return formatted_cells(titles, cells, form)


def totals_text(totals: Sequence[JobTotal], by: str, form: str) -> str:
    if form == "json":
        return json_text(totals)
    if form == "csv":
        cells = [[one.name, one.jobs, one.core_seconds, one.wasted_core_seconds, *_amounts(one)] for one in totals]
        return formatted_cells(["name", "jobs", "core_seconds", "wasted_core_seconds", *PARTS], cells, form)
    cells = [
        [one.name, one.jobs, one.core_seconds / 3600, one.wasted_core_seconds / 3600, wasted_share(one), cause(one)]
        for one in totals
    ]
    return formatted_cells([by, "jobs", "core hours", "wasted", "share", "most of all"], cells, form)


def wasted_share(row: JobRow | JobTotal) -> str | None:
    """None where none of the time was seen."""
    is_seen = row.core_seconds > row.parts["unseen"]
    return f"{row.wasted_core_seconds / row.core_seconds:.0%}" if is_seen else None


def cause(row: JobRow | JobTotal) -> str | None:
    """The largest part of its waste."""
    return PART_WORDS[max(WASTED_PARTS, key=row.parts.__getitem__)] if row.wasted_core_seconds else None


def _amounts(row: JobRow | JobTotal) -> list[float]:
    return [row.parts[name] for name in PARTS]


def _csv_value(row: JobRow, name: str) -> object:
    value = getattr(row, name)
    if name in ("start", "end") and value is not None:
        return datetime.fromtimestamp(value).astimezone().isoformat(timespec="seconds")
    return value
