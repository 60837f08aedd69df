"""A job's summary as one page that needs no network, or as its picture alone."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np
from jinja2 import Template
from markupsafe import Markup

from rankwatch.records.job_list import END_OF_TIME
from rankwatch.records.job_summary import JobSummary, NamedRegion, Use
from rankwatch.records.times import FULL, UNSEEN
from rankwatch.summary.advice import gain_words
from rankwatch.summary.functions import call_words, function_words, python_caveats
from rankwatch.summary.verdict import percent_by_name, percents
from rankwatch.views import picture
from rankwatch.views.heat_map import HeatMap, Span, heat_map
from rankwatch.views.summary.text import resources_line
from rankwatch.views.templating import load_template
from rankwatch.wording.growth import growing_words
from rankwatch.wording.ranks import difference_words
from rankwatch.wording.sizes import byte_size
from rankwatch.wording.text import core_time, counted, kind_words

_MAX_BOXED_ALERTS = 10  # more would hide the map
_MAX_FAULTS, _MAX_ALERTS, _MAX_REGIONS, _MAX_NODES, _MAX_CALLS = 10, 50, 15, 10, 15
_ENDINGS = {
    "finished": "It finished", "running": "It is still running", "signal": "A signal ended it", "exit": "It failed",
    "abort": "It called MPI_Abort", "out_of_memory": "It ran out of memory", "time_limit": "It reached its time limit",
    "cancelled": "It was cancelled", "unknown": "It is not known how it ended",
}  # fmt: skip


def render(summary: JobSummary, path: Path) -> bytes:
    if path.suffix.lower() == ".png":
        return picture.draw([_heat_map(summary)])
    return _html(summary, standalone=True).encode(errors="backslashreplace")


def page_body(summary: JobSummary) -> Markup:
    """For another page to hold, together with `STYLE`."""
    return Markup(_html(summary, standalone=False))


@cache
def _template() -> Template:
    return load_template(
        "views/summary/page.html.j2", core_time=core_time, size=byte_size, function_words=function_words,
        call_words=call_words, gain_words=gain_words, growing_words=growing_words, kind_words=kind_words,
        python_caveats=python_caveats, difference_words=difference_words,
    )  # fmt: skip


def _html(summary: JobSummary, standalone: bool) -> str:
    parts, regions, alerts = _parts(summary), _regions(summary), summary.costliest_alerts()[:_MAX_ALERTS]
    rank_seconds = sum(region.core_seconds for region in regions) or 1.0
    return _template().render(
        job=summary,
        standalone=standalone,
        map=_heat_map(summary) if summary.timeline.rows else None,
        calls=sorted(summary.calls.items(), key=lambda item: -item[1].seconds)[:_MAX_CALLS],
        parts=list(zip(parts, _percents(summary, parts), strict=True)),
        facts=list(_facts(summary)),
        course=_course(summary),
        rank_seconds=rank_seconds,
        alerts=alerts,
        regions=list(zip(regions, percents([one.core_seconds / rank_seconds for one in regions]), strict=True)),
        nodes=sorted(summary.nodes, key=lambda node: -node.most_seconds)[:_MAX_NODES],
    )


def _heat_map(summary: JobSummary) -> HeatMap:
    timeline, rows = summary.timeline, summary.timeline.rows
    columns = max([1, *(len(row.cells) for row in rows)])
    cells = np.array([list(row.cells.ljust(columns, bytes([UNSEEN]))) for row in rows] or [[UNSEEN]])
    if columns > 1 and (cells[:, -1] == UNSEEN).all():  # the last column may have only just begun
        cells = cells[:, :-1]
    spans = [
        Span(number, alert.start - timeline.start, (alert.end or np.inf) - timeline.start, alert.ranks)
        for number, alert in enumerate(summary.costliest_alerts()[:_MAX_BOXED_ALERTS], 1)
    ]
    shares = np.where(cells == UNSEEN, np.nan, cells / FULL)
    title = "Each rank's time outside MPI, from pale (none) to dark (all). Grey was not seen."
    return heat_map(title, shares, [(row.first, row.last) for row in rows] or [(0, 0)], timeline.column_seconds, spans)


def _facts(summary: JobSummary) -> Iterator[tuple[str, str]]:
    """Those that are known."""
    if 0 <= (start := summary.start or summary.timeline.start) < END_OF_TIME:
        yield "Started", datetime.fromtimestamp(start, UTC).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
    if summary.ending:
        yield "Ending", f"{_ENDINGS[summary.ending.kind]}."
    if pop := summary.efficiency:
        factors = f"load balance {pop.load_balance:.0%} × communication efficiency {pop.communication:.0%}"
        yield "Efficiency", f"Between MPI_Init and MPI_Finalize, {factors} = parallel efficiency {pop.parallel:.0%}."
    if resources := resources_line(summary):
        yield "Resources", resources
    if (io := summary.io) and io.read_bytes is not None:
        moved = f"It read {byte_size(io.read_bytes)} and wrote {byte_size(io.written_bytes or 0)}"
        yield "File I/O", f"{moved}, in {counted(io.calls or 0, 'call')} and {core_time(io.core_seconds)}."


def _parts(summary: JobSummary) -> list[Use]:
    own = sum(part.name != "fault" for part in summary.parts)
    shown, rest = summary.parts[: own + _MAX_FAULTS], summary.parts[own + _MAX_FAULTS :]
    seconds, share = sum(part.core_seconds for part in rest), sum(part.share for part in rest)
    return shown + [Use(name="fault", core_seconds=seconds, share=share, what=f"{len(rest):,} more faults")] * bool(
        rest
    )


def _percents(summary: JobSummary, parts: list[Use]) -> list[int]:
    """The same as on the terminal. The faults share theirs."""
    by_name, faults = percent_by_name(summary), [part.share for part in parts if part.name == "fault"]
    scaled = [by_name["fault"] * share / (sum(faults) or 1.0) / 100 for share in faults]
    own = [by_name[part.name] for part in parts if part.name != "fault"]
    return own + percents([*scaled, sum(own) / 100])[:-1]


def _course(summary: JobSummary) -> str | None:
    """The points of the line of its memory, in a box of 100 by 20."""
    if not (summary.memory and len(course := summary.memory.course) > 2):
        return None
    return " ".join(
        f"{100 * at / (len(course) - 1):.1f},{19.5 - 19 * size / max(*course, 1):.2f}" for at, size in enumerate(course)
    )


def _regions(summary: JobSummary) -> list[NamedRegion]:
    shown = summary.regions[:_MAX_REGIONS]
    rest = max(summary.ranks * summary.timeline.seconds - sum(region.core_seconds for region in shown), 0.0)
    return [*shown, NamedRegion("", "everything else", False, rest, 0, 0, 0)]
