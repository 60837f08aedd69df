"""One rank has more of the work than the others, all through the run."""

from rankwatch.advice.measurements import Measurements
from rankwatch.records.advice import Advice
from rankwatch.wording.text import duration


def advise(job: Measurements) -> Advice | None:
    part, nodes = job.part("imbalance"), job.nodes
    if job.late_rank is None:
        return None
    most, others = job.busy_seconds
    # A rank that is late because other processes had its core has no more work.
    if most - others < 2 * max(one.spent.queued / max(one.ranks, 1) for one in nodes):
        return None
    return Advice(
        cause=f"Rank {part.rank} has {'more work than the others' if others > 0.15 * most else 'nearly all the work'}.",
        evidence=f"It worked for {duration(most)}, and they for {duration(others)} on average{_where(job)}.",
        remedy="Divide the work by its cost, with another decomposition or the code's own load balancing.",
        gain=job.loss("imbalance"),
    )


def _where(job: Measurements) -> str:
    """Not in its I/O, which other rules explain."""
    part, functions = job.part("imbalance"), job.summary.functions
    if functions:
        computing = {one.name for one in functions.top if one.activity == "computing"}
        for one in (one for one in functions.differences if one.rank == part.rank and one.function in computing):
            return f"; the difference in computing is greatest in {one.function}"
    is_work = job.losses["imbalance"] >= 0.75 * part.core_seconds
    return f"; the difference is greatest in {part.place}" if part.place and is_work else ""
