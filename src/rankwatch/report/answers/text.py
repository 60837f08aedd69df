"""A job's summary in a few lines."""

from collections.abc import Iterator

from rankwatch.records.job_summary import JobSummary, Use
from rankwatch.records.text import core_time, counted, duration, printable
from rankwatch.report.answers.summary import large_losses
from rankwatch.report.symbols import told

_LISTED_FAULTS = 10


def split_line(summary: JobSummary) -> str:
    shares: dict[str, float] = {}
    for part in summary.parts:
        name = "faults" if part.name == "fault" else part.what
        shares[name] = shares.get(name, 0.0) + part.share
    listed = ", ".join(
        f"{percent}% {name}" for name, percent in zip(shares, percents(list(shares.values())), strict=True)
    )
    return f"Of {core_time(summary.core_seconds)}: {listed}."


def percents(shares: list[float]) -> list[int]:
    """Whole numbers that add up to 100."""
    whole = [int(100 * share) for share in shares]
    for at in sorted(range(len(shares)), key=lambda at: whole[at] - 100 * shares[at])[: 100 - sum(whole)]:
        whole[at] += 1
    return whole


def loss_words(loss: Use) -> str:
    if loss.name == "imbalance":
        return f"Rank {loss.rank} has the most work" + (f", most of all in {loss.place}." if loss.place else ".")
    return f"Most of it is in {loss.place}, and longest on rank {loss.rank}." if loss.place else ""


def detail_lines(summary: JobSummary) -> Iterator[str]:
    """Nothing for a healthy job."""
    for note in summary.unwatched:
        reach = "; a node needs rankwatch at the same path, and must reach this one" * note.startswith("rank")
        yield printable(f"not watched: {note}{reach}")
    for loss in large_losses(summary):
        yield printable(
            f"{loss.what.capitalize()}: {core_time(loss.core_seconds)}. {loss_words(loss)} {loss.advice or ''}"
        )
    costs = {part.alert_id: part for part in summary.parts}
    worst = sorted(summary.alerts, key=lambda alert: -(costs[alert.id].core_seconds if alert.id in costs else 0))
    if worst:
        yield f"{counted(len(worst), 'alert')}{'; the worst' if worst[_LISTED_FAULTS:] else ''}:"
    for alert in sorted(worst[:_LISTED_FAULTS], key=lambda alert: alert.start):
        yield from told(alert, "  ")
        if (cost := costs.get(alert.id)) and len(worst) > 1:
            yield f"    It cost the job about {duration(cost.delay_seconds or 0)}, or {core_time(cost.core_seconds)}."
