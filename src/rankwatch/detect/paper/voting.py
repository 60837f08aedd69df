"""The paper's window vote and τ-clustering, unchanged: one location a window, and any change of label ends a fault."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from rankwatch.detect.alerting.alerts import alert_id, alert_of
from rankwatch.detect.model import EventLabeller
from rankwatch.detect.paper.observations import FAULT_TYPES, FIRST_OTHER, FIRST_THIS, OFF_CPU, SECONDS, observe
from rankwatch.detect.state.jobs import Job, Rank
from rankwatch.records.alert import Alert
from rankwatch.records.kinds import Cause, Severity
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.wire import Batch

_WAIT_FOR_A_RANK_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class WindowLabel:
    window: int
    type: str
    rank: Rank
    agreement: float  # the share of the window's labels that had this type
    lost_seconds: float


@dataclass(slots=True)
class _Ballot:
    types: Counter[str] = field(default_factory=Counter)
    pids: Counter[int] = field(default_factory=Counter)
    lost_seconds: dict[int, float] = field(default_factory=dict)


@dataclass(slots=True)
class _Cluster:
    first: WindowLabel
    last_window: int
    clock_offset: float
    windows: int = 0
    agreement: float = 0.0
    lost_seconds: float = 0.0

    @property
    def is_fault(self) -> bool:
        """It has a starting and an ending window."""
        return self.windows > 1


class PaperAlerts:
    def __init__(
        self,
        job: Job,
        settings: DetectionSettings,
        labeller: EventLabeller,
        on_window: Callable[[WindowLabel], None] | None = None,
    ) -> None:
        self._job = job
        self._settings = settings
        self._labeller = labeller
        self._on_window = on_window
        self._ballots: dict[int, _Ballot] = {}
        self._cpus: dict[int, int] = {}
        self._counters: list[str] | None = None
        self._next_window = self._last_window = 0
        self._cluster: _Cluster | None = None

    def take(self, rank: Rank, batch: Batch) -> None:
        if self._counters is None:
            self._counters = batch.message.counters
        if batch.message.counters != self._counters:  # the job has taken PAPI for itself
            return
        self._cpus[rank.pid] = batch.message.cpu
        seen, window_seconds = observe(batch), self._settings.window_seconds
        labels = self._labeller.label(seen)
        here = (labels >= FIRST_THIS) & (labels < FIRST_OTHER)
        ends, values = seen.ends[here], seen.values[here]
        spans = np.column_stack([(ends - values[:, SECONDS]) // window_seconds, ends // window_seconds, labels[here]])
        groups, group_of, sizes = np.unique(spans.astype(np.int64), axis=0, return_inverse=True, return_counts=True)
        losses = np.bincount(group_of.ravel(), values[:, OFF_CPU], len(groups))
        for (first, last, label), size, lost in zip(groups.tolist(), sizes.tolist(), losses.tolist(), strict=True):
            for window in range(max(first, self._next_window), min(last, self._last_window) + 1):
                ballot = self._ballots.setdefault(window, _Ballot())
                ballot.types[FAULT_TYPES[label - FIRST_THIS]] += size
                ballot.pids[rank.pid] += size
                ballot.lost_seconds[rank.pid] = ballot.lost_seconds.get(rank.pid, 0) + lost / (last - first + 1)

    def advance(self, now: float, clock_offset: float, final: bool) -> Iterator[Alert]:
        window_seconds = self._settings.window_seconds
        slowest = min((rank.end_ns * 1e-9 for rank in self._job.ranks.values() if not rank.left), default=now)
        self._next_window = int(min(max(slowest, now - _WAIT_FOR_A_RANK_SECONDS), now) / window_seconds)
        self._last_window = int((now + _WAIT_FOR_A_RANK_SECONDS) / window_seconds)
        for window in sorted(window for window in self._ballots if final or window < self._next_window):
            yield from self._extend(self._vote(window), clock_offset)
        if final or self._too_late(self._next_window):
            yield from self._close()

    def open_alerts(self) -> list[Alert]:
        return [self._alert(self._cluster, "open")] if self._cluster and self._cluster.is_fault else []

    def _vote(self, window: int) -> WindowLabel:
        ballot = self._ballots.pop(window)
        ((kind, votes),), ((pid, _),) = ballot.types.most_common(1), ballot.pids.most_common(1)
        label = WindowLabel(window, kind, self._job.ranks[pid], votes / ballot.types.total(), ballot.lost_seconds[pid])
        if self._on_window:
            self._on_window(label)
        return label

    def _too_late(self, window: int) -> bool:
        gap = (window - self._cluster.last_window) * self._settings.window_seconds if self._cluster else 0
        return gap >= self._settings.max_gap_seconds - 1e-9

    def _extend(self, label: WindowLabel, clock_offset: float) -> Iterator[Alert]:
        first = self._cluster.first if self._cluster else label
        if first.type != label.type or first.rank is not label.rank or self._too_late(label.window):
            yield from self._close()
        cluster = self._cluster = self._cluster or _Cluster(label, label.window, clock_offset)
        was_fault, cluster.last_window = cluster.is_fault, label.window
        cluster.windows += 1
        cluster.agreement += label.agreement
        cluster.lost_seconds += label.lost_seconds
        if not was_fault:
            yield from self.open_alerts()

    def _close(self) -> Iterator[Alert]:
        cluster, self._cluster = self._cluster, None
        if cluster and cluster.is_fault:
            self._job.faults += 1
            self._job.lost_seconds += cluster.lost_seconds
            yield self._alert(cluster, "closed")

    def _alert(self, cluster: _Cluster, state: str) -> Alert:
        first, rank = cluster.first, cluster.first.rank
        start, end = (
            round(window * self._settings.window_seconds + cluster.clock_offset, 3)
            for window in (first.window, cluster.last_window + 1)
        )
        return alert_of(self._job, self._settings.host)(
            id=alert_id(self._settings.host, self._job, rank.pid, first.window),
            state=state,
            type=first.type,
            cause=Cause.UNKNOWN,
            severity=Severity.INFO,
            confidence=round(cluster.agreement / cluster.windows, 2),
            rank=rank.rank,
            ranks=[rank.rank],
            pid=rank.pid,
            cpu=self._cpus[rank.pid] if self._cpus[rank.pid] >= 0 else None,
            start=start,
            end=end if state == "closed" else None,
            lost_seconds=round(cluster.lost_seconds, 3),
            abnormality=0.0,
            culprit=None,
        )
