"""The answer about a whole job, which may have had several launches."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rankwatch.records.alert import Alert
from rankwatch.records.job_summary import Efficiency, JobSummary, NamedRegion, NodeUse, Timeline, Use
from rankwatch.records.kinds import FaultType, Kind
from rankwatch.records.profile import JobEnd
from rankwatch.records.ranks import some_ranks
from rankwatch.records.reasons import ENDLESS
from rankwatch.records.text import core_time, counted, duration
from rankwatch.records.times import Times
from rankwatch.report.answers.launches import Launch, launches_of
from rankwatch.report.answers.split import Split, split
from rankwatch.report.symbols import placer

LARGE_SHARE = {"imbalance": 0.15, "communication": 0.25}  # of the core time; less is not worth a user's attention

_NOTABLE_DELAY = 0.01
_LISTED_HOSTS = 10


def summarise(ends: Sequence[JobEnd], alerts: Sequence[Alert], named_hosts: Sequence[str] = ()) -> JobSummary | None:
    """None if no launch has its times. `named_hosts` are those of the launcher's command line."""
    every = launches_of(ends, alerts)
    timed = [(launch, times) for launch in every if (times := launch.times()) and times.run_seconds > 0]
    if not timed:
        return None
    splits = [split(times, launch.alerts, placer(launch.ends[0])) for launch, times in timed]
    main, times = max(timed, key=lambda pair: pair[1].ranks * pair[1].run_seconds)
    first, parts, whole = main.ends[0], _added(splits), sum(one.whole for one in splits)
    outside, level = sum(one.outside_mpi for one in splits), sum(one.if_all_were_busiest for one in splits)
    balance, communication = outside / level if level else 1.0, level / whole
    calls = [call for launch, _ in timed for end in launch.ends for call in end.profile.calls.values()]
    untimed = [f"{len(every) - len(timed):,} of {len(every):,} launches, whose times are not known"]
    summary = JobSummary(
        job_id=first.job_id,
        program=first.program,
        user=first.user,
        verdict="",
        ranks=times.ranks,
        launches=len(timed),
        finalized=all(end.finalized for end in ends),
        run_seconds=sum(one.run_seconds for _, one in timed),
        core_seconds=whole,
        delay_seconds=round(sum(part.delay_seconds or 0.0 for part in parts), 3),
        lost_core_hours=round(sum(part.core_seconds for part in parts if part.name == "fault") / 3600, 7),
        efficiency=Efficiency(round(balance, 4), round(communication, 4), round(balance * communication, 4)),
        parts=parts,
        unwatched=[note for launch, own in timed for note in _unwatched(launch, own, named_hosts)]
        + untimed * (len(every) > len(timed)),
        mpi_calls=sum(call.count for call in calls),
        mpi_bytes=sum(call.bytes or 0 for call in calls),
        regions=list(_regions(times, first)),
        nodes=[
            NodeUse(n.host, n.ranks, n.cores, n.useful_seconds, n.most_seconds, n.core_slowness or None)
            for n in times.nodes
        ],
        alerts=list(alerts),
        timeline=Timeline(times.start, times.run_seconds, times.column_seconds, times.rows),
    )
    return replace(summary, verdict=_verdict(summary))


def large_losses(summary: JobSummary) -> list[Use]:
    """Of the job's own making."""
    return sorted(
        (one for one in summary.parts if one.share >= LARGE_SHARE.get(one.name, 2)), key=lambda one: -one.share
    )


def _added(splits: Sequence[Split]) -> list[Use]:
    """Each of the job's own parts is told by the launch in which it is greatest."""
    every, whole = [part for one in splits for part in one.parts], sum(one.whole for one in splits)
    parts = []
    for name in ("useful", "imbalance", "communication", "unseen"):
        own = [part for part in every if part.name == name]
        total = sum(part.core_seconds for part in own)
        parts += [replace(max(own, key=lambda part: part.core_seconds), core_seconds=total)] * (
            name != "unseen" or total > 0
        )
    parts += sorted((part for part in every if part.name == "fault"), key=lambda part: -part.core_seconds)
    return [
        replace(part, core_seconds=round(part.core_seconds, 6), share=round(part.core_seconds / whole, 6))
        for part in parts
    ]


def _regions(times: Times, end: JobEnd) -> Iterator[NamedRegion]:
    place = placer(end)
    for one in sorted(times.regions, key=lambda one: -one.seconds):
        region = one.region
        key = f"{region.where} {region.call} {region.module}+{region.offset:#x}"
        rank = next(iter(region.ranks), 0)
        yield NamedRegion(key, place(region), region.where == "in", one.seconds, one.passes, one.most_seconds, rank)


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
    if not hung and times.unseen_seconds > max(0.02 * times.run_seconds, 0.5) * times.ranks:
        yield f"{duration(times.unseen_seconds / times.ranks)} of each rank's time, from which no event came"


def _verdict(summary: JobSummary) -> str:
    faults, losses = [part for part in summary.parts if part.name == "fault"], large_losses(summary)
    hangs = {alert.id: alert.evidence for alert in summary.alerts if alert.type == FaultType.HANG}
    job, lost = summary.program, summary.core_seconds_of("fault")
    hang = next((part for part in faults if part.alert_id in hangs), None)
    if hang and not summary.finalized:
        stood = duration(hang.delay_seconds or 0)
        proof = hangs[hang.alert_id or ""]
        proven = " It was deadlocked." if proof and proof.finding == Kind.DEADLOCK and proof.reason in ENDLESS else ""
        return f"{job} hung for {stood} until it was ended, which cost {core_time(hang.core_seconds)}.{proven}"
    job += "" if summary.finalized else " did not reach MPI_Finalize. It"
    if faults and (not losses or lost >= losses[0].core_seconds or lost >= 0.1 * summary.core_seconds):
        to = faults[0].what if len(faults) == 1 else f"{len(faults):,} faults, most of all {faults[0].what}"
        if summary.delay_seconds < _NOTABLE_DELAY * summary.run_seconds:
            return f"{job} lost under {_NOTABLE_DELAY:.0%} of its time, or {core_time(lost)}, to {to}."
        later = f"{duration(summary.delay_seconds)} ({summary.delay_seconds / summary.run_seconds:.0%})"
        return f"{job} lost about {later}, or {core_time(lost)}, to {to}."
    if losses:
        worst = losses[0]
        how = f"waiting for rank {worst.rank}" if worst.name == "imbalance" else "communicating"
        return f"{job} spent {worst.share:.0%} of its core time {how}, which is {core_time(worst.core_seconds)}."
    useful = f"{summary.parts[0].share:.0%} of its core time was useful work"
    if summary.unwatched or not summary.finalized:
        return f"{job} showed no fault as far as it was watched; {useful}."
    return f"{job} ran well, with no faults: {useful}."
