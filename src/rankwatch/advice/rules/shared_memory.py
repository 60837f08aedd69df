"""Ranks on one node talk through the network stack, and not through shared memory."""

import re

from rankwatch.accounting.calls import Calls
from rankwatch.advice import launchers
from rankwatch.advice.measurements import Measurements
from rankwatch.records.advice import Advice
from rankwatch.wording.text import duration, short_duration

_SOCKET_SHARE = 0.1  # of the samples in MPI
_KERNEL_SHARE = 0.25  # of the time in MPI
_SECONDS_A_CALL, _BYTES_A_SECOND = 1e-6, 4e9  # through shared memory


def advise(job: Measurements) -> Advice | None:
    if max(one.ranks for one in job.nodes) < 2:
        return None
    one_node, found = len(job.nodes) == 1 and not job.summary.unwatched, _excluding_variable(job)
    kernel = job.work.system_seconds - job.spent.file_kernel
    if kernel < _KERNEL_SHARE * job.spent.mpi or not (found or (one_node and job.socket_share >= _SOCKET_SHARE)):
        return None
    calls = job.total(Calls.COMMUNICATING)
    count = calls.count - job.total(Calls.POLLS).count
    needed = count * _SECONDS_A_CALL + (calls.bytes or 0) / _BYTES_A_SECOND
    turns = job.losses["imbalance"] if job.part("imbalance").rank is None else 0.0
    why = f"{found[0]}={job.setting.variables[found[0]]} leaves it out" if found else "MPI was seen to use sockets"
    return Advice(
        cause="The MPI's settings bypass shared memory between ranks on one node.",
        evidence=f"{why}. A call took {short_duration(calls.seconds / max(count, 1))} on average, and the ranks "
        f"spent {duration(kernel)} in the kernel.",
        remedy="Take that setting out of the command, the script or the module, or let it allow shared memory."
        if found
        else "Look for a choice of transport in the MPI's configuration files, and check that /dev/shm can be written.",
        paste=found[1] if found else None,
        gain=job.share(job.losses["communication"] + turns - needed),
        at_most=not one_node,
    )


def _excluding_variable(job: Measurements) -> tuple[str, str] | None:
    """Its name, and the line that mends it."""
    variables, by_open_mpi = job.setting.variables, job.setting.launcher == "open_mpi"
    # Open MPI 5 renamed vader to sm, and still takes the old name.
    if variables.get("OMPI_MCA_pml") != "ucx" and _leaves_out(btl := variables.get("OMPI_MCA_btl"), {"vader", "sm"}):
        mended = _with(btl or "", "vader", {"vader", "sm"})
        if not mended:
            return "OMPI_MCA_btl", "unset OMPI_MCA_btl"
        return "OMPI_MCA_btl", f"mpirun --mca btl {mended} ..." if by_open_mpi else f"export OMPI_MCA_btl={mended}"
    if _leaves_out(transports := variables.get("UCX_TLS"), shared := {"sm", "shm", "mm", "posix", "sysv", "all"}):
        return "UCX_TLS", launchers.exported(job.setting, UCX_TLS=_with(transports or "", "sm", shared) or "all")
    if "shm" not in variables.get("I_MPI_FABRICS", "shm"):
        return "I_MPI_FABRICS", "export I_MPI_FABRICS=shm:ofi"
    off = (
        name
        for name in ("MPIR_CVAR_NOLOCAL", "MPICH_NO_LOCAL")
        if variables.get(name, "").lower() in ("1", "yes", "true", "on")
    )
    return next(((name, f"unset {name}") for name in off), None)


def _leaves_out(choice: str | None, names: set[str]) -> bool:
    """A list that begins with ^ names what is not to be used."""
    if not choice or not re.fullmatch(r"\^?[\w,]+", choice):
        return False
    return choice.startswith("^") == bool(names & set(choice.lstrip("^").split(",")))


def _with(choice: str, name: str, names: set[str]) -> str:
    if not choice.startswith("^"):
        return f"{choice},{name}"
    rest = [one for one in choice[1:].split(",") if one not in names]
    return "^" * bool(rest) + ",".join(rest)
