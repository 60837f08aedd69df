"""A job's parts, each with what was measured of it in words."""

from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import get_args

from msgspec.structs import replace

from rankwatch.accounting.calls import Calls
from rankwatch.accounting.split import Split
from rankwatch.records.account import Most, NodeAccount
from rankwatch.records.alert import Alert, Region
from rankwatch.records.job_summary import Cores, FileIo, JobSummary, PartName, Use
from rankwatch.records.times import RegionTime, Times
from rankwatch.wording.explanation import advice_on
from rankwatch.wording.ranks import some_ranks
from rankwatch.wording.sizes import byte_size
from rankwatch.wording.text import counted, duration, lost_to

WHAT: dict[PartName, str] = {
    "useful": "computing",
    "imbalance": "waiting for other ranks",
    "communication": "communication",
    "io": "file I/O",
    "idle": "idle",
    "startup": "start-up and ending",
    "stopped": "stopped",
    "unseen": "not seen",
}
PART_WORDS: dict[str, str] = {name: WHAT.get(name, "faults") for name in get_args(PartName)}

# A part is worth a user's attention from this share of the cores for which the job had threads.
_LARGE_SHARE = {"imbalance": 0.15, "communication": 0.25, "io": 0.15, "idle": 0.2, "startup": 0.25, "stopped": 0.03}
_MIN_SECONDS = 1.0  # of a run, and of its start-up, of which any launch has a part
_FEW_CALLS = 8  # of a rank, MPI_Init and MPI_Finalize included; so few show no steps to balance
_LISTED_FILES = 2

Place = Callable[[Region], str]


def parts_of(
    result: Split, summary: JobSummary, times: Times | None, place: Place, accounts: Sequence[NodeAccount]
) -> list[Use]:
    assert summary.cores and summary.io
    seconds = {**result.parts, "unseen": result.parts["unseen"] + result.parts["queued"]}
    parts = {
        name: Use(
            name=name, core_seconds=seconds.get(name, 0.0), share=0.0, what=what,
            caused_waiting_seconds=round(result.caused_waiting.get(name, 0.0), 6),
        )
        for name, what in WHAT.items()
    }  # fmt: skip
    parts["io"] = replace(
        parts["io"],
        rank=_only([one.most_io for one in accounts], result.spent.io),
        detail=io_words(summary.io, summary.ranks),
    )
    asleep = _only([one.most_asleep for one in accounts], result.spent.asleep)
    parts["idle"] = replace(parts["idle"], rank=asleep, detail=_idle_words(summary, summary.cores, result, asleep))
    parts["stopped"] = _stopped(parts["stopped"], accounts, result)
    parts["unseen"] = replace(parts["unseen"], detail=_unseen_words(result))
    if times:
        parts["imbalance"] = _imbalance(parts["imbalance"], result.late_rank, times, place)
        parts["communication"] = _communication(parts["communication"], times, place)
        before = max(times.start - (summary.start or times.start), 0.0)
        detail = f"MPI_Init returned {duration(before)} after the launch."
        after = result.parts["startup"] / result.cores - before
        detail += f" From MPI_Finalize to the exit took {duration(after)}." * (after > 0.1)
        parts["startup"] = replace(parts["startup"], detail=detail if summary.launches == 1 else None)
    summary = replace(summary, parts=list(parts.values()))
    own = [replace(part, large=_is_large(part, summary, result)) for part in summary.parts]
    faults = [
        _fault(alert, cost, result.cores, place) for alert, cost in sorted(result.faults, key=lambda pair: -pair[1])
    ]
    return [
        replace(part, core_seconds=round(part.core_seconds, 6), share=round(part.core_seconds / result.whole, 6))
        for part in [*own, *faults]
        if part.name in ("useful", "imbalance", "communication", "fault") or part.core_seconds >= 5e-7
    ]


def spare_seconds(summary: JobSummary) -> float:
    """The idle time of cores that the job could have used, but that no scheduler had given it."""
    return summary.cores.unused_core_seconds if summary.cores and summary.cores.held_by != "scheduler" else 0.0


