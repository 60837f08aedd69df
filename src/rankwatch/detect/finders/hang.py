"""Tells, when none of a job's ranks gets on, whether it hangs and on whom."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rankwatch.detect.clustering import ENDED, INTERVAL, add_label, clear, close
from rankwatch.detect.finder import NOTHING, Finder, NodeView
from rankwatch.detect.state.jobs import Job, Rank
from rankwatch.records.finding import Finding, Requests, Victim
from rankwatch.records.inputs import STARVED, Position
from rankwatch.records.kinds import Kind


@dataclass(frozen=True, slots=True)
class HangRule:
    look_after_seconds: float = 2.0  # without a move; reading the beacons of every job all the time would cost too much
    min_seconds: float = 5.0  # longer than a step of most codes
    min_steps: float = 5.0  # times the job's longest recent step, for the codes whose steps are longer
    polling_seconds: float = 2.5  # a rank that polled so lately is waiting; positions are read once a second


@dataclass(slots=True)
class _Stillness:
    """Of one job's ranks on this node."""

    since_ns: int = 0
    ranks: int = 0
    excused_until_ns: int = 0
    hang: Finding | None = None
    interval: Any = field(default_factory=lambda: np.zeros(1, INTERVAL)[0])


class Hang(Finder):
    """It also keeps each job's `still` and `waiting`, by which Prometheus finds a hang across nodes."""

    rule = HangRule()

    def __init__(self, node: NodeView) -> None:
        super().__init__(node)
        self._jobs: dict[Job, _Stillness] = {}  # those that have been looked at, and still have threads

    def label(self) -> Iterable[Job]:
        for pid in self.node.positions:
            for thread in self.node.threads.of_process(pid)[:1]:
                self._jobs.setdefault(thread.job, _Stillness())
        self._jobs = {job: own for job, own in self._jobs.items() if job.slots or job.still}
        return [job for job in self._jobs if job.still or self.node.positions]

    def findings(self, job: Job) -> Iterator[Finding]:
        own, node = self._jobs[job], self.node
        ranks = [rank for rank in job.ranks.values() if not rank.left]
        if job.slots and ranks and all(rank.pid in node.positions for rank in ranks):
            self._look(job, own, [(rank, node.positions[rank.pid]) for rank in ranks])
        if node.stopping or len(ranks) != own.ranks or not job.slots or self._moved_ns(job) > own.since_ns:
            job.still = job.waiting = False
        if not (hang := own.hang):
            return
        if job.still:
            add_label(own.interval, hang.end, node.tick.now_ns * 1e-9, 0.0)
            own.interval["confirmed"], end = True, float(own.interval["end"])
            own.hang = replace(hang, end=end, lost_seconds=(end - hang.start) * len(hang.victims))
            yield own.hang
            return
        close(own.interval)
        if own.interval["state"] == ENDED:
            yield replace(hang, ended=True)
        clear(own.interval)
        own.hang = None

    def wants(self) -> Requests:
        threads, moved_before_ns = self.node.threads, self.node.tick.now_ns - int(self.rule.look_after_seconds * 1e9)
        serials = threads.table.rows["job"]
        moving = set(serials[self.node.signals.progress.rows["moved_ns"] > moved_before_ns].tolist())
        if not (still := set(serials.tolist()) - moving - {0}):
            return NOTHING
        jobs = {thread.job: None for thread in threads.by_slot.values() if thread.job.serial in still}
        ranks = (rank for job in jobs for rank in job.ranks.values())
        return Requests(beacons=[(rank.pid, rank.beacon) for rank in ranks if rank.beacon >= 0])

    def _look(self, job: Job, own: _Stillness, seen: list[tuple[Rank, Position]]) -> None:
        signals, now_ns = self.node.signals, self.node.tick_before.now_ns
        job.still = job.waiting = False
        # A suspended job does not hang, and a rank that is kept from its core has another alert.
        starved = (signals.waits.rows["flags"][job.slots] & STARVED).any()
        if all(position.stopped for _, position in seen) or (starved and not own.hang):
            own.excused_until_ns = now_ns
            return
        moved_ns = max(self._moved_ns(job), own.excused_until_ns, *(min(at.moved_ns, now_ns) for _, at in seen))
        step_seconds = signals.progress.rows["step_seconds"][job.slots].max()
        if (now_ns - moved_ns) * 1e-9 < max(self.rule.min_seconds, self.rule.min_steps * step_seconds):
            return
        stuck = [(rank, position) for rank, position in seen if not self._is_waiting(position, now_ns)]
        job.still, job.waiting, own.since_ns, own.ranks = True, not stuck, moved_ns, len(seen)
        if own.hang:
            return
        if stuck and 2 * len(stuck) <= len(seen):  # else the few wait for the many, as a master does for its workers
            own.hang = _hang(Kind.STUCK, stuck, moved_ns)
        elif not stuck and len(job.ranks) >= job.size:
            own.hang = _hang(Kind.DEADLOCK, seen, moved_ns)

    def _moved_ns(self, job: Job) -> int:
        return int(self.node.signals.progress.rows["moved_ns"][job.slots].max())

    def _is_waiting(self, at: Position, now_ns: int) -> bool:
        return not at.stopped and (at.inside or now_ns - at.polled_ns < self.rule.polling_seconds * 1e9)


def _hang(kind: Kind, seen: list[tuple[Rank, Position]], start_ns: int) -> Finding:
    return Finding(
        kind=kind,
        key=(kind.value, start_ns),
        victims=tuple(Victim(rank.rank, rank.pid, rank.pid) for rank, _ in seen),
        start=start_ns * 1e-9,
        end=start_ns * 1e-9,
        lost_seconds=0.0,
        regions=tuple(
            rank.region(
                "in" if at.inside or at.polled_ns > at.moved_ns else "after", at.thread, at.call, at.module, at.offset
            )
            for rank, at in seen
        ),
    )
