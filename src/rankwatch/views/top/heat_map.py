"""Ranks against time. A cell's shade is the share of the time that its busiest rank spent outside MPI."""

import math
from bisect import bisect_left

from rich.text import Text

from rankwatch.accounting.timelines import pooled
from rankwatch.records.job_summary import JobSummary
from rankwatch.records.times import FULL, UNSEEN, Row
from rankwatch.views.top.drawing import Canvas
from rankwatch.wording.text import duration

ALERT_MARK, UNSEEN_MARK = "!", "?"

_MAX_MARKED = 50  # alerts, the costliest


def heat_map(summary: JobSummary, canvas: Canvas, most_rows: int) -> list[Text]:
    """A title, up to `most_rows` rows, and the time axis."""
    timeline = summary.timeline
    if not timeline.rows or timeline.seconds <= 0 or timeline.column_seconds <= 0:
        why = "their times are not known" if summary.ranks else "no MPI has been seen"
        return [canvas.line(f"No map of ranks: {why}.", "dim")]
    rows = pooled(timeline.rows, max(most_rows, 1))
    labels = [str(row.first) if row.first == row.last else f"{row.first}-{row.last}" for row in rows]
    margin = max(map(len, labels))
    width = max(canvas.width - margin - 1, 1)
    columns = timeline.seconds / timeline.column_seconds
    if (known := max(len(row.cells) for row in rows)) + 1 >= columns:  # the latest column may have only just begun
        columns = min(columns, known)
    marks = _marks(summary, rows, width)
    key = f"0 {canvas.shades} 100%  {ALERT_MARK} alert  {UNSEEN_MARK} not seen"
    whose = "Busiest rank's time" if any(row.first < row.last for row in rows) else "Ranks' time"
    lines = [canvas.ends(f"{whose} outside MPI", key, "bold")]
    for row, label, spans in zip(rows, labels, marks, strict=True):
        cells = _shades(row, columns, width, canvas.shades)
        for first, last in spans:
            cells[first] = cells[last] = ALERT_MARK
        drawn = Text("".join(cells), "cyan")
        for first, last in spans:
            drawn.stylize("bold red", first, last + 1)
        lines.append(Text.assemble(label.rjust(margin), ALERT_MARK if spans else " ", drawn))
    return [*lines, canvas.ends(" " * (margin + 1) + "MPI_Init", duration(timeline.seconds), "dim")]


def _shades(row: Row, columns: float, width: int, shades: str) -> list[str]:
    drawn = []
    for at in range(width):
        first = int(at * columns / width)
        seen = [cell for cell in row.cells[first : max(int((at + 1) * columns / width), first + 1)] if cell != UNSEEN]
        share = min(sum(seen) / len(seen) / FULL, 1.0) if seen else None
        drawn.append(UNSEEN_MARK if share is None else shades[round(share * (len(shades) - 1))])
    return drawn


def _marks(summary: JobSummary, rows: list[Row], width: int) -> list[list[tuple[int, int]]]:
    """For each row, the first and last column of each of its alerts."""
    timeline = summary.timeline
    marks: list[list[tuple[int, int]]] = [[] for _ in rows]
    for alert in summary.costliest_alerts()[:_MAX_MARKED]:
        start, end = ((moment - timeline.start) / timeline.seconds for moment in (alert.start, alert.end or math.inf))
        if end > 0 and start < 1:
            span, ranks = (int(max(start, 0) * width), int(min(end * width, width - 1))), sorted(alert.ranks)
            for row, spans in zip(rows, marks, strict=True):
                spans += [span] * (bisect_left(ranks, row.first) < bisect_left(ranks, row.last + 1))
    return marks
