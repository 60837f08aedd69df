"""From labelled events to alerts: one core a window, τ-clustering of the faulty windows, then a vote on the type."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rankwatch.detect import clustering
from rankwatch.detect.alerting.alerts import alert_id, alert_of
from rankwatch.detect.diagnose.culprit import IndexedScan
from rankwatch.detect.paper.displacers import SCAN_DELAY_SECONDS, Displacers
from rankwatch.detect.paper.observations import FAULT_TYPES, FIRST_OTHER, FIRST_THIS, OFF_CPU, SECONDS, observe
from rankwatch.observe.state.jobs import Job, Rank
from rankwatch.records.alert import Alert, Cause, Severity
from rankwatch.records.model import EventLabeller
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.wire import Batch

_WAIT_FOR_A_RANK_SECONDS = 2.0
_MIN_WINDOWS = 2  # the paper's fault has a starting and an ending window


@dataclass(frozen=True, slots=True)
class WindowLabel:
    window: int
    type: str
    ranks: tuple[int, ...]


@dataclass(slots=True)
class _Votes:
    """One core's events that were labelled as faulty, in a window or in a whole interval."""

    types: Counter[str] = field(default_factory=Counter)
    pids: dict[int, int] = field(default_factory=dict)  # by rank
    lost_seconds: float = 0.0

    @property
    def commonest_type(self) -> str:
        return self.types.most_common(1)[0][0]


@dataclass(slots=True)
class _Cluster:
    cpu: int
    first_window: int
    clock_offset: float
    votes: _Votes = field(default_factory=_Votes)
    interval: Any = field(default_factory=lambda: np.zeros(1, clustering.INTERVAL)[0])


