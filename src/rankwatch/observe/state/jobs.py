"""The runs on this node, their ranks, and their profiles."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from rankwatch.observe.state.baseline import Baseline
from rankwatch.records.account import Ending
from rankwatch.records.alert import Region
from rankwatch.records.inputs import Position, Suspect
from rankwatch.records.node_summary import Activity, RankPosition
from rankwatch.records.profile import MAX_COUNT, CallTotal, JobEnd, Profile, Spread, Usage, add_calls
from rankwatch.records.roles import Role
from rankwatch.records.wire import MAX_THREADS, TOTAL, Batch

_LATE_RANK_NS = 300_000_000
_THREAD_WEIGHT = 8  # against a quota of totals
_MAX_CALLS = 512  # the shim knows fewer
_KERNEL_STATES = ("asleep", "blocked in state D")


class ThreadTotals(Struct, gc=False):
    """The cumulative fields of a thread's latest batch."""

    sequence: int
    dropped: int
    calls: tuple[str, ...]
    roles: bytes
    totals: bytes
    modules: list[str]
    paths: bytes
    digest: int  # of the fields that seldom change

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
    spawned_as: int | None = None  # its rank in its own world, if MPI_Comm_spawn started it
    position: Position | None = None  # as last read
    position_is_newer: bool = False  # than its last batch
    own_ending: Ending | None = None  # if it has said that it calls MPI_Abort or exit; its time is monotonic
    packed_held: bytes = b""
    denormals: bool = False
    threads: dict[int, ThreadTotals] = field(default_factory=dict)

    @property
    def left(self) -> bool:
        return self.finalized or self.exited

    @property
    def held(self) -> tuple[int, ...]:
        """As many of `records.trends.HELD` as it could count."""
        return struct.unpack_from(f"<{len(self.packed_held) // 8}q", self.packed_held)

    def is_superseded_by(self, batch: Batch) -> bool:
        """Whether this batch is of a later program in the same run that has the same pid, by exec or by reuse."""
        before = self.threads.get(batch.message.thread)
        return bool(before and batch.message.sequence <= before.sequence and batch.message.init_ns > self.end_ns)

    def start_over(self) -> None:
        """What the earlier program counted stays in the profile."""
        self.threads = {number + MAX_THREADS: totals for number, totals in self.threads.items()}
        self.finalized = self.exited = False
        self.own_ending = None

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

    def position_at(self, now_ns: int, polling_seconds: float = 0.0, starved: bool = False) -> RankPosition:
        """A rank that polled within `polling_seconds` is waiting."""
        if not (at := self.position) or self.finalized:
            left = Activity.FINALIZED if self.finalized else Activity.DIED
            return RankPosition(
                self.rank, self.pid, left if self.left else Activity.UNHEARD, None, at.traffic if at else None
            )
        polling = now_ns - at.polled_ns < polling_seconds * 1e9
        if self.exited or at.stopped or starved:
            activity = Activity.DIED if self.exited else Activity.STOPPED if at.stopped else Activity.STARVED
        elif at.inside and at.role is Role.LEAVE:
            activity = Activity.FINALIZING
        elif at.inside and at.role is not Role.POLL:
            activity = Activity.WAITING
        else:
            activity = Activity.POLLING if polling or at.inside else Activity.AWAY
        where = "in" if at.inside or at.polled_ns > at.moved_ns else "after"
        details = [] if self.spawned_as is None else [f"spawned as rank {self.spawned_as} of a world of its own"]
        if activity is Activity.AWAY and at.kernel_state:
            where = "kernel"
            details += [
                _KERNEL_STATES[at.kernel_state == "D"] + (f" in {at.kernel_function}" if at.kernel_function else "")
            ]
        elif activity is Activity.STOPPED:
            details += ["stopped by a signal, a debugger or the freezer"]
        region = self.region(where, at.thread, at.call, at.module, at.offset)
        region = replace(region, source=at.source, detail=", ".join(details) or None)
        return RankPosition(self.rank, self.pid, activity, region, at.traffic, at.role)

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

    def go_on(self, thread: int | None, sequence: int, totals: bytes, held: bytes, end_ns: int, now_ns: int) -> None:
        """As `update`, for a thread's next batch that has the digest of the one before."""
        before = self.threads[thread or 0]
        before.sequence, before.totals, self.heard_ns, self.position_is_newer = sequence, totals, now_ns, False
        if end_ns >= self.end_ns:
            self.packed_held, self.end_ns = held, end_ns

    def update(self, batch: Batch, now_ns: int, digest: int = 0) -> int:
        """Returns how many more events the shim has dropped."""
        message = batch.message
        before = self.threads.get(message.thread)
        if before and message.sequence <= before.sequence:
            return 0
        self.threads[message.thread] = ThreadTotals(
            message.sequence, message.dropped, batch.calls, batch.roles, message.totals, message.modules, message.paths,
            digest,
        )  # fmt: skip
        self.heard_ns, self.beacon = now_ns, message.beacon
        self.position_is_newer = False
        if message.abort_code is not None:
            self.own_ending = Ending(kind="abort", exit_code=message.abort_code, time=message.end_ns * 1e-9)
        elif message.exit_code is not None:
            self.own_ending = Ending(kind="exit", exit_code=message.exit_code)
        # Threads flush in any order at MPI_Finalize, while a program that uses sessions may enter MPI again.
        self.finalized = message.finalized or (self.finalized and message.start_ns <= self.end_ns)
        # A daemon that is behind notices the exit first, and has then dated the end by that.
        if message.end_ns >= self.end_ns or (self.exited and message.finalized):
            self.packed_held, self.end_ns = message.held, message.end_ns
        self.denormals |= message.denormals
        dropped = before.dropped if before else 0
        return message.dropped - dropped if message.dropped > dropped else 0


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
    counters: tuple[str, ...] = ()  # as its first batch named them
    launch: str = ""  # as `run`, but alike on all nodes
    nodes: str = ""
    worlds: dict[str, int] = field(default_factory=dict)  # the number of each spawned world's first rank
    other_ids: set[str] = field(default_factory=set)  # by which the scheduler knows its ranks here
    baseline: Baseline = field(default_factory=Baseline)
    ranks: dict[int, Rank] = field(default_factory=dict)  # by pid
    cores: set[int] = field(default_factory=set)  # on which its threads have been
    held_cores: int = 0  # by all of its ranks, if the other nodes are like this one; 0 until that has been read
    slots: list[int] = field(default_factory=list)  # of its threads
    events: int = 0
    events_dropped: int = 0
    faults: int = 0
    lost_seconds: float = 0.0

    @property
    def spans_nodes(self) -> bool:
        return len(self.ranks) < self.size

    def owns(self, suspect: Suspect) -> bool:
        if suspect.uid == self.uid and any(one == self.job_id or one in self.other_ids for one in suspect.jobs):
            return True
        return bool(suspect.kin) or any(
            pid in self.ranks or pid == self.launcher for pid in (suspect.pid, *suspect.ancestors)
        )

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

    def end(self, host: str, clock_offset: float, positions: list[Region]) -> JobEnd:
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
            positions=positions,
        )
