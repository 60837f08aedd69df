"""The answer about a whole job, which may have had several launches, or none."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from rankwatch.accounting import endings, functions, growth, resources
from rankwatch.accounting.launches import Launch, launches_of
from rankwatch.accounting.scheduled import ending_of, rests_of
from rankwatch.accounting.split import split
from rankwatch.records.account import Ending, NodeAccount
from rankwatch.records.alert import Alert, FaultType, Region
from rankwatch.records.functions import FunctionProfile
from rankwatch.records.job_summary import Efficiency, JobEnding, JobSummary, NamedRegion, NodeUse, Timeline
from rankwatch.records.processes import Command
from rankwatch.records.profile import JobEnd, add_calls
from rankwatch.records.scheduled import ScheduledJob
from rankwatch.records.snapshot import Snapshot
from rankwatch.records.times import Times
from rankwatch.summary.advice import with_advice
from rankwatch.summary.functions import Names, with_functions
from rankwatch.summary.launch_problems import launch_problem
from rankwatch.summary.parts import parts_of
from rankwatch.summary.symbols import placer
from rankwatch.summary.verdict import with_advice_in_verdict, with_verdict
from rankwatch.wording.ranks import some_ranks
from rankwatch.wording.text import counted, duration, program_of

_LISTED_HOSTS = 10


def summarise(
    ends: Sequence[JobEnd],
    alerts: Sequence[Alert],
    named_hosts: Sequence[str] = (),
    command: tuple[Command, NodeAccount] | None = None,
    user: str | None = None,
    scheduled: Sequence[ScheduledJob] = (),
) -> JobSummary | None:
    """None if nothing has its times.

    `named_hosts` are those of the launcher's command line. Only `run` has a command,
    and only daemons give what is `scheduled`.
    """
    every, rests = launches_of(ends, alerts), [command[1]] if command else rests_of(scheduled, ends)
    timed = {launch: launch.times for launch in every if launch.times and launch.times.run_seconds > 0}
    if not timed and (every or not rests):
        return None
    result, measured = split(launches := list(timed), rests), [one for own in timed for one in own.accounts] + rests
    main = max(timed, key=lambda launch: timed[launch].ranks * timed[launch].run_seconds, default=None)
    first, times, nodes = (main.ends[0], main.times, main.accounts) if main else (None, None, measured)
    calls = add_calls(call for launch in timed for end in launch.ends for call in end.profile.calls.items())
    owner = first or max(scheduled, key=lambda job: job.rest.spent.on_core, default=None)
    start, named = min(one.start for one in measured), first or (command[0] if command else owner)
    assert named
    profile, rest = function_profile(ends, *rests), command[1] if command else None
    # A script may build a program and then run it, so what counts is when that was launched.
    names = Names(profile, named.uid, first.start if first else start)
    place: Callable[[Region], str] = names.in_users_code(placer(first)) if first else str
    program = rest.stuck_in_init.program if rest and rest.stuck_in_init and not first else named.program
    is_measured, lost = all(launch.is_measured for launch in timed), sum(seconds for _, seconds in result.faults)
    summary = JobSummary(
        job_id=named.job_id,
        program=program_of(program, measured),
        user=owner.user if owner else user,
        verdict="",
        ranks=times.ranks if times else 0,
        launches=len(timed),
        finalized=all(end.finalized for end in ends),
        run_seconds=result.seconds,
        core_seconds=result.whole,
        delay_seconds=round(lost / result.cores, 3),
        lost_core_hours=round(lost / 3600, 7),
        efficiency=_efficiency(timed.values()),
        parts=[],
        unwatched=[
            *(note for launch, own in timed.items() for note in _unwatched(launch, own, named_hosts)),
            *_unwatched_rest(len(every), len(timed), scheduled, measured),
        ],
        mpi_calls=sum(call.count for call in calls.values()),
        mpi_bytes=sum(call.bytes or 0 for call in calls.values()),
        calls=calls,
        regions=_regions(times, place) if times else [],
        nodes=[
            NodeUse(n.host, n.ranks, n.cores, n.useful_seconds, n.most_seconds, n.core_slowness or None)
            for n in (times.nodes if times else [])
        ],
        alerts=list(alerts),
        timeline=Timeline(times.start, times.run_seconds, times.column_seconds, times.rows)
        if times
        else Timeline(start, 0, 0, []),
        start=start,
        cores=resources.cores_of(result, nodes),
        io=resources.io_of(result, measured),
        memory=resources.memory_of(measured),
        ending=_ending(launches, rest.ending if rest else ending_of(rests)),
        launch_problem=launch_problem(measured, profile),
        unsampled=next((one.unsampled for one in measured if one.unsampled), None),
        growing=list(growth.growing(nodes, first.profile.ranks if first else 0, place)),
    )
    summary = replace(summary, parts=parts_of(result, summary, times, place, measured))
    summary = with_functions(summary, names.functions(calls))
    summary = with_verdict(summary, is_measured)
    return with_advice_in_verdict(with_advice(summary, nodes, measured, names)) if is_measured else summary


def summary_of(snapshot: Snapshot) -> JobSummary | None:
    return summarise(snapshot.ends, snapshot.alerts, snapshot.named_hosts, snapshot.command, snapshot.user)


def function_profile(ends: Sequence[JobEnd], *rests: NodeAccount | None) -> FunctionProfile:
    """Of all of a job's launches, and of all else that it did."""
    accounts = [*([one for end in launch.ends for one in end.accounts] for launch in launches_of(ends)), rests]
    launches = [functions.joined([one.functions for one in nodes if one and one.functions]) for nodes in accounts]
    return functions.joined(launches, same_ranks=True)


