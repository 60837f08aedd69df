"""The runs on this node, their ranks, and their profiles."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct

from rankwatch.detect.state.baseline import Baseline
from rankwatch.records.alert import Region
from rankwatch.records.inputs import Suspect
from rankwatch.records.profile import MAX_COUNT, CallTotal, JobEnd, Profile, Spread, Usage, add_calls
from rankwatch.records.wire import MAX_THREADS, TOTAL, Batch

_LATE_RANK_NS = 300_000_000
_THREAD_WEIGHT = 8  # against a quota of totals
_MAX_CALLS = 512  # the shim knows fewer


class ThreadTotals(Struct, gc=False):
    """The cumulative fields of a thread's latest batch."""

    sequence: int
    dropped: int
    calls: tuple[str, ...]
    totals: bytes
    modules: list[str]
    paths: bytes

    def by_call(self) -> Iterator[tuple[str, CallTotal]]:
        for name, (count, nanoseconds, size) in zip(
            self.calls, np.frombuffer(self.totals, TOTAL).tolist(), strict=True
        ):
            yield name, CallTotal(count, nanoseconds * 1e-9, size)


@dataclass(slots=True)
class Rank:
    pid: int
    rank: int
    init_ns: int
    end_ns: int = 0
    heard_ns: int = 0
    finalized: bool = False
    exited: bool = False
    beacon: int = -1
    threads: dict[int, ThreadTotals] = field(default_factory=dict)

    @property
    def left(self) -> bool:
        return self.finalized or self.exited

    def is_superseded_by(self, batch: Batch) -> bool:
        """Whether this batch is of a later program in the same run that has the same pid, by exec or by reuse."""
        before = self.threads.get(batch.message.thread)
        return bool(before and batch.message.sequence <= before.sequence and batch.message.init_ns > self.end_ns)

    def start_over(self) -> None:
        """What the earlier program counted stays in the profile."""
        self.threads = {number + MAX_THREADS: totals for number, totals in self.threads.items()}
        self.finalized = self.exited = False

    def region(self, where: str, thread: int | None, call: int | str, module: int, offset: int) -> Region:
        """`module` is an index into that thread's batches, and so may `call` be."""
        names = self.threads.get(thread or 0)
        calls, modules, paths = (names.calls, names.modules, names.paths.split(b"\0")) if names else ((), [], [])
        return Region(
            where,
            call if isinstance(call, str) else calls[call] if call < len(calls) else "?",
            modules[module] if module < len(modules) else "?",
            offset,
            paths[module].decode(errors="replace") or None if module < len(paths) else None,
            [self.rank],
        )

    def more_totals(self, batch: Batch) -> int:
        """How many more it would hold after `update`."""
        if not (before := self.threads.get(batch.message.thread)):
            return _THREAD_WEIGHT + len(batch.calls) + len(batch.message.modules)
        if batch.message.sequence <= before.sequence:
            return 0
        return len(batch.calls) - len(before.calls) + len(batch.message.modules) - len(before.modules)

    @property
    def totals(self) -> int:
        return sum(_THREAD_WEIGHT + len(thread.calls) + len(thread.modules) for thread in self.threads.values())

    def update(self, batch: Batch, now_ns: int) -> int:
        """Returns how many more events the shim has dropped."""
        message = batch.message
        before = self.threads.get(message.thread)
        if before and message.sequence <= before.sequence:
            return 0
        self.threads[message.thread] = ThreadTotals(
            message.sequence, message.dropped, batch.calls, message.totals, message.modules, message.paths
        )
        self.heard_ns, self.beacon = now_ns, message.beacon
        # Threads flush in any order at MPI_Finalize, while a program that uses sessions may enter MPI again.
        self.finalized = message.finalized or (self.finalized and message.start_ns <= self.end_ns)
        self.end_ns = max(self.end_ns, message.end_ns)
        return max(message.dropped - (before.dropped if before else 0), 0)


@dataclass(slots=True, eq=False)
class Job:
    serial: int
    uid: int
    run: str
    job_id: str
    step: str | None
    account: str | None
    program: str
    size: int
    launcher: int | None
    warm_from_ns: int  # when its baseline becomes usable
    application: str | None  # whose model it has
    baseline: Baseline = field(default_factory=Baseline)
    ranks: dict[int, Rank] = field(default_factory=dict)  # by pid
    cores: set[int] = field(default_factory=set)  # on which its threads have been
    slots: list[int] = field(default_factory=list)  # of its threads
    still: bool = False  # none of its ranks here has got on for too long
    waiting: bool = False  # and all of them wait inside MPI
    events: int = 0
    events_dropped: int = 0
    faults: int = 0
    lost_seconds: float = 0.0

    def owns(self, suspect: Suspect) -> bool:
        return any(pid in self.ranks or pid == self.launcher for pid in (suspect.pid, *suspect.ancestors))

    def is_over(self, now_ns: int) -> bool:
        """One rank of a very short job can be done before another's first batch has come."""
        ranks = self.ranks.values()
        if not all(rank.left for rank in ranks):
            return False
        if len(ranks) >= self.size and all(rank.finalized for rank in ranks):
            return True
        return now_ns - max(rank.heard_ns for rank in ranks) >= _LATE_RANK_NS

    def profile(self) -> Profile:
        ranks = self.ranks.values()
        by_rank = [add_calls(call for thread in rank.threads.values() for call in thread.by_call()) for rank in ranks]
        wall = Spread.of([(rank.end_ns - rank.init_ns) * 1e-9 for rank in ranks])
        calls = add_calls(call for calls in by_rank for call in calls.items())
        if len(calls) > _MAX_CALLS:
            calls = dict(sorted(calls.items(), key=lambda call: -call[1].count)[:_MAX_CALLS])
        return Profile(
            ranks=self.size,
            ranks_read=len(ranks),
            wall_seconds=wall.most,
            calls=calls,
            usage=Usage(wall, Spread.of([sum(call.seconds for call in calls.values()) for calls in by_rank])),
        )

    def end(self, host: str, clock_offset: float) -> JobEnd:
        ranks = self.ranks.values()
        return JobEnd(
            host=host,
            job_id=self.job_id,
            step=self.step,
            account=self.account,
            run=self.run,
            uid=self.uid,
            program=self.program,
            application=self.application,
            start=round(min(rank.init_ns for rank in ranks) * 1e-9 + clock_offset, 3),
            end=round(max(rank.end_ns for rank in ranks) * 1e-9 + clock_offset, 3),
            finalized=all(rank.finalized for rank in ranks),
            faults=self.faults,
            lost_seconds=round(self.lost_seconds, 3),
            events=self.events,
            events_dropped=min(self.events_dropped, MAX_COUNT),
            profile=self.profile(),
        )
