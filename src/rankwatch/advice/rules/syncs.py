"""The job waits for its writes to reach the disk."""

from rankwatch.accounting.calls import Calls
from rankwatch.advice import files
from rankwatch.advice.measurements import Measurements
from rankwatch.records.advice import Advice
from rankwatch.wording.text import duration


def advise(job: Measurements) -> Advice | None:
    io, by_mpi = job.io, job.total(Calls.FILE_SYNCS)
    if io.pattern != "syncs" and by_mpi.seconds < 0.5 * job.spent.io:
        return None
    seconds = max(io.sync_seconds, by_mpi.seconds)
    return Advice(
        cause=f"{files.who(job)} kept waiting for the output to reach the disk.",
        evidence=f"{duration(seconds)} went to fsync, or to calls like it{files.main_file(job, 'on')}.",
        remedy="Sync only after a checkpoint that must survive a crash of the node, and not after each write.",
        gain=files.gain_without(job, seconds + 0.5 * io.kernel_seconds),
    )
