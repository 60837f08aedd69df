"""What the rules on file I/O have in common."""

from pathlib import PurePath

from rankwatch.advice.measurements import Measurements


def who(job: Measurements) -> str:
    if job.ranks == 1 or not job.io.ranks:
        return "The job"
    if job.io_ranks == 1:
        return f"Rank {job.io.ranks[0][0]}"
    return "Every rank" if job.io_ranks >= job.ranks else f"{job.io_ranks:,} ranks"


def mostly_writes(job: Measurements) -> bool:
    return (job.io.written_bytes or 0) >= (job.io.read_bytes or 0)


def main_file(job: Measurements, preposition: str) -> str:
    """Words for the file that has most of the time, if one has."""
    files = [one for one in job.io.files[:1] if one.seconds >= 0.7 * job.io.core_seconds]
    return "".join(f" {preposition} {PurePath(one.path).name}" for one in files)


def gain_without(job: Measurements, seconds: float) -> float:
    """If the threads spent that much less on I/O."""
    return job.loss("io") * min(seconds / max(job.spent.io, 1e-9), 1.0)
