"""The job sleeps, as in a loop that polls with a pause."""

from rankwatch.accounting.calls import Calls
from rankwatch.advice.measurements import Measurements
from rankwatch.records.advice import Advice
from rankwatch.wording.text import duration

_MIN_SHARE = 0.2


def advise(job: Measurements) -> Advice | None:
    cores = job.summary.cores
    # With other threads or children at work, a thread that sleeps is only waiting for them.
    if not (job.summary.ranks and cores and cores.threads_a_rank == 1):
        return None
    polls = job.total(Calls.POLLS)
    asleep = job.spent.asleep + sum(one.napped_seconds for one in job.accounts)
    lost = min(asleep, job.part("idle").core_seconds) + job.part("idle").caused_waiting_seconds
    if job.share(lost) < _MIN_SHARE:
        return None
    rank = job.part("idle").rank if job.spent.asleep > 0.5 * asleep else None
    return Advice(
        cause="Its ranks sleep." if rank is None or job.ranks == 1 else f"Rank {rank} sleeps, while the others wait.",
        evidence=f"{duration(asleep)} went to sleep, or to waits for something other than files"
        + (f", around {polls.count:,} polls of MPI." if polls.count else "."),
        remedy="Look for a sleep, or a wait for another program or a GPU. In a loop that polls MPI, use MPI_Wait or "
        "MPI_Probe in place of the pause.",
        gain=job.share(lost),
        at_most=True,
    )
