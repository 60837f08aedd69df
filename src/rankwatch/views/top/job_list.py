"""The table of running jobs."""

from rich.text import Text

from rankwatch.records.alert import FaultType
from rankwatch.views.top.drawing import Canvas
from rankwatch.views.top.sources import ListedJob
from rankwatch.wording.ranks import some_ranks
from rankwatch.wording.text import duration, kind_words

_TITLES = ("JOB", "USER", "PROGRAM", "RANKS", "TIME", "FAULTS", "LOST", "OPEN ALERT")
_MOST_WIDTHS = (14, 10, 16, 13, 8, 6, 8)  # the last column has the rest
_NUMBERS = range(3, 7)


def job_name(one: ListedJob) -> str:
    return ".".join(filter(None, [one.job.job_id, one.job.step]))


def job_table(jobs: list[ListedJob], selected: ListedJob | None, canvas: Canvas) -> list[Text]:
    rows = [_TITLES, *map(_row, jobs)]
    widths = [min(max(canvas.text(row[at]).cell_len for row in rows), most) for at, most in enumerate(_MOST_WIDTHS)]
    widths.append(max(canvas.width - sum(widths) - len(widths) - 2, len(_TITLES[-1])))
    lines = []
    for row, one in zip(rows, [None, *jobs], strict=True):
        chosen = one is not None and one is selected
        cells = [canvas.cell(words, widths[at], right=at in _NUMBERS) for at, words in enumerate(row)]
        line = Text.assemble("> " if chosen else "  ", Text(" ").join(cells))
        line.stylize("bold" if not one else "reverse" if chosen else "red" if one.open_alerts else "")
        line.truncate(canvas.width, overflow="crop")
        lines.append(line)
    return lines


def _row(one: ListedJob) -> tuple[str, ...]:
    job, alerts = one.job, one.open_alerts
    lost = job.lost_seconds + sum(alert.lost_seconds for alert in alerts)
    ranks = f"{job.ranks_here}/{job.ranks}" if job.ranks_here < job.ranks else str(job.ranks or "-")
    worst = max(alerts, key=lambda alert: (alert.type == FaultType.HANG, alert.lost_seconds), default=None)
    return (
        job_name(one), job.user or str(job.uid), job.program, ranks, duration(job.seconds),
        str(job.faults + len(alerts)), duration(lost) if lost else "-",
        f"{some_ranks(worst.ranks)}: {kind_words(worst)}" if worst else "-",
    )  # fmt: skip
