"""What went wrong when a job's ranks were started, in words."""

from collections.abc import Sequence

from rankwatch.records.account import NodeAccount, StuckInInit
from rankwatch.records.functions import FunctionProfile
from rankwatch.records.samples import Activity
from rankwatch.wording.ranks import some_ranks
from rankwatch.wording.text import duration

_SET_UP_SECONDS = 10.0  # that a program may take before MPI_Init, as for Python's imports


def launch_problem(accounts: Sequence[NodeAccount], profile: FunctionProfile) -> str | None:
    if stuck := next((one.stuck_in_init for one in accounts if one.stuck_in_init), None):
        return _stuck_words(stuck)
    if copies := sum(one.copies for one in accounts if one.ranks):
        return (
            f"{copies:,} copies of it each ran as rank 0 of 1, so none shared any work. "
            "Unless that is meant, the launcher does not match the MPI library that the program is linked to."
        )
    # Samples find an MPI that is linked statically, and a program that fails may not have come to MPI_Init.
    rest, uses_mpi = accounts[0], any(one.ranks for one in accounts) or Activity.MPI in profile.seconds
    least_seconds = _SET_UP_SECONDS if rest.ending.kind == "running" else 1.0
    if rest.copies and not uses_mpi and rest.seconds >= least_seconds and rest.ending.kind not in ("exit", "signal"):
        return (
            f"{rest.copies:,} copies of it ran, and none was seen to call MPI. Unless each picks its own share, or its "
            "MPI is linked statically, each does all the work: use the program's MPI build, or start it once."
        )
    return None


def _stuck_words(stuck: StuckInInit) -> str:
    words = f"{some_ranks(stuck.entered)} waited in MPI_Init for {duration(stuck.seconds)}"
    if stuck.others_alive:
        return f"{words}, which {some_ranks(stuck.others_alive)} had not called."
    if stuck.others_gone:
        return f"{words}, and {some_ranks(stuck.others_gone)} had gone without calling it."
    absent = [rank for rank in range(min(stuck.size, 1 << 16)) if rank not in set(stuck.entered)]
    return f"{words}, and {some_ranks(absent)} had gone, or ran on another node." if absent else f"{words}."
