"""Besides the work that all ranks share, one runs code that the others do not, and they wait for it."""

from rankwatch.advice.measurements import Measurements
from rankwatch.records.advice import Advice
from rankwatch.wording.ranks import difference_words
from rankwatch.wording.text import duration

_OTHERS_SHARE = 0.02  # of what that rank spends there
_SHARED_SHARE = 0.15  # of its work; ranks with less may just have been given none


def advise(job: Measurements) -> Advice | None:
    rank, (most, others) = job.late_rank, job.busy_seconds
    if rank is None or others < _SHARED_SHARE * most:
        return None
    where, seconds = _serial_code(job, rank)
    if seconds < 0.5 * job.losses["imbalance"] / max(job.ranks - 1, 1):
        return None
    return Advice(
        cause=f"Rank {rank} works alone, while the others wait.",
        evidence=f"{where} They waited for {job.losses['imbalance']:,.1f} core-seconds.",
        remedy="Share that work among the ranks, or do it less often. Until then, more ranks will hardly help.",
        gain=min(job.loss("imbalance"), job.share(seconds * (job.ranks - 1))),
        at_most=True,  # sharing it takes messages
    )


def _serial_code(job: Measurements, rank: int) -> tuple[str, float]:
    for one in job.summary.functions.differences if job.summary.functions else ():
        if one.rank == rank:
            return difference_words(one), one.share * job.summary.timeline.seconds * (
                one.others_share <= _OTHERS_SHARE * one.share
            )
    for region in job.summary.regions:
        seconds, others = region.most_seconds, (region.core_seconds - region.most_seconds) / max(job.ranks - 1, 1)
        if region.most_rank == rank and not region.in_mpi and others <= _OTHERS_SHARE * seconds:
            return f"It spent {duration(seconds)} in {region.place}; the others {duration(others)}.", seconds
    return "", 0.0
