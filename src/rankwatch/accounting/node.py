"""Makes one node's account of a launch, or of the rest of a command, from MPI events and process readings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from rankwatch.accounting import endings, spending, waiting
from rankwatch.accounting.cores import held_by
from rankwatch.accounting.processes import Family, Group, Process, ProcessTable, joined_files
from rankwatch.accounting.spending import CallerTime, Stretch
from rankwatch.records.account import Ending, Most, NodeAccount, Spent, StuckInInit, added
from rankwatch.records.processes import Command, FileUse, Work
from rankwatch.wording.ranks import rank_ranges

_IO_RANK_SHARE = 0.1  # of the most that any rank spends on I/O
_MAX_IO_RANGES = 64
_MIN_INIT_SECONDS = 2.0
_ELSEWHERE = frozenset(["srun", "ssh", "aprun", "jsrun", "blaunch", "flux", "pbsdsh", "docker", "podman"])


@dataclass(frozen=True, slots=True)
class RankTime:
    """Times are seconds on the monotonic clock."""

    rank: int
    pid: int
    tid: int
    began: float  # when MPI_Init returned
    until: float  # when MPI_Finalize began, or it died, or now
    caller: CallerTime
    unread: CallerTime  # more of its time, of which no event says how much was off its core
    missed_seconds: float  # the part of that before the daemon began to watch
    napped_seconds: float
    moments: waiting.Moments
    ending: Ending


@dataclass(frozen=True, slots=True)
class Span:
    host: str
    start: float
    end: float
    clock_offset: float


@dataclass(frozen=True, slots=True)
class _Use:
    """Of a family."""

    rank: int | None
    spent: Spent
    work: Work
    files: list[FileUse]


def of_launch(span: Span, ranks: Sequence[RankTime], size: int, group: Group, table: ProcessTable) -> NodeAccount:
    uses = [_of_rank(one, group.families.get(one.pid) or Family(group)) for one in ranks]
    left = [span.end - one.until if one.ending.kind == "finished" else 0.0 for one in ranks]
    startup = sum(one.began - span.start for one in ranks) + sum(left)
    most = max(use.spent.io for use in uses)
    io_ranks = {use.rank or 0 for use in uses if use.spent.io > _IO_RANK_SHARE * most}
    at_once = sum(one.began < min(other.until for other in ranks) for one in ranks) if size == 1 else 0
    last = max(one.until for one in ranks)
    busy = [(_busy_seconds(one.caller) + _busy_seconds(one.unread) + (last - one.until), one.rank) for one in ranks]
    return replace(
        _account(span, uses, group, table, len(ranks), endings.first_failure([one.ending for one in ranks])),
        startup_seconds=round(max(startup / len(ranks), 0.0), 4),
        busy_seconds=round(sum(seconds for seconds, _ in busy), 4),
        most_busy=_most(busy),
        most_io=_most((use.spent.io, use.rank) for use in uses),
        most_stopped=_most((use.spent.stopped, use.rank) for use in uses),
        most_asleep=_most((use.spent.asleep, use.rank) for use in uses),
        waits=waiting.of_node([one.moments for one in ranks], len(ranks) < size),
        napped_seconds=round(sum(one.napped_seconds for one in ranks), 4),
        io_ranks=rank_ranges(io_ranks)[:_MAX_IO_RANGES],
        copies=at_once if at_once > 1 else 0,
        missed_seconds=round(sum(one.missed_seconds for one in ranks) / len(ranks), 3),
    )


def of_command(
    span: Span, command: Command, group: Group, table: ProcessTable, stuck: StuckInInit | None
) -> NodeAccount:
    """All of its processes but the ranks, their descendants and their launchers."""
    uses = [_of_others(family) for family in group.families.values()]
    account = _account(span, uses, group, table, 0, endings.of_command(command, span.clock_offset))
    launched = [one.use for one in group.members if one.use.launched_as and one.was_busy]
    copies = 0 if any(use.in_mpi for use in launched) else len({use.launched_as for use in launched})
    return replace(
        account, scope="command", stuck_in_init=stuck, started_through=min(group.names, default=None),
        copies=copies if copies > 1 else 0,
    )  # fmt: skip


def of_scheduled(span: Span, group: Group, table: ProcessTable, ending: Ending, is_script: bool) -> NodeAccount:
    """The same, of a scheduler's job."""
    account = _account(span, [_of_others(family) for family in group.families.values()], group, table, 0, ending)
    return replace(account, scope="script" if is_script else "step", files_hidden=group.files_hidden)


def note_programs(group: Group) -> StuckInInit | None:
    """Of a command's processes. Returns the ranks that have been inside MPI_Init for a while, if there are any."""
    alive = [one.use for one in group.members if not one.use.exit]
    group.names |= {use.name for use in alive} & _ELSEWHERE
    launched = [(use, *use.launched_as) for use in alive if use.launched_as]
    if not (inside := [(use, rank, size) for use, rank, size in launched if use.in_mpi]):
        return None
    parents = {use.parent for use, _, _ in inside}
    for one in group.members:
        one.is_launcher |= one.use.pid in parents and not one.use.launched_as  # one may spin while its ranks are stuck
    entered = sorted({rank for _, rank, _ in inside})
    others = sorted({rank for _, rank, _ in launched} - set(entered))
    size, seconds = inside[0][2], min(use.read_ns - use.born_ns for use, _, _ in inside) * 1e-9
    # A rank may have come and gone between two readings, but the launcher says how many it started here.
    all_here = inside[0][0].launched_here >= size
    gone = sorted(set(range(size)) - set(entered) - set(others)) if all_here else []
    stuck = StuckInInit(inside[0][0].name, size, entered, others, gone, round(seconds, 1))
    return stuck if seconds >= _MIN_INIT_SECONDS else None


