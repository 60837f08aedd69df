"""The pages about one job. The overview fits the canvas, and the others are as long as they need to be."""

from collections.abc import Callable, Iterator
from itertools import zip_longest

from rich.text import Text

from rankwatch.records.alert import Alert, AlertState
from rankwatch.records.functions import TopFunction
from rankwatch.records.job_summary import JobSummary
from rankwatch.records.times import MAX_ROWS
from rankwatch.summary.functions import call_words, function_words, python_caveats
from rankwatch.summary.parts import PART_WORDS
from rankwatch.summary.symbols import explained
from rankwatch.summary.verdict import percent_by_name
from rankwatch.views.summary.text import detail_lines, opening_lines
from rankwatch.views.top.drawing import Canvas
from rankwatch.views.top.heat_map import heat_map
from rankwatch.wording.ranks import difference_words, some_ranks
from rankwatch.wording.sizes import byte_size
from rankwatch.wording.text import alert_words, counted, duration, lost_to

_PARTS = PART_WORDS | {"imbalance": "waiting", "startup": "start and end"}  # which must fit their column
_VERDICT_STYLES = {"well": "bold green", "unknown": "bold", "hang": "bold red", "failed": "bold red"}
_ACCOUNT_WIDTH, _BAR_WIDTH, _COURSE_WIDTH = 32, 10, 16
_LEAST_MAP_ROWS, _LEAST_PANEL_ROWS = 4, 4


def verdict_lines(summary: JobSummary, canvas: Canvas, most: int | None = None) -> list[Text]:
    return canvas.wrapped(summary.verdict, _VERDICT_STYLES.get(summary.finding, "bold"), most)