class PaperAlerts:
    def __init__(
        self,
        job: Job,
        settings: DetectionSettings,
        labeller: EventLabeller,
        recent_scans: Sequence[IndexedScan],
    ) -> None:
        self._job = job
        self._settings = settings
        self._labeller = labeller
        self._recent_scans = recent_scans
        self.labels: list[WindowLabel] = []  # of the windows that the latest `advance` closed
        self._batches: deque[tuple[float, Rank, Batch]] = deque()  # with when each may be labelled
        self._windows: dict[int, dict[int, _Votes]] = {}  # by window, and then by CPU
        self._clusters: dict[int, _Cluster] = {}  # by CPU
        self._labelled_until: dict[int, float] = {}  # by pid
        self._tids: dict[tuple[int, int], int] = {}  # by pid and thread number
        self._counters: list[str] | None = None
        self._next_window = 0
        self._now = 0.0

    def take(self, rank: Rank, batch: Batch) -> None:
        """The batch is labelled later, once the scans that cover it have come."""
        if batch.message.pid == rank.pid:  # otherwise its tid is of another pid namespace
            self._tids[rank.pid, batch.message.thread] = batch.message.tid
        if self._counters is None:
            self._counters = batch.message.counters
        if batch.message.counters == self._counters:  # otherwise the job has taken PAPI for itself
            self._batches.append((self._now + SCAN_DELAY_SECONDS, rank, batch))

    def advance(self, now: float, clock_offset: float, final: bool) -> Iterator[Alert]:
        self._now, self.labels, window_seconds = now, [], self._settings.window_seconds
        self._label_batches(final)
        running = (pid for pid, rank in self._job.ranks.items() if not rank.left)
        slowest = min((self._labelled_until.get(pid, 0.0) for pid in running), default=0.0)
        self._next_window = int(min(max(slowest, now - _WAIT_FOR_A_RANK_SECONDS), now) / window_seconds)
        for window in sorted(window for window in self._windows if final or window < self._next_window):
            yield from self._close_clusters(window * window_seconds)
            yield from self._add_window(window, clock_offset)
        yield from self._close_clusters(np.inf if final else self._next_window * window_seconds)

    def open_alerts(self) -> list[Alert]:
        return [self._alert(cluster, "open") for cluster in self._clusters.values() if cluster.interval["confirmed"]]

    def _label_batches(self, final: bool) -> None:
        displacers = Displacers(self._recent_scans, {*self._job.ranks, *self._tids.values()})
        while self._batches and (final or self._batches[0][0] < self._now):
            _, rank, batch = self._batches.popleft()
            self._labelled_until[rank.pid] = max(self._labelled_until.get(rank.pid, 0), batch.message.end_ns * 1e-9)
            self._label_batch(rank, batch, displacers)

    def _label_batch(self, rank: Rank, batch: Batch, displacers: Displacers) -> None:
        """A faulty event votes in every window that it spans."""
        seen, window_seconds = observe(batch, displacers), self._settings.window_seconds
        labels = self._labeller.label(seen)
        here = (labels >= FIRST_THIS) & (labels < FIRST_OTHER)
        ends, values = seen.ends[here], seen.values[here]
        spans = np.column_stack([(ends - values[:, SECONDS]) // window_seconds, ends // window_seconds, labels[here]])
        groups, group_of, sizes = np.unique(spans.astype(np.int64), axis=0, return_inverse=True, return_counts=True)
        losses = np.bincount(group_of.ravel(), values[:, OFF_CPU], len(groups))
        last_window = int((self._now + _WAIT_FOR_A_RANK_SECONDS) / window_seconds)
        for (first, last, label), size, lost in zip(groups.tolist(), sizes.tolist(), losses.tolist(), strict=True):
            for window in range(max(first, self._next_window), min(last, last_window) + 1):
                votes = self._windows.setdefault(window, {}).setdefault(batch.message.cpu, _Votes())
                votes.pids[rank.rank] = rank.pid
                votes.types[FAULT_TYPES[label - FIRST_THIS]] += size
                votes.lost_seconds += lost / (last - first + 1)

    def _add_window(self, window: int, clock_offset: float) -> Iterator[Alert]:
        """The window goes to the core with the most faulty events in it. Ranks that share a core share its faults."""
        cpu, votes = max(self._windows.pop(window).items(), key=lambda item: item[1].types.total())
        seconds = self._settings.window_seconds
        self.labels.append(WindowLabel(window, votes.commonest_type, tuple(votes.pids)))
        cluster = self._clusters.setdefault(cpu, _Cluster(cpu, window, clock_offset))
        clustering.add_label(cluster.interval, window * seconds, (window + 1) * seconds, votes.lost_seconds)
        cluster.votes.types += votes.types
        cluster.votes.pids |= votes.pids
        if cluster.interval["labels"] == _MIN_WINDOWS:
            cluster.interval["confirmed"] = True
            yield self._alert(cluster, "open")

    def _close_clusters(self, unlabelled_until: float) -> Iterator[Alert]:
        for cpu, cluster in list(self._clusters.items()):
            clustering.expire(cluster.interval, unlabelled_until, self._settings.max_gap_seconds)
            if cluster.interval["state"] != clustering.OPEN:
                del self._clusters[cpu]
            if cluster.interval["state"] == clustering.ENDED:
                yield self._alert(cluster, "closed")

    def _alert(self, cluster: _Cluster, state: str) -> Alert:
        interval, votes = cluster.interval, cluster.votes
        rank, pid = next(iter(votes.pids.items())) if len(votes.pids) == 1 else (None, None)
        return alert_of(self._job, self._settings.host)(
            id=alert_id(self._settings.host, self._job, cluster.cpu, cluster.first_window),
            state=state,
            type=votes.commonest_type,
            cause=Cause.UNKNOWN,
            severity=Severity.INFO,
            confidence=round(votes.types[votes.commonest_type] / votes.types.total(), 2),
            rank=rank,
            ranks=sorted(votes.pids),
            pid=pid,
            cpu=cluster.cpu if cluster.cpu >= 0 else None,
            start=round(float(interval["start"]) + cluster.clock_offset, 3),
            end=round(float(interval["end"]) + cluster.clock_offset, 3) if state == "closed" else None,
            lost_seconds=round(float(interval["lost"]), 3),
            abnormality=0.0,
            culprit=None,
        )
