"""A whole job's cores, file I/O and memory, from the accounts of its nodes."""

from collections.abc import Sequence

from rankwatch.accounting import spending
from rankwatch.accounting.memory import steady_growth
from rankwatch.accounting.processes import joined_files
from rankwatch.accounting.split import Split
from rankwatch.records.account import NodeAccount, NodeMemory, Spent, added
from rankwatch.records.job_summary import Cores, FileIo, Growth, IoPattern, Memory, NodePeak
from rankwatch.records.processes import STANDARD_OUTPUT, Work
from rankwatch.wording.ranks import rank_ranges

SMALL_CALL_BYTES = 2048  # C's and Fortran's libraries buffer 4 KiB or more, unless they are flushed

_OPENING_SHARE = 0.35  # of the samples in files
_MAIN_SHARE = 0.5
_MAX_RANGES = 64
_LAUNCHER_BYTES = 128 << 20  # with no more, the rest of a job would only hide the memory of small ranks


def cores_of(result: Split, main: Sequence[NodeAccount]) -> Cores:
    """`main` are the accounts of its largest launch, or of its command."""
    first, measured = main[0], all(one.threads for one in main)
    cpus = ",".join(str(a) if a == b else f"{a}-{b}" for a, b in rank_ranges(first.cpus))
    return Cores(
        held=result.cores, used=round(min(result.spent.on_core / result.seconds, result.cores), 3),
        held_by=first.held_by, cpus=cpus or None, threads=sum(one.threads for one in main) if measured else None,
        threads_a_rank=max(one.threads_a_rank for one in main) if measured and first.ranks else None,
        unused_core_seconds=round(result.unused, 3),
        spinning_core_seconds=round(min(result.spent.spinning, result.parts["idle"]), 3),
    )  # fmt: skip


def io_of(result: Split, accounts: Sequence[NodeAccount]) -> FileIo:
    spent, work = result.spent, added(Work, (one.work for one in accounts))
    known = any(one.threads for one in accounts) and not any(one.files_hidden for one in accounts)
    most = max(one.most_io.amount for one in accounts)
    ranges = (pair for one in accounts if one.most_io.amount >= 0.1 * most for pair in one.io_ranks)
    # A count that leaves out most of the bytes would mislead.
    calls = (
        round(work.calls) if known and work.call_bytes >= _MAIN_SHARE * (work.read_bytes + work.written_bytes) else None
    )
    ranks = {rank for first, last in ranges for rank in range(first, min(last, first + 8192) + 1)}
    files = joined_files(file for one in accounts for file in one.files)
    piped = sum(one.seconds for one in files if one.path == STANDARD_OUTPUT)
    opening = spending.opening_share(spending.pooled(one.functions.seconds for one in accounts if one.functions))
    return FileIo(
        core_seconds=round(result.parts["io"], 3),
        formatting_seconds=spent.formatting,
        kernel_seconds=spent.file_kernel,
        mpi_io_seconds=round(spent.mpi_file + spent.mpi_file_blocked, 4),
        transfer_seconds=work.transfer_seconds,
        sync_seconds=work.sync_seconds,
        metadata_seconds=work.metadata_seconds,
        read_bytes=round(work.read_bytes) if known else None,
        written_bytes=round(work.written_bytes) if known else None,
        calls=calls,
        mean_call_bytes=round(work.call_bytes / work.calls) if calls else None,
        ranks=rank_ranges(ranks)[:_MAX_RANGES],
        files=files,
        pattern=_pattern(spent, work, bool(calls), piped, opening) if known and spent.io else "unknown",
        others_slowed=max(one.others_slowed for one in accounts),
        paging_seconds=work.disk_seconds,
    )


def _pattern(spent: Spent, work: Work, counted: bool, piped_seconds: float, opening: float) -> IoPattern:
    """What makes the I/O costly. The storage is blamed only if calls of a fair size on its files took too long."""
    size, main = work.read_bytes + work.written_bytes, _MAIN_SHARE * spent.io
    stored_seconds, tiny = work.transfer_seconds - piped_seconds, work.call_bytes < SMALL_CALL_BYTES * work.calls
    slow = stored_seconds >= main and stored_seconds > healthy_transfer_seconds(work)
    if slow and counted and not tiny:
        return "slow_storage"
    if work.sync_seconds >= main * _MAIN_SHARE and work.sync_seconds >= max(work.metadata_seconds, spent.formatting):
        return "syncs"
    # The kernel does not count calls such as open and stat. They are what reads and writes cannot explain.
    unexplained = spent.file_kernel - spending.most_kernel_seconds_of_transfers(work)
    reopens = opening >= _OPENING_SHARE and spent.formatting + spent.file_kernel >= main
    if reopens or work.metadata_seconds + max(unexplained, 0.0) >= main:
        return "metadata"
    many = work.calls >= 1000 or (work.calls >= 100 and stored_seconds >= main)
    if counted and many and tiny and spent.formatting < 1.5 * main:
        return "small_calls"
    # Without a count of its calls, slow storage cannot be told from tiny calls.
    return "formatting" if spent.formatting >= main else "volume" if size and (counted or not slow) else "unknown"


def memory_of(accounts: Sequence[NodeAccount]) -> Memory | None:
    if not (known := [(one, one.memory) for one in accounts if one.memory]):
        return None
    if any(one.ranks for one, _ in known):
        known = [(one, own) for one, own in known if one.ranks or own.peak_bytes > _LAUNCHER_BYTES]
    of_ranks = [memory for one, memory in known if one.ranks] or [memory for _, memory in known]
    greatest = max((memory.greatest for memory in of_ranks), key=lambda most: most.amount)
    known.sort(key=lambda pair: -pair[1].peak_bytes / max(pair[1].limit_bytes, 1))
    peaks = {one.host: NodePeak(one.host, own.peak_bytes, own.limit_bytes, own.limited) for one, own in reversed(known)}
    growths = [growth for one, memory in known if (growth := growth_of(one.host, memory))]
    return Memory(
        peak_bytes=int(greatest.amount), peak_rank=greatest.rank,
        nodes=sorted(peaks.values(), key=lambda peak: -peak.peak_bytes / max(peak.limit_bytes, 1)),
        step_seconds=known[0][1].step_seconds, course=known[0][1].course,
        growth=min(growths, key=lambda growth: growth.seconds_to_limit, default=None),
    )  # fmt: skip


def growth_of(host: str, memory: NodeMemory) -> Growth | None:
    if not (rate := steady_growth(memory)):
        return None
    return Growth(
        host=host, rank=memory.growing.rank if memory.growing.amount > 1.3 * _MAIN_SHARE * rate else None,
        bytes_a_second=round(rate), seconds_to_limit=round(max(memory.limit_bytes - memory.course[-1], 0) / rate, 1),
    )  # fmt: skip


def healthy_transfer_seconds(work: Work) -> float:
    """Healthy storage blocks these reads and writes for less, on a network too."""
    return work.calls * 1e-3 + (work.read_bytes + work.written_bytes) / 50e6