def _efficiency(launches: Iterable[Times]) -> Efficiency | None:
    """Over the ranks and the time between MPI_Init and MPI_Finalize, as the POP project defines it."""
    outside = level = whole = 0.0
    for times in launches:
        own = min(times.ranks * max(node.most_seconds for node in times.nodes), times.ranks * times.run_seconds)
        outside += min(sum(node.useful_seconds for node in times.nodes), own)
        level, whole = level + own, whole + times.ranks * times.run_seconds
    if not whole:
        return None
    balance, communication = outside / level if level else 1.0, level / whole
    return Efficiency(round(balance, 4), round(communication, 4), round(balance * communication, 4))


def _ending(launches: Sequence[Launch], of_command: Ending | None) -> JobEnding:
    own = [endings.first_of_nodes(launch.accounts) for launch in launches]
    if not (own or of_command):
        return JobEnding(kind="unknown")
    ending, host, place = endings.of_job(own, of_command), None, None
    for launch, its in zip(launches, own, strict=True):
        if ending.time is not None and its.time == ending.time:
            host = next((one.host for one in launch.accounts if one.ending.time == its.time), None)
        if ending.region and its.region == ending.region:
            place = placer(launch.ends[0])(ending.region)
    return JobEnding(
        kind=ending.kind, rank=ending.rank, host=host if ending.rank is not None else None, signal=ending.signal,
        exit_code=ending.exit_code, place=place,
    )  # fmt: skip


def _regions(times: Times, place: Callable[[Region], str]) -> list[NamedRegion]:
    """A compiler copies calls, and a library makes many for one of the user's: those that read alike are one."""
    named: dict[str, NamedRegion] = {}
    for one in sorted(times.regions, key=lambda one: -one.seconds):
        region = one.region
        key = f"{region.where} {region.call} {region.module}+{region.offset:#x}"
        rank = next(iter(region.ranks), 0)
        new = NamedRegion(key, place(region), region.where == "in", one.seconds, one.passes, one.most_seconds, rank)
        if old := named.get(new.place):
            most = old.most_seconds + new.most_seconds * (new.most_rank == old.most_rank)
            new = replace(
                old, core_seconds=old.core_seconds + one.seconds, passes=old.passes + one.passes, most_seconds=most
            )
        named[new.place] = new
    return sorted(named.values(), key=lambda one: -one.core_seconds)


def _unwatched_rest(
    launches: int, timed: int, scheduled: Sequence[ScheduledJob], accounts: Sequence[NodeAccount]
) -> Iterator[str]:
    if launches > timed:
        yield f"{launches - timed:,} of {launches:,} launches, whose times are not known"
    if not timed and (program := accounts[0].started_through):
        yield f"the work that it started through {program}"
    if (unseen := max(one.spent.unseen / max(one.cores, 1) * (not one.ranks) for one in accounts)) > 0.5:
        yield f"{duration(unseen)} in which its daemon was down, or of a launch whose account was lost"
    held = max((job.nodes for job in scheduled), default=0)
    if (missing := held - len({one.host for one in accounts})) > 0:
        yield f"{missing:,} of its {held:,} nodes, on which it started nothing, or whose accounts are not here"


def _unwatched(launch: Launch, times: Times, named_hosts: Sequence[str]) -> Iterator[str]:
    end = launch.ends[0]
    if end.unheard_ranks:
        heard = {host.partition(".")[0] for host in end.hosts}
        hosts = end.unheard_hosts or [host for host in named_hosts if host.partition(".")[0] not in heard]
        ranks = some_ranks(rank for first, last in end.unheard_ranks for rank in range(first, last + 1))
        more = " and more" if hosts[_LISTED_HOSTS:] else ""
        yield f"{ranks} on {', '.join(hosts[:_LISTED_HOSTS]) + more or 'other nodes'}"
    elif times.ranks < end.profile.ranks:
        yield f"{end.profile.ranks - times.ranks:,} of {counted(end.profile.ranks, 'rank')}"
    hung = any(alert.type == FaultType.HANG for alert in launch.alerts)
    unseen = sum(one.spent.unseen for one in launch.accounts) / times.ranks
    if not hung and unseen > max(0.02 * times.run_seconds, 0.5):
        yield f"{duration(unseen)} of each rank's time, from which no event came"