def _account(
    span: Span, uses: list[_Use], group: Group, table: ProcessTable, ranks: int, ending: Ending
) -> NodeAccount:
    held, (threads, threads_a_rank) = held_by(group, table.cores, ranks), group.busy_threads()
    return NodeAccount(
        host=span.host, start=round(span.start + span.clock_offset, 3), seconds=round(max(span.end - span.start, 0), 4),
        ranks=ranks, cpus=held.cpus, cores=held.cores, held_by=held.by, threads=threads, threads_a_rank=threads_a_rank,
        spent=added(Spent, (use.spent for use in uses)), work=added(Work, (use.work for use in uses)),
        files=joined_files(one for use in uses for one in use.files), memory=group.memory(), ending=ending,
        files_hidden=bool(ranks) and any(one.use.files_hidden for one in group.members), unsampled=table.unsampled,
        functions=group.functions.profile(with_stacks=ending.kind != "running") if group.functions else None,
        bound_cpus=len(group.cpus), node_cores=len(table.cores), setting=group.setting,
        others_slowed=len(group.others_slowed),
    )  # fmt: skip


def _busy_seconds(time: CallerTime) -> float:
    return time.outside.seconds + time.mpi_file.seconds


def _most(amounts: Iterable[tuple[float, int | None]]) -> Most:
    amount, rank = max(amounts, key=lambda pair: pair[0])
    return Most(round(amount, 4), rank) if amount else Most()


def _of_others(family: Family) -> _Use:
    others = sorted(family.others, key=lambda one: one.use.pid)
    spent = added(Spent, [family.ended_spent, *(one.spent() for one in others)])
    work = added(Work, [family.ended_work, *(one.work for one in others)])
    files = [*family.ended_files, *(file for one in others for file in one.files)]
    return _Use(family.rank, spent, work, _with_cpu_time(files, spent, work))


def _of_rank(rank: RankTime, family: Family) -> _Use:
    children, work, others, files = _of_others(family), Work(), Stretch(), []
    samples = family.head.samples if family.head else {}
    if head := family.head:
        before, files = family.baseline.work if family.baseline else Work(), head.use.files
        work = head.use.work.since(before)
        others = _other_threads(rank, head, family, work)
    of_others = spending.pooled(own for tid, own in samples.items() if tid != rank.tid)
    spent = spending.of_rank(_caller_time(rank, family), work, others, samples.get(rank.tid, {}), of_others)
    spent, files = (
        added(Spent, [spent, replace(children.spent, stopped=0.0)]),
        joined_files([*_with_cpu_time(files, spent, work), *children.files], same_rank=True),
    )
    return _Use(rank.rank, spent, added(Work, [work, children.work]), files)


def _caller_time(rank: RankTime, family: Family) -> CallerTime:
    """The kernel's counts for the thread fill in what its events lack."""
    seen, unread, off, queued = rank.caller, rank.unread, 0.0, 0.0
    if family.head and rank.tid in (use := family.head.use).threads:
        (run, waited), before = use.threads[rank.tid], family.baseline
        ran, had_waited = before.threads.get(rank.tid, (0.0, 0.0)) if before else (0.0, 0.0)
        since = before.read_ns * 1e-9 if before else rank.began
        stretches = seen.outside + seen.mpi + seen.mpi_file
        off = use.read_ns * 1e-9 - since - (run - ran) - stretches.asleep - stretches.queued
        queued = waited - had_waited - stretches.queued
    return spending.completed(seen, unread, off, queued, rank.missed_seconds)


def _other_threads(rank: RankTime, head: Process, family: Family, work: Work) -> Stretch:
    """They are taken to have gone on as before, from the last reading to the rank's end."""
    use, baseline = head.use, family.baseline
    if rank.tid not in use.threads:
        return Stretch()
    (run, queued), (ran, waited) = use.threads[rank.tid], baseline.threads.get(rank.tid, (0, 0)) if baseline else (0, 0)
    read = use.read_ns * 1e-9
    scale = min(max((rank.until - rank.began) / max(read - rank.began, 0.1), 1.0), 2.0)
    running, queuing = max(work.cpu_seconds - (run - ran), 0.0), max(work.queued_seconds - (queued - waited), 0.0)
    return Stretch(scale * (running + queuing), 0.0, scale * queuing)


def _with_cpu_time(files: list[FileUse], spent: Spent, work: Work) -> list[FileUse]:
    """The CPU time of I/O is shared among the files by their bytes."""
    listed = sum(one.read_bytes + one.written_bytes for one in files)
    each = (spent.formatting + spent.file_kernel + spent.mpi_file) / max(
        work.read_bytes + work.written_bytes, listed, 1
    )
    timed = (replace(one, seconds=one.seconds + each * (one.read_bytes + one.written_bytes)) for one in files)
    return joined_files(timed, same_rank=True)
