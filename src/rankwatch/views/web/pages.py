"""The answers as HTML."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import Any, TypeVar, get_args

from flask import render_template

from rankwatch.records.job_list import MAX_ROWS, PARTS, WASTED_PARTS, JobRow, JobTotal
from rankwatch.records.job_summary import Finding
from rankwatch.summary.parts import PART_WORDS
from rankwatch.views.job_table import cause, wasted_share
from rankwatch.views.job_text import job_text
from rankwatch.views.summary.page import page_body
from rankwatch.views.web.answers import DEFAULT_SINCE, Answers, FaultDay
from rankwatch.views.web.links import link
from rankwatch.wording.text import clock_time, core_time, counted, duration

_MAX_COLUMNS = 366
_FINDING_WORDS: dict[str, str] = {name: name.replace("_", " ") for name in get_args(Finding)} | {
    "well": "computing", "io": "file I/O", "startup": "start-up", "launch": "bad launch", "hang": "hung",
}  # fmt: skip

_Day = TypeVar("_Day", JobTotal, FaultDay)


def jobs(answers: Answers) -> str:
    rows, wanted = answers.jobs(), answers.wanted
    following = wanted.offset + wanted.limit
    has_more = len(rows) == wanted.limit and following + wanted.limit <= MAX_ROWS
    return _page("jobs", answers, rows=rows, wanted=wanted, following=following if has_more else None)


def job(answers: Answers) -> str:
    record = answers.job()
    body = page_body(record.summary) if record.summary else None
    return _page("job", answers, record=record, body=body, lines=[] if body else job_text(record).splitlines())


def compare(answers: Answers) -> str:
    return _page("compare", answers, runs=answers.compare())


def nodes(answers: Answers) -> str:
    found = answers.nodes()
    return _page("nodes", answers, found=found, days=_every_day(found.days), wanted=answers.wanted)


def waste(answers: Answers) -> str:
    days = answers.totals("day")
    whole = JobTotal(
        name=None,
        jobs=sum(day.jobs for day in days),
        core_seconds=sum(day.core_seconds for day in days),
        wasted_core_seconds=sum(day.wasted_core_seconds for day in days),
        parts={name: sum(day.parts[name] for day in days) for name in PARTS},
    )
    by = answers.query.get("by") or ("user" if answers.viewer.sees_all else "code")
    totals = answers.totals(by)
    return _page("waste", answers, whole=whole, days=_every_day(days), by=by, totals=totals, wanted=answers.wanted)


def _page(name: str, answers: Answers, **values: Any) -> str:
    shared = {"query": answers.query, "viewer": answers.viewer, "problems": dict.fromkeys(answers.problems)}
    return render_template(f"{name}.html", page=name, **shared, **values)


def _every_day(days: Sequence[_Day]) -> list[tuple[str, _Day | None]]:
    """From the first to the last, so that a chart's axis is even."""
    by_name = {day.name or "": day for day in days}
    if not by_name:
        return []
    first, last = date.fromisoformat(min(by_name)), date.fromisoformat(max(by_name))
    names = [(last - timedelta(ago)).isoformat() for ago in range(min((last - first).days + 1, _MAX_COLUMNS))]
    return [(name, by_name.get(name)) for name in reversed(names)]


def _amount(value: float) -> str:
    decimals = 0 if value >= 100 or not value else 1 if value >= 1 else 2 if value >= 0.01 else 4
    return f"{value:,.{decimals}f}"


def _parts_words(row: JobRow | JobTotal) -> str:
    shares = ((row.parts[name] / row.core_seconds, PART_WORDS[name]) for name in PARTS)
    return ", ".join(f"{share:.0%} {words}" for share, words in shares if share >= 0.005)


FILTERS: dict[str, Callable[..., Any]] = {
    "amount": _amount, "hours": lambda seconds: _amount(seconds / 3600), "parts_words": _parts_words, "cause": cause,
    "wasted_share": wasted_share, "clock_time": clock_time, "duration": duration, "counted": counted,
    "core_time": core_time,
}  # fmt: skip
GLOBALS: dict[str, Any] = {
    "link": link, "PART_WORDS": PART_WORDS, "WASTED_PARTS": WASTED_PARTS, "FINDING_WORDS": _FINDING_WORDS,
    "DEFAULT_SINCE": DEFAULT_SINCE,
}  # fmt: skip