def has_few_calls(summary: JobSummary) -> bool:
    passes = sum(region.passes for region in summary.regions if region.in_mpi)
    return max(summary.mpi_calls, passes) < _FEW_CALLS * summary.ranks


def _is_large(part: Use, summary: JobSummary, result: Split) -> bool:
    seconds = part.core_seconds / result.cores if part.name == "startup" else result.seconds
    if seconds < _MIN_SECONDS or (part.name == "imbalance" and has_few_calls(summary)):
        return False
    base = result.whole - (0.0 if part.name == "idle" else result.unused)
    return summary.loss_of(part) >= _LARGE_SHARE.get(part.name, 2) * base > 0


def _only(mosts: Sequence[Most], total: float) -> int | None:
    """The rank that has most of it, if one has."""
    most = max(mosts, key=lambda one: one.amount)
    return most.rank if most.amount >= 0.7 * total > 0 else None


def _fault(alert: Alert, cost: float, cores: int, place: Place) -> Use:
    regions = alert.evidence.regions if alert.evidence else []
    return Use(
        name="fault", core_seconds=cost, share=0.0, what=f"{lost_to(alert)} on {alert.host}",
        rank=alert.ranks[0] if len(alert.ranks) == 1 else None, place=place(regions[0]) if regions else None,
        advice=advice_on(alert), alert_id=alert.id, delay_seconds=cost / cores,
    )  # fmt: skip


def _imbalance(part: Use, rank: int | None, times: Times, place: Place) -> Use:
    if rank is None:
        calls = (one for one in times.regions if one.region.where == "in")
        where = place(most.region) if (most := max(calls, key=lambda one: one.seconds, default=None)) else None
        detail = "No one rank has the most work: they take turns to be late"
        detail += f", and wait longest in {where}." if where else "."
        if times.ranks > 2 or times.nodes[1:]:
            detail += " Some of it may be transfers, since it is not known whom each rank waited for"
            detail += ", nor how well the nodes' clocks agree." if times.nodes[1:] else "."
        return replace(part, place=where, detail=detail)

    def excess(one: RegionTime) -> tuple[bool, float]:
        more = one.most_seconds - one.seconds / times.ranks
        return one.region.ranks == [rank] and more > 0.1 * part.core_seconds / times.ranks, more

    worst = max((one for one in times.regions if one.region.where == "before"), key=excess, default=None)
    where = place(worst.region) if worst else None
    detail = f"Rank {rank} has the most work" + (f", most of all in {where}." if where else ".")
    return replace(part, rank=rank, place=where, detail=detail)


def _communication(part: Use, times: Times, place: Place) -> Use:
    """The call in which even the rank that waits least spends most."""
    calls = (one for one in times.regions if one.region.where == "in" and Calls.COMMUNICATING.has(one.region.call))
    if not (worst := max(calls, key=lambda one: (one.least_seconds * one.ranks, one.seconds), default=None)):
        return part
    where, each = place(worst.region), 1e6 * worst.seconds / max(worst.passes, 1)
    detail = f"The costliest call is {where}, which was made {worst.passes:,.0f} times and took {each:,.1f} µs each."
    return replace(part, rank=next(iter(worst.region.ranks), None), place=where, detail=detail)


def _stopped(part: Use, accounts: Sequence[NodeAccount], result: Split) -> Use:
    mosts = [one.most_stopped for one in accounts]
    rank = _only(mosts, result.spent.stopped) if sum(one.ranks for one in accounts) > 1 else None
    seconds = max(most.amount for most in mosts) or result.parts["stopped"] / result.cores
    who = "It" if rank is None else f"Rank {rank}"
    return replace(
        part, rank=rank, detail=f"{who} was held for {duration(seconds)} by a signal, a debugger or a freezer."
    )


def _unseen_words(result: Split) -> str | None:
    reasons = {
        "Other processes, rankwatch among them, or a CPU quota kept it from its cores.": result.parts["queued"],
        "It lies outside the job's MPI launches.": min(result.uncovered, result.parts["unseen"]),
        "No event came from its ranks.": min(result.spent.unseen, result.parts["unseen"]),
    }
    return max(reasons, key=reasons.__getitem__) if any(reasons.values()) else None


