"""Tells, when none of a job's ranks on this node gets on, where they stand and whether the job hangs."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from rankwatch.detect.finder import NOTHING, Finder, NodeView
from rankwatch.detect.hangs.tracker import RULE, HangTracker
from rankwatch.observe.state.jobs import Job, Rank
from rankwatch.records.finding import Finding, Requests
from rankwatch.records.inputs import STARVED
from rankwatch.records.node_summary import Activity, RankPosition
from rankwatch.records.traffic import Traffic

_LATE_STAMP_NS = 1_000_000_000  # a batch can show a move that the beacon had shown already
_IN_MPI = (Activity.WAITING, Activity.POLLING, Activity.FINALIZING)


@dataclass(frozen=True, slots=True)
class Standstill:
    """Whether a job's ranks on this node make progress. The judge or Prometheus finds a hang across nodes by it."""

    moved_ns: int = 0  # when one of them last did, as far as their beacons have been read
    since_ns: int = 0  # when progress stopped, not counting suspension; 0 unless that is a while ago
    positions: dict[int, RankPosition] = field(default_factory=dict)  # by rank, if it has stopped
    is_long: bool = False  # for this job
    waiting_ranks: int = 0  # inside MPI, if it is long
    all_wait: bool = False


_MOVING = Standstill()


@dataclass(slots=True)
class _NoProgress:
    """Of one job's ranks on this node."""

    ranks: int = 0
    excused_until_ns: int = 0
    run_ns: dict[int, int] = field(default_factory=dict)  # by slot, at the look before
    traffic: dict[int, Traffic | None] = field(default_factory=dict)  # by pid, likewise
    tracker: HangTracker = field(default_factory=HangTracker)


