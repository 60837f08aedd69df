"""mpi4py's lower-case methods pickle what they send."""

import re

from rankwatch.accounting.calls import Calls
from rankwatch.advice.measurements import Measurements
from rankwatch.records.advice import Advice
from rankwatch.wording.sizes import byte_size
from rankwatch.wording.text import duration

_MIN_BYTES = 1024  # of a call; below this, their number is what costs
_COPYING = re.compile(r"mem(cpy|move)|[Pp]ickle")


def advise(job: Measurements) -> Advice | None:
    # The lower-case recv is the one that probes for a matched message, to learn its size.
    lines, functions = job.pickling_lines, job.summary.functions
    moved = job.total(Calls.COMMUNICATING if lines else Calls.MATCHED_RECEIVES)
    if not (functions and (lines or job.runs("python"))) or (moved.bytes or 0) <= _MIN_BYTES * moved.count:
        return None
    own = functions.outside_mpi
    copying = job.sampled_seconds(sum(one.share for one in own if _COPYING.search(f"{one.name} {one.under}")))
    # Each pickle is a new block, which the kernel must fault in.
    seconds = max(copying + job.page_fault_seconds, sum(one.share for one in lines) * job.spent.on_core - job.spent.mpi)
    seconds = min(seconds, job.spent.computing)
    where = f", most of all at {lines[0].name} ({lines[0].line})" if lines else ""
    return Advice(
        cause="It sends large Python objects, which mpi4py must pickle and copy.",
        evidence=f"Pickling and copying {byte_size(moved.bytes or 0)} took {duration(seconds)} of CPU time{where}.",
        remedy="Send NumPy arrays with the upper-case methods, such as comm.Send and comm.Bcast, which do not pickle.",
        gain=job.gain_without_computing(seconds),
    )
