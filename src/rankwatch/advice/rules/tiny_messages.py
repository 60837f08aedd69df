"""The number of messages is what costs, and not their bytes."""

from rankwatch.accounting.calls import Calls
from rankwatch.advice.measurements import Measurements
from rankwatch.records.advice import Advice
from rankwatch.wording.sizes import byte_size

_MAX_BYTES = 1024
_MIN_RATE = 5000  # a second, of each rank
_MIN_SHARE = 0.15


def advise(job: Measurements) -> Advice | None:
    sends = job.total(Calls.SENDS, _MAX_BYTES)
    rate = sends.count / job.ranks / job.summary.run_seconds
    # Which of the waits were for the large messages is not known, so those are allowed a gigabyte a second.
    large = job.share(((job.total(Calls.SENDS).bytes or 0) - (sends.bytes or 0)) / 1e9)
    share = job.loss("communication") * job.share_of_mpi(job.total(Calls.POINT_TO_POINT)) - large
    if rate < _MIN_RATE or share < _MIN_SHARE:
        return None
    size = (sends.bytes or 0) / sends.count
    return Advice(
        cause="It sends very many tiny messages.",
        evidence=f"Each rank sent {rate:,.0f} a second, of {byte_size(size)} on average, and they took {share:.0%} of "
        f"the run{job.place_of(Calls.POINT_TO_POINT)}.",
        remedy="Pack what goes to one rank into one message, or describe it with a derived datatype.",
        gain=share,
    )