class Hang(Finder):
    def __init__(self, node: NodeView) -> None:
        super().__init__(node)
        self._jobs: dict[Job, _NoProgress] = {}  # those that have been looked at, and still have threads
        self._standstills: dict[Job, Standstill] = {}

    def standstill_of(self, job: Job) -> Standstill:
        return self._standstills.get(job, _MOVING)

    def forget(self, job: Job) -> None:
        self._standstills.pop(job, None)

    def label(self) -> Iterable[Job]:
        for pid in self.node.positions:
            for thread in self.node.threads.of_process(pid)[:1]:
                self._jobs.setdefault(thread.job, _NoProgress())
        self._jobs = {job: own for job, own in self._jobs.items() if job.slots or self.standstill_of(job).since_ns}
        return [job for job in self._jobs if self.standstill_of(job).since_ns or self.node.positions]

    def findings(self, job: Job) -> list[Finding]:
        own, node, ended = self._jobs[job], self.node, []
        ranks = [rank for rank in job.ranks.values() if not rank.left]
        seen = bool(job.slots and ranks) and all(rank.pid in node.positions for rank in ranks)
        if seen and all(node.positions[rank.pid].stopped for rank in ranks) and len(job.ranks) >= job.size:
            own.excused_until_ns = node.tick_before.now_ns  # a suspended job does not hang
        broken = node.stopping or not job.slots or len(ranks) < own.ranks
        if broken:  # those who waited for a rank that has now gone are not to be blamed for all that time
            own.excused_until_ns = node.tick.now_ns
        own.ranks, moved_ns = len(ranks), self._moved_ns(job, ranks if seen else [])
        before = self.standstill_of(job)
        self._standstills[job] = dataclasses.replace(before, moved_ns=max(before.moved_ns, moved_ns))
        if before.since_ns and (broken or max(moved_ns, own.excused_until_ns) > before.since_ns):
            died = any(rank.exited and not rank.finalized for rank in job.ranks.values())
            ended = own.tracker.end(moved_on=not died and moved_ns > before.since_ns + _LATE_STAMP_NS)
            self._standstills[job] = Standstill(self._standstills[job].moved_ns)
        if seen and not broken:
            self._look(job, own, ranks, max(moved_ns, own.excused_until_ns))
        return ended + own.tracker.going_on(node.tick.now_ns * 1e-9)

    def wants(self) -> Requests:
        threads, moved_before_ns = self.node.threads, self.node.tick.now_ns - int(RULE.look_after_seconds * 1e9)
        serials = threads.table.rows["job"]
        moving = set(serials[self.node.signals.progress.rows["moved_ns"] > moved_before_ns].tolist())
        if not (no_progress := set(serials.tolist()) - moving - {0}):
            return NOTHING
        jobs = {thread.job: None for thread in threads.by_slot.values() if thread.job.serial in no_progress}
        ranks = (rank for job in jobs for rank in job.ranks.values())
        return Requests(beacons=[(rank.pid, rank.beacon) for rank in ranks if rank.beacon >= 0 and not rank.left])

    def _look(self, job: Job, own: _NoProgress, ranks: list[Rank], since_ns: int) -> None:
        now_ns, starved = self.node.tick_before.now_ns, self._starved(job, own)
        moved_ns = self._standstills[job].moved_ns
        if starved and not own.tracker.finding:
            own.excused_until_ns = since_ns = now_ns
        if now_ns - since_ns < 1e9:
            self._standstills[job], own.traffic = Standstill(moved_ns), {}
            return
        read = [rank.position_at(now_ns, RULE.polling_seconds, rank.pid in starved) for rank in job.ranks.values()]
        positions = [_confirmed(position, own.traffic.get(position.pid)) for position in read]
        own.traffic = {position.pid: position.traffic for position in read}
        by_rank = {position.rank: position for position in sorted(positions, key=lambda position: -position.activity)}
        repeated = float(self.node.signals.progress.rows["repeated_seconds"][job.slots].max())
        is_long = (now_ns - since_ns) * 1e-9 >= RULE.patience_seconds(repeated)
        in_mpi = sum(position.activity in _IN_MPI for position in by_rank.values()) if is_long else 0
        self._standstills[job] = Standstill(moved_ns, since_ns, by_rank, is_long, in_mpi, in_mpi >= len(ranks))
        waiting = (
            self.node.positions.get(position.pid) for position in positions if position.activity is Activity.WAITING
        )
        no_stall = not job.spans_nodes and not any(at and at.kernel_state for at in waiting)
        own.tracker.examine(by_rank, job.size, since_ns * 1e-9, now_ns * 1e-9, repeated, no_stall)

    def _starved(self, job: Job, own: _NoProgress) -> set[int]:
        """The pids that have not run at all since the look before. On a busy node, any may miss a single tick."""
        waits, before = self.node.signals.waits.rows, own.run_ns
        own.run_ns = {slot: int(waits[slot]["run_ns"]) for slot in job.slots if waits[slot]["flags"] & STARVED}
        slots = (slot for slot, run_ns in own.run_ns.items() if before.get(slot) == run_ns)
        return {self.node.threads.by_slot[slot].rank.pid for slot in slots}

    def _moved_ns(self, job: Job, seen: list[Rank]) -> int:
        now_ns = self.node.tick_before.now_ns
        by_beacons = (min(self.node.positions[rank.pid].moved_ns, now_ns) for rank in seen)
        by_batches = int(self.node.signals.progress.rows["moved_ns"][job.slots].max(initial=0))
        finalized = (min(rank.end_ns, now_ns) for rank in job.ranks.values() if rank.finalized)  # they have no slots
        return max([by_batches, *by_beacons, *finalized])


def _confirmed(position: RankPosition, before: Traffic | None) -> RankPosition:
    """A beacon that is copied while its rank writes it mixes two moments, so its counts must be read twice alike."""
    if not position.traffic or position.traffic == before or position.activity in (Activity.FINALIZED, Activity.DIED):
        return position
    return replace(position, traffic=replace(position.traffic, counted=False) if before else None)