def _idle_words(summary: JobSummary, cores: Cores, result: Split, rank: int | None) -> str:
    idle, sentences = result.parts["idle"], []
    if cores.unused_core_seconds >= 0.2 * idle:
        threads = counted(cores.threads or summary.ranks or 1, "busy thread")
        holds = {
            "scheduler": f"It was given {counted(cores.held, 'core')}",
            "unbound": f"It was not bound, and so could use all {cores.held:,} cores"
            if summary.ranks
            else f"It asked OpenMP for {cores.held:,} threads",
        }.get(cores.held_by, f"It was bound to {counted(cores.held, 'core')}")
        sentences.append(f"{holds}, and ran {threads}.")
    if cores.spinning_core_seconds >= 0.2 * idle:
        sentences.append(
            f"Its threads spun for {cores.spinning_core_seconds:.1f} core-seconds, waiting for each other."
        )
    if (rest := idle - cores.unused_core_seconds - cores.spinning_core_seconds) >= 0.2 * idle:
        who = (
            f"Rank {rank}"
            if rank is not None and summary.ranks > 1 and result.spent.asleep > 0.5 * rest
            else "Its threads"
        )
        sentences.append(
            f"{who} slept, or waited for something other than ranks and files, for {rest:.1f} core-seconds."
        )
    return " ".join(sentences)


def io_words(io: FileIo, ranks: int) -> str | None:
    doers = [rank for first, last in io.ranks for rank in range(first, last + 1)]
    who = "It" if ranks <= 1 or not doers else "Every rank" if len(doers) >= ranks else some_ranks(doers).capitalize()
    size = (io.read_bytes or 0) + (io.written_bytes or 0)
    moved = [
        f"{verb} {byte_size(amount)}"
        for verb, amount in (("read", io.read_bytes), ("wrote", io.written_bytes))
        if amount and amount >= 0.05 * size
    ]
    sentences = []
    if moved:
        calls = f", in {io.calls:,} calls of {byte_size(io.mean_call_bytes or 0)} on average" if io.calls else ""
        sentences.append(f"{'Together the ranks' if who == 'Every rank' else who} {' and '.join(moved)}{calls}.")
        sentences += ["Its calls on files could not be told from those on sockets and pipes."] * (not io.calls)
    elif io.read_bytes is None:
        sentences.append("Its bytes and files could not be read.")
    rate = byte_size(size / max(io.transfer_seconds, 1e-9))
    sentences += {
        "formatting": ["Most of the time went to formatting or parsing, and not to the storage."],
        "small_calls": ["The calls are tiny, and their number is what costs."],
        "syncs": [f"It waited {duration(io.sync_seconds)} in fsync, or in calls like it."],
        "metadata": ["Most of the time went to calls such as open, close and stat, and not to moving data."],
        "slow_storage": [f"The calls were slow for their size, at {rate} a second, which points to the storage."],
    }.get(io.pattern, [])
    if io.others_slowed:
        sentences.append(f"The storage was slow for {counted(io.others_slowed, 'other job')} on its node as well.")
    elif io.pattern == "slow_storage":
        sentences.append("No other job on its nodes shows whether the storage was slow for everyone.")
    if io.paging_seconds >= 0.2 * io.core_seconds > 0 and io.read_bytes is not None:
        sentences.append(
            f"It waited {duration(io.paging_seconds)} for mapped files or swap, whose bytes are not known."
        )
    sentences += [f"{duration(io.mpi_io_seconds)} of it was in MPI-IO."] * (
        io.mpi_io_seconds >= 0.2 * io.core_seconds > 0
    )
    files = [one for one in io.files[:_LISTED_FILES] if one.seconds >= 0.1 * io.core_seconds > 0]
    if files:
        sentences.append(
            f"The costliest {'file is' if len(files) == 1 else 'files are'} {' and '.join(one.path for one in files)}."
        )
        if files[0].ranks >= ranks > 1 and files[0].read_bytes > files[0].written_bytes:
            sentences.append(f"Every rank read {PurePath(files[0].path).name}.")
    return " ".join(sentences) or None
