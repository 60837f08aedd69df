"""How a job ended, and which rank failed first."""

import signal
from collections.abc import Sequence

from msgspec.structs import replace

from rankwatch.records.account import FROM_OUTSIDE, Ending, NodeAccount
from rankwatch.records.processes import Command, Exit, SlurmEnding, SlurmWord

_SAME_MOMENT_SECONDS = 0.05  # a peer can notice a crash, and exit, before the kernel has cleared the crash away
_SHELLS_OFFSET = 128


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def of_process(ended: Exit, clock_offset: float) -> Ending:
    time = ended.at_ns * 1e-9 + clock_offset
    if ended.out_of_memory:
        return Ending(kind="out_of_memory", signal="SIGKILL", time=time)
    if ended.signal:
        return Ending(kind="signal", signal=signal_name(ended.signal), time=time)
    kind = "unknown" if ended.code is None else "exit" if ended.code else "finished"
    return Ending(kind=kind, exit_code=ended.code, time=time)  # type: ignore[arg-type]


def of_command(command: Command, clock_offset: float) -> Ending:
    if not command.exit:
        return Ending(kind="running")
    ending = of_process(command.exit, clock_offset)
    if ending.kind == "finished" and not command.slurm_ending:
        return ending
    sent = signal_name(command.interrupted_by) if command.interrupted_by else None
    if command.slurm_ending:
        return replace(ending, kind=command.slurm_ending, signal=sent or ending.signal)
    if sent:  # another scheduler's time limit cannot be told from a cancel
        return replace(ending, kind="signal" if command.scheduled and sent != "SIGINT" else "cancelled", signal=sent)
    return ending


def of_script(ended: Exit, said: SlurmWord | None, clock_offset: float) -> Ending:
    """Of a batch script. Before Linux 6.15, its parent usually reaps it before its status can be read."""
    if isinstance(said, int) and ended.code is None and ended.signal is None:
        ended = replace(ended, signal=-said) if said < 0 else replace(ended, code=said)
    ending = of_process(ended, clock_offset)
    return replace(ending, kind=said, exit_code=None) if isinstance(said, str) else ending


def first_failure(endings: Sequence[Ending]) -> Ending:
    """Of ranks, or of nodes."""
    if not (failed := [one for one in endings if one.kind not in ("finished", "running")]):
        return next((one for one in endings if one.kind == "running"), Ending(kind="finished", exit_code=0))
    by_scheduler = [one for one in failed if one.kind in ("time_limit", "cancelled")]
    earliest = min(one.time or 0.0 for one in failed)
    close = [one for one in failed if (one.time or 0.0) <= earliest + _SAME_MOMENT_SECONDS]
    if any(one.kind == "exit" and one.exit_code for one in close):  # the launcher can kill the rest before it is gone
        close = [one for one in close if not (one.kind == "signal" and _likely_a_consequence(one))]
    close.sort(key=lambda one: one.kind == "unknown")  # of ranks that were found gone together, one may have said why
    first = min(close, key=lambda one: (_likely_a_consequence(one), one.kind != "abort", one.time or 0.0))
    together = [one for one in close if (one.kind, one.signal) == (first.kind, first.signal)]
    found_gone_together = first.kind == "unknown" and sum(one.time == first.time for one in together) > 1
    if found_gone_together or (first.signal in FROM_OUTSIDE and len(together) > 1):
        first = replace(first, rank=None, region=None)
    return by_scheduler[0] if by_scheduler and first.signal in (*FROM_OUTSIDE, "SIGKILL", None) else first


def first_of_nodes(accounts: Sequence[NodeAccount]) -> Ending:
    """Under `run`, another node may be watched only after its rank has died, and then its time of death is too late."""
    first = first_failure([one.ending for one in accounts])
    unread = [one.ending for one in accounts if not one.memory and one.ending.kind not in ("finished", "running")]
    ended_by_launcher = first.kind == "signal" and first.signal in (*FROM_OUTSIDE, "SIGKILL")
    return unread[0] if ended_by_launcher and len(unread) == 1 else first


def with_slurms_word(ending: Ending, said: SlurmEnding | None) -> Ending:
    if said in ("time_limit", "cancelled") and _likely_a_consequence(ending):
        return replace(ending, kind=said, rank=None)
    return replace(ending, kind=said) if said == "out_of_memory" else ending


def of_job(launches: Sequence[Ending], command: Ending | None) -> Ending:
    """The first launch that failed, with what the command's own exit adds."""
    failed = next((one for one in launches if one.kind not in ("finished", "running")), None)
    if command and command.kind == "running":
        return command
    if not command:
        return next((one for one in launches if one.kind == "running"), failed or first_failure(launches))
    if not failed:
        return command
    from_outside = command.kind in ("time_limit", "cancelled") or command.signal in FROM_OUTSIDE
    if from_outside and launches[-1].kind != "finished":
        return replace(command, region=launches[-1].region)
    if command.kind == "out_of_memory" and _likely_a_consequence(failed):
        return replace(failed, kind="out_of_memory")
    # Before Linux 6.15 a rank's parent usually reaps it before its status can be read. Launchers pass the signal on.
    if failed.kind == "unknown" and (code := command.exit_code) and code % _SHELLS_OFFSET in set(signal.Signals):
        named = code > _SHELLS_OFFSET or code in (signal.SIGSEGV, signal.SIGKILL, signal.SIGABRT, signal.SIGFPE)
        return replace(failed, kind="signal", signal=signal_name(code % _SHELLS_OFFSET)) if named else failed
    return (
        replace(command, rank=failed.rank, region=failed.region)
        if failed.kind == "unknown" and command.signal
        else failed
    )


def _likely_a_consequence(ending: Ending) -> bool:
    """Anything but a crash may be what a rank does on hearing of one, or what a launcher does about one."""
    crashed = ending.kind == "signal" and ending.signal not in (*FROM_OUTSIDE, "SIGKILL")
    return not (crashed or ending.kind == "out_of_memory")
