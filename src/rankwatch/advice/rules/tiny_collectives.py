"""Collectives are called very often, for a few numbers or for none."""

from rankwatch.accounting.calls import Calls
from rankwatch.advice.measurements import Measurements
from rankwatch.records.advice import Advice
from rankwatch.wording.sizes import byte_size

_MAX_BYTES = 256
_MIN_RATE = 5000  # a second, of each rank
_MIN_SHARE = 0.15


def advise(job: Measurements) -> Advice | None:
    total = job.total(Calls.COLLECTIVES, _MAX_BYTES)
    rate = total.count / job.ranks / job.summary.run_seconds
    if rate < _MIN_RATE or (share := job.loss("communication") * job.share_of_mpi(total)) < _MIN_SHARE:
        return None
    size = (total.bytes or 0) / total.count
    barriers = job.total(Calls.BARRIERS).seconds > 0.5 * total.seconds
    return Advice(
        cause=f"It calls {'MPI_Barrier' if barriers else 'collectives on a few numbers'} very often.",
        evidence=f"Each rank made {rate:,.0f} collective calls a second, of {byte_size(size)} on average, and they "
        f"took {share:.0%} of the run{job.place_of(Calls.COLLECTIVES)}.",
        remedy="Take out the barriers: messages and other collectives need none around them."
        if barriers
        else "Put the numbers into one array and make one call, or make the call only every few steps.",
        gain=share,
    )
