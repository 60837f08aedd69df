"""What a node tells the judge of each job: about once a second, and no longer for many ranks than for few."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec
import numpy as np

from rankwatch.detect.finder import NOTHING, NodeView
from rankwatch.detect.finders.hang import Standstill
from rankwatch.observe.state.jobs import Job
from rankwatch.records.alert import Alert
from rankwatch.records.finding import Requests
from rankwatch.records.inputs import Machine, Network, PeerWaits
from rankwatch.records.node_summary import MAX_JOB_SIZE, Activity, Busiest, Links, NodeSummary, RankPosition
from rankwatch.records.profile import JobEnd
from rankwatch.records.wire import CLOCK, MEMORY, UNITS
from rankwatch.wording.ranks import rank_ranges

_EVERY_NS = 1_000_000_000
_REPEAT_NS = 5_000_000_000  # for positions and open alerts, in case a message was lost or the judge is new
_ALONE_NS = 10_000_000_000  # for a job on one node, of which the judge need only know that it runs
_ALIKE_RATIO = 0.93
_MAX_ALIKE, _MAX_PEERS, _MAX_OPEN_IDS = 64, 32, 32
_WAITING_SHARE = 0.1  # that every rank here must wait, before it is worth reading for whom


@dataclass(slots=True)
class _Sent:
    """Of one job."""

    due_ns: int
    repeat_ns: int = 0
    wants_so_far: bool = False
    positions: dict[int, RankPosition] = field(default_factory=dict)
    has_open_alerts: bool = False  # which a judge would close if it heard no more
    has_reported: bool = False
    waits: bool = False
    waited: dict[tuple[int, int], int] = field(default_factory=dict)  # nanoseconds, by pid and peer
    waited_at_ns: int = 0
    peer_waits: dict[int, float] = field(default_factory=dict)


class Summaries:
    def __init__(
        self, node: NodeView, end_of: Callable[[Job], JobEnd], functions_of: Callable[[Job, int], dict[str, float]]
    ) -> None:
        self._node, self._end_of, self._functions_of = node, end_of, functions_of
        self._sent: dict[Job, _Sent] = {}
        self._network: Network | None = None

    def take(self, record: Network | PeerWaits) -> None:
        if isinstance(record, Network):
            self._network = record
            return
        for job, sent in self._sent.items():
            if sent.waits:
                self._note_waits(job, sent, record)

    def wants(self) -> Requests:
        if not (spanning := [(job, sent) for job, sent in self._sent.items() if job.spans_nodes and sent.repeat_ns]):
            return NOTHING
        waiting = (rank for job, sent in spanning if sent.waits for rank in job.ranks.values())
        return Requests(
            network_uids=frozenset(job.uid for job, _ in spanning), peer_waits=frozenset(rank.pid for rank in waiting)
        )

    def ask_so_far(self, part: int) -> None:
        for job, sent in self._sent.items():
            sent.wants_so_far |= job.serial == part

    def is_due(self, job: Job) -> bool:
        now_ns = self._node.tick.now_ns
        sent = self._sent.get(job) or self._sent.setdefault(job, _Sent(now_ns + _EVERY_NS // 2))
        pause_ns = 0 if job.spans_nodes or sent.has_open_alerts or not sent.has_reported else _ALONE_NS - _EVERY_NS
        return sent.wants_so_far or now_ns >= sent.due_ns + pause_ns

    def of(
        self, job: Job, standstill: Standstill, alerts: list[Alert], open_alerts: list[Alert], end: JobEnd | None
    ) -> list[NodeSummary]:
        now_ns, sent = self._node.tick.now_ns, self._sent.pop(job) if end else self._sent[job]
        if job.size > MAX_JOB_SIZE:
            return []
        repeating, sent.due_ns = now_ns >= sent.repeat_ns, now_ns + _EVERY_NS - 50_000_000
        sent.has_open_alerts, sent.has_reported = bool(open_alerts), True
        asked, sent.wants_so_far = sent.wants_so_far and not end, False
        if repeating and (job.spans_nodes or open_alerts):
            sent.repeat_ns = now_ns + _REPEAT_NS
            alerts = alerts + [alert for alert in open_alerts[:_MAX_OPEN_IDS] if alert not in alerts]
        positions = standstill.positions if job.spans_nodes else {}
        if end and job.spans_nodes:
            positions = {rank.rank: rank.position_at(now_ns) for rank in job.ranks.values() if rank.exited} | {
                rank.rank: RankPosition(rank.rank, rank.pid, Activity.FINALIZED)
                for rank in job.ranks.values()
                if rank.finalized
            }
        new_positions, sent.positions = positions and (repeating or positions != sent.positions), positions
        progress = self._node.signals.progress.rows[job.slots]
        busiest, mean_share = self._busiest(job) if job.spans_nodes else (None, 0.0)
        sent.waits = bool(busiest and busiest.share <= 1 - _WAITING_SHARE)
        machine = self._network.machine if self._network else Machine()
        summary = NodeSummary(
            part=job.serial,
            launch=job.launch,
            uid=job.uid,
            job_id=job.job_id,
            step=job.step,
            account=job.account,
            run=job.run,
            program=job.program,
            size=job.size,
            ranks=rank_ranges({rank.rank for rank in job.ranks.values() if rank.rank < job.size} or {0}),
            nodes=job.nodes,
            held_cores=job.held_cores,
            cpu_model=machine.cpu_model,
            busy_cpus=machine.busy_cpus,
            busiest=busiest,
            mean_share=mean_share,
            step_seconds=round(float(progress["step_seconds"].max(initial=0)), 3),
            repeated_seconds=round(float(progress["repeated_seconds"].max(initial=0)), 3),
            peer_waits=sent.peer_waits if sent.waits else {},
            links=self._links(job) if job.spans_nodes else None,
            moved_ns=max(standstill.moved_ns, int(progress["moved_ns"].max(initial=0))),
            no_progress_since_ns=standstill.since_ns or None,
            positions=list(positions.values()) if new_positions else None,
            open_ids=[alert.id for alert in open_alerts],
            alerts=alerts,
            end=end,
            so_far=msgspec.msgpack.encode(self._end_of(job)) if asked else b"",
        )
        return [summary]

    def _busiest(self, job: Job) -> tuple[Busiest | None, float]:
        """Of a rank's threads that call MPI, the busiest stands for it."""
        signals, threads = self._node.signals, self._node.threads.by_slot
        progress = signals.progress.rows
        watched = [slot for slot in job.slots if progress[slot]["watched"] > 0]
        if not watched:
            return None, 0.0
        shares = np.clip(progress["computed"][watched] / progress["watched"][watched], 0, 1).round(3).tolist()
        by_rank = {threads[slot].rank.rank: (share, slot) for share, slot in sorted(zip(shares, watched, strict=True))}
        share, slot = max(by_rank.values())
        thread, speed = threads[slot], signals.speeds.rows[slot]
        clock, units, memory = np.exp(speed["value"][[CLOCK, UNITS, MEMORY]]).tolist()
        busiest = Busiest(
            thread.rank.rank,
            thread.rank.pid,
            share,
            sorted(rank for rank, (own, _) in by_rank.items() if own >= _ALIKE_RATIO * share)[:_MAX_ALIKE],
            bool(progress[slot]["preempted"] > 0.05 * progress[slot]["watched"]),
            (round(clock, 1), round(units, 3), round(memory / clock, 3)) if speed["seen"][CLOCK] else None,
            signals.slowest_region(thread),
            self._functions_of(job, thread.rank.rank),
        )
        return busiest, round(sum(share for share, _ in by_rank.values()) / len(by_rank), 3)

    def _links(self, job: Job) -> Links | None:
        network = self._network
        return network.by_uid.get(job.uid) if network and self._node.tick.now_ns - network.now_ns < 3e9 else None

    def _note_waits(self, job: Job, sent: _Sent, record: PeerWaits) -> None:
        """Peers are pooled in blocks of this node's size, which as a rule are the other nodes."""
        here = {rank.rank for rank in job.ranks.values()}
        waited = {(pid, peer): ns for pid, peer, ns in _rows(record, job.ranks) if peer not in here and peer < job.size}
        span_ns, blocks = record.now_ns - sent.waited_at_ns, {}
        shares = ((min((ns - sent.waited.get(key, 0)) / span_ns, 1.0), key[1]) for key, ns in waited.items())
        if sent.waited and span_ns > 0:
            blocks = {peer // len(here): (share, peer) for share, peer in sorted(shares) if share >= 0}
        sent.peer_waits = {peer: round(share, 2) for share, peer in sorted(blocks.values())[-_MAX_PEERS:]}
        sent.waited, sent.waited_at_ns = waited, record.now_ns


def _rows(record: PeerWaits, pids: Iterable[int]) -> Iterable[tuple[int, int, int]]:
    return ((pid, peer, ns) for pid in pids for peer, ns in record.by_pid.get(pid, {}).items())