def overview(summary: JobSummary, canvas: Canvas) -> list[Text]:
    above = verdict_lines(summary, canvas, most=3)
    for advice in summary.advice[:1]:
        above += canvas.wrapped(f"To change: {advice.remedy}", most=2)
    still_open = [alert for alert in summary.alerts if alert.state != AlertState.CLOSED]
    below = [_memory(summary, canvas), *alert_lines(still_open, len(summary.alerts), canvas, most=2)]
    account = list(_account(summary, canvas))
    room = canvas.height - len(above) - len(below) - 2  # the map's title and axis
    wanted = min(len(summary.timeline.rows), max(room // 2, _LEAST_MAP_ROWS))
    functions = list(_top_functions(summary))[: max(room - wanted - 3, len(account) - 1, _LEAST_PANEL_ROWS) + 1]
    width = canvas.width - _ACCOUNT_WIDTH
    panels = [
        (left or canvas.cell("", _ACCOUNT_WIDTH)) + canvas.cell(right or "", width, "" if at else "bold")
        for at, (left, right) in enumerate(zip_longest(account, functions))
    ]
    room -= len(panels)
    gap = [Text()] * (room - min(wanted, _LEAST_MAP_ROWS) >= 3)
    lines = [*above, *gap, *panels, *gap, *heat_map(summary, canvas, room - 3 * len(gap)), *gap, *below]
    if len(still_open) == 1 and (spare := canvas.height - len(lines)) > 0 and (words := explained(still_open[0])):
        lines += canvas.wrapped(f"  {words}", most=spare)
    return lines


def ranks(summary: JobSummary, canvas: Canvas) -> list[Text]:
    *drawn, axis = heat_map(summary, canvas, MAX_ROWS)
    return [*drawn[:1], *[axis] * (len(drawn) >= canvas.height), *drawn[1:], axis]


def functions(summary: JobSummary, canvas: Canvas) -> list[Text]:
    if not (sampled := summary.functions):
        return canvas.wrapped(_no_functions(summary))
    sections = {
        f"Python lines{python_caveats(sampled)}": list(map(_function_line, sampled.python)),
        "Functions": list(map(_function_line, sampled.top)),
        "Calls into libraries": [f"{call.share:4.0%} {call_words(call)}" for call in sampled.calls],
        "Ranks that differ": [f"  {difference_words(one)}" for one in sampled.differences],
    }
    lines = [canvas.line(f"Shares of the job's CPU time, from {counted(sampled.samples, 'sample')}")]
    for title, rows in sections.items():
        lines += [Text(), canvas.line(title, "bold")] * bool(rows)
        lines += [line for row in rows for line in canvas.wrapped(row)]
    return lines


def details(summary: JobSummary, canvas: Canvas) -> list[Text]:
    """What `run` says at its end."""
    lines = verdict_lines(summary, canvas)
    for words in (*opening_lines(summary), *detail_lines(summary)):
        lines += [Text()] * (not words.startswith(" ")) + canvas.wrapped(words)
    return lines


PAGES: dict[str, Callable[[JobSummary, Canvas], list[Text]]] = {
    "overview": overview, "ranks": ranks, "functions": functions, "details": details,
}  # fmt: skip


def outline(alerts: list[Alert], canvas: Canvas) -> list[Text]:
    """All that anyone may know of a job's open alerts."""
    return [line for alert in alerts for line in canvas.wrapped(alert_words(alert), "red")]


def alert_lines(still_open: list[Alert], total: int, canvas: Canvas, most: int) -> list[Text]:
    title = f"{counted(len(still_open), 'open alert')}" if still_open else "No open alert"
    closed = f", {total - len(still_open):,} closed" * (total > len(still_open))
    return [canvas.line(title + closed, "bold")] + [
        canvas.line(
            f"! {some_ranks(alert.ranks)} on {alert.host} lost {duration(alert.lost_seconds)} to {lost_to(alert)}",
            "red",
        )
        for alert in sorted(still_open, key=lambda alert: -alert.lost_seconds)[:most]
    ]


def _account(summary: JobSummary, canvas: Canvas) -> Iterator[Text]:
    cores = f" of {counted(summary.cores.held, 'core')}" if summary.cores else ""
    yield canvas.cell(f"Time{cores}", _ACCOUNT_WIDTH, "bold")
    large = {part.name for part in summary.parts if part.large} | {"fault"}
    for name, percent in percent_by_name(summary).items():
        if percent or name == "useful":
            style = "green" if name == "useful" else "red" if name in large else ""
            label = canvas.cell(f"{percent:3}% {_PARTS[name]}", _ACCOUNT_WIDTH - _BAR_WIDTH - 3)
            yield Text.assemble(label, canvas.bar(percent / 100, _BAR_WIDTH, style), "   ")


def _top_functions(summary: JobSummary) -> Iterator[str]:
    if not (sampled := summary.functions):
        yield from ("Top functions", _no_functions(summary))
        return
    yield "Top Python lines" if sampled.working_lines else "Top functions outside MPI"
    yield from map(_function_line, sampled.working_lines or sampled.outside_mpi)


def _function_line(function: TopFunction) -> str:
    return f"{function.share:4.0%} {function_words(function)}"


def _no_functions(summary: JobSummary) -> str:
    return f"Not sampled: {summary.unsampled}." if summary.unsampled else "Too few samples to tell."


def _memory(summary: JobSummary, canvas: Canvas) -> Text:
    if not (memory := summary.memory):
        return canvas.line("Memory is not known.", "dim")
    node, course = memory.nodes[0], memory.course
    levels = "_.-=#" if canvas.ascii_only else "▁▂▃▄▅▆▇█"
    points = min(len(course), _COURSE_WIDTH)
    sizes = [max(course[at * len(course) // points : (at + 1) * len(course) // points]) for at in range(points)]
    drawn = "".join(levels[size * (len(levels) - 1) // max(*sizes, 1)] for size in sizes)
    growth = f", +{byte_size(memory.growth.bytes_a_second)}/s" if memory.growth else ""
    words = f" peak {byte_size(node.peak_bytes)} of {byte_size(node.limit_bytes)}{growth} on {node.host}"
    return Text.assemble(("Memory ", "bold"), (drawn, "cyan"), canvas.cell(words, canvas.width - 7 - len(drawn)))
