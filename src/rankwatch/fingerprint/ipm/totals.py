"""Tasks added up to a job, in memory that does not grow with the log."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from rankwatch.fingerprint.ipm import markup, values
from rankwatch.fingerprint.ipm.limits import MAX_CALL_NAMES, MAX_RANKS
from rankwatch.fingerprint.ipm.log import ContentError, Log
from rankwatch.fingerprint.ipm.tasks import Task, TaskCopy
from rankwatch.fingerprint.ipm.values import TOO_LARGE, measurement
from rankwatch.records.profile import MAX_COUNT, CallTotal, Profile, Spread, Usage

_BATCH_TASKS = 1024
_BATCH_BYTES = 4 << 20
_ROW_BYTES = 200


def add_tasks(tasks: Iterable[Task | TaskCopy]) -> Log:
    job = None
    for task in tasks:
        if isinstance(task, Task):
            job = job or _Job(task)
            job.add(task)
        elif job:
            job.add_copy(task)
    if job is None:
        raise ContentError("is an IPM log without one whole task; the job may have died while writing it")
    return job.finish()


class _Job:
    def __init__(self, first: Task) -> None:
        if first.ranks > MAX_RANKS:
            raise ContentError(f"declares more than the limit of {MAX_RANKS:,} ranks")
        self._first = self._lowest = first
        self._seen = bytearray(first.ranks)
        self._sums = _Sums()
        self._batch: list[Task] = []
        self._batch_bytes = 0
        # A log with copies has few tasks of its own, so the first batch holds all that they can refer to.
        self._originals: dict[int, Task] = {}
        self._copies: Counter[int] = Counter()

    def add(self, task: Task) -> None:
        first = self._first
        if task.ranks != first.ranks or (task.rank == first.rank and task.start != first.start):
            raise ContentError("holds the tasks of more than one job; give each log a file of its own")
        if self._seen[task.rank]:
            return
        self._seen[task.rank] = True
        if task.rank < self._lowest.rank:
            self._lowest = task
        self._batch.append(task)
        self._batch_bytes += len(task.head) + _ROW_BYTES * len(task.calls)
        if len(self._batch) >= _BATCH_TASKS or self._batch_bytes >= _BATCH_BYTES:
            self._flush()

    def add_copy(self, copy: TaskCopy) -> None:
        known = copy.original in self._copies or len(self._copies) < _BATCH_TASKS
        if known and copy.rank < len(self._seen) and not self._seen[copy.rank]:
            self._seen[copy.rank] = True
            self._copies[copy.original] += 1

    def finish(self) -> Log:
        self._flush()
        sums = self._sums
        head, cmdline, command = self._lowest.head.partition(b"<cmdline")
        for rank, times in self._copies.items():
            if rank in self._originals:
                sums.add([self._originals[rank]], times)
        profile = Profile(self._first.ranks, sums.ranks, sums.wall_seconds, sums.calls(), sums.usage(self._first))
        owner = markup.OWNER.match(head)
        return Log(
            profile,
            program=_program(cmdline + command),
            user=_name(owner, 1),
            account=_name(owner, 2) or _name(owner, 3),
            job_id=_name(markup.JOB_ID.search(head), 1),
            host=_name(markup.HOST.search(head), 1),
            start=values.unix_time(sums.start),
            end=values.unix_time(sums.end),
            whole=profile.ranks_read == profile.ranks,
        )

    def _flush(self) -> None:
        if self._batch:
            self._sums.add(self._batch)
            self._originals = self._originals or {task.rank: task for task in self._batch}
            self._batch, self._batch_bytes = [], 0


class _Sums:
    """It takes many tasks at a time, so that built-in functions can work on whole columns."""

    def __init__(self) -> None:
        self.ranks = 0
        self.wall_seconds = 0.0
        self.start, self.end = math.inf, 0.0
        self._calls: dict[bytes, list[float]] = {}
        self._spreads = [Spread(0.0, math.inf, 0.0)] * 6  # the total turns NaN once a rank lacks the value

    def add(self, tasks: Sequence[Task], times: int = 1) -> None:
        self.ranks += times * len(tasks)
        self._add_calls(tasks, times)
        starts, ends = _column([task.start for task in tasks]), _column([task.end for task in tasks])
        self.start = min([self.start, *filter(values.unix_time, starts)])
        self.end = max([self.end, *filter(values.unix_time, ends)])
        walls, mpi, user, system, gflops, gbytes = map(_column, zip(*(task.perf for task in tasks), strict=True))
        walls = [wall if wall >= 0 else measurement(ends[i] - starts[i]) for i, wall in enumerate(walls)]
        self.wall_seconds = max(self.wall_seconds, *walls)  # max() passes over a NaN that is not first
        if _is_0_9x(tasks[0]):
            gflops = list(map(_gflops_of_0_9x, tasks, gflops, walls))
        self._spreads = [
            Spread(so_far.total + times * sum(column), min(so_far.least, *column), max(so_far.most, *column))
            for so_far, column in zip(self._spreads, (walls, mpi, user, system, gflops, gbytes), strict=True)
        ]

    def _add_calls(self, tasks: Sequence[Task], times: int) -> None:
        calls = self._calls
        for task in tasks:
            for name, count, size, seconds in task.calls:
                if 0 < count <= MAX_COUNT:
                    sums = calls.get(name) or calls.setdefault(name, [0, 0.0, 0.0])
                    sums[0] += times * count
                    sums[1] += times * seconds if 0 < seconds < TOO_LARGE else 0.0
                    sums[2] += times * size if size >= 0 else math.nan
        if len(calls) > MAX_CALL_NAMES or any(len(name) > 1024 for name in calls):
            raise ContentError(f"names more than the limit of {MAX_CALL_NAMES:,} calls, or one of over 1,024 bytes")

    def calls(self) -> dict[str, CallTotal]:
        return {
            name: CallTotal(min(int(count), MAX_COUNT), seconds, round(size) if size < MAX_COUNT else None)
            for raw, (count, seconds, size) in sorted(self._calls.items())
            if values.MPI_CALL.fullmatch(name := values.decode(raw))
        }

    def usage(self, first: Task) -> Usage:
        wall, mpi, user, system, gflops, gbytes = (None if math.isnan(s.total) else s for s in self._spreads)

        def if_measured(spread: Spread | None, scale: int = 1) -> Spread | None:
            # In 2.x, rank 0 often writes its own value into every task.
            if (
                not spread
                or not spread.total
                or (spread.least == spread.most and first.ranks > 1 and not _is_0_9x(first))
            ):
                return None
            return Spread(scale * spread.total, scale * spread.least, scale * spread.most)

        return Usage(wall, mpi, user, system, if_measured(gflops), if_measured(gbytes, values.GIB))


def _column(texts: Sequence[bytes | None]) -> list[float]:
    with suppress(ValueError):
        numbers = list(map(float, filter(None, texts)))
        if len(numbers) == len(texts) and min(numbers) >= 0 and sum(numbers) < TOO_LARGE:
            return numbers
    return [measurement(text) for text in texts]


def _is_0_9x(task: Task) -> bool:
    return task.version.startswith(b"0.")


def _gflops_of_0_9x(task: Task, gflop: float, wall_seconds: float) -> float:
    """Its `gflop` is a count, and 0.983 can take it from the wrong counter."""
    count = gflop if task.operations is None else task.operations / 1e9
    return measurement(count / wall_seconds) if wall_seconds else math.nan


def _name(match: re.Match[bytes] | None, group: int) -> str:
    return values.name(values.decode(match[group] or b"")) if match else ""


def _program(cmdline: bytes) -> str:
    command = markup.COMMAND.match(cmdline)
    if command is None:
        return ""
    path, first_word = (values.decode(command[group] or b"") for group in ("path", "first_word"))
    return values.program_at(path) or values.program_at(first_word)
