"""MPI-IO is called for a few bytes at a time."""

from rankwatch.accounting.calls import Calls
from rankwatch.advice import files
from rankwatch.advice.measurements import Measurements
from rankwatch.records.advice import Advice
from rankwatch.wording.sizes import byte_size
from rankwatch.wording.text import duration

_MAX_BYTES = 16 << 10
_MIN_CALLS = 1000


def advise(job: Measurements) -> Advice | None:
    total = job.total(Calls.FILE_TRANSFERS, _MAX_BYTES)
    if total.count < _MIN_CALLS:
        return None
    size = (total.bytes or 0) / total.count
    return Advice(
        cause="It calls MPI-IO for tiny pieces.",
        evidence=f"{total.count:,} calls moved {byte_size(size)} each, in {duration(total.seconds)} over all ranks"
        f"{job.place_of(Calls.FILE_TRANSFERS)}.",
        remedy="Move each rank's whole part in one collective call, such as MPI_File_write_at_all, with a file view if "
        "it is not contiguous. In HDF5, select it as one hyperslab.",
        gain=0.9 * files.gain_without(job, total.seconds),
    )
