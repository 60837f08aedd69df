"""The one object that the daemon, `replay` and training all drive. The same inputs give the same alerts."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.boundary import Boundary
from rankwatch.detect import pace
from rankwatch.detect.alerts import JobAlerts
from rankwatch.detect.clustering import NONE
from rankwatch.detect.events import WARM_UP_SECONDS
from rankwatch.detect.following import Follower
from rankwatch.detect.hangs import Standstill
from rankwatch.detect.intake import take_batch
from rankwatch.detect.jobs import Job, Rank
from rankwatch.detect.lanes import Lanes, Thread
from rankwatch.detect.model import Model
from rankwatch.detect.paper import PaperAlerts, WindowLabel
from rankwatch.detect.quotas import MAX_CONTEXTS_A_USER, MAX_LANES_A_USER, Holdings
from rankwatch.detect.samples import book_samples, excuse_daemon
from rankwatch.detect.scoring import SCORE
from rankwatch.detect.validation import check_rows
from rankwatch.records.alert import Alert
from rankwatch.records.inputs import SAMPLE, WORKER, Exited, Input, Places, Received, Scan, Stop, Tick
from rankwatch.records.profile import JobEnd
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.wire import MAX_BATCH_BYTES, Batch, MalformedBatchError, decode_batch

SCORED_EVENTS_A_TICK = 500_000  # for each whole core of budget; it leaves half the budget for taking the rest in

_MAX_CORES = 1024


@dataclass(frozen=True, slots=True)
class Rejected:
    """A batch that was dropped. `reason` is `malformed` or `quota`."""

    reason: str
    detail: str
    uid: int
    pid: int


Output = Alert | JobEnd | Rejected


@dataclass(slots=True)
class Tally:
    batches: int = 0
    events: int = 0
    events_dropped: int = 0
    events_shed: int = 0
    rejected: Counter[str] = field(default_factory=Counter)


class Detector:
    def __init__(self, settings: DetectionSettings, model: Model) -> None:
        self.settings = settings
        self.model = model  # may be replaced at any time
        self.tally = Tally()
        self.boundary = Boundary()  # which the daemon's sensors and sinks share
        self.jobs: dict[tuple[int, str], Job] = {}
        self.on_scored: Callable[[Job, Batch, NDArray[Any]], None] | None = None  # gets a SCORE row an event
        self.on_window: Callable[[WindowLabel], None] | None = None  # under the paper's method
        self.lanes = Lanes()
        self.standstills: dict[Job, Standstill] = {}
        self._holdings: dict[int, Holdings] = {}  # by uid
        self._alerts: dict[Job, JobAlerts] = {}
        self._papers: dict[Job, PaperAlerts] = {}  # for the jobs under the paper's method, which have no lanes
        self._follower = Follower(self.lanes, self._alerts)
        self._sampled: tuple[bytes, int, NDArray[np.int64]] = (b"", 0, np.zeros(0, np.int64))
        self._callers: tuple[int, list[tuple[int, int]]] = (0, [])
        self._unread_scores = np.zeros(MAX_BATCH_BYTES // SCORE.itemsize, SCORE)
        self._clock = Tick(0, 0, 0)
        self.jobs_seen = 0
        self._events_this_tick = 0

    def feed(self, record: Input) -> list[Output]:
        """Alerts and job ends come out at ticks. The first input must be one."""
        match record:
            case Received():
                return self._receive(record)
            case Tick():
                return self._tick(record)
            case Scan():
                self._follower.scans.append(record)
            case Places():
                self._look(record)
            case Exited(pid):
                self._mark_exited(pid)
            case Stop():
                self.lanes.states["ending"] = True
                return self._settle(stopping=True)
        return []

    def reconfigure(self, settings: DetectionSettings) -> None:
        """Running jobs get the new settings too. The length of a window must stay."""
        self.settings = settings
        for alerts in self._alerts.values():
            alerts.settings = settings

    def threads(self) -> list[tuple[int, int]]:
        """The pid and tid of each thread that should be sampled."""
        if self._callers[0] != self.lanes.changes:
            callers = [key for key, thread in self.lanes.by_id.items() if thread.number is not None]
            self._callers = self.lanes.changes, callers
        return self._callers[1]

    def beacons(self) -> list[tuple[int, int]]:
        """The pid and beacon of each rank whose place should be looked up."""
        still = (job for job, standstill in self.standstills.items() if standstill.is_due(self._clock.now_ns))
        return [(pid, rank.beacon) for job in still for pid, rank in job.ranks.items() if rank.beacon >= 0]

    def ranks(self) -> Iterator[Rank]:
        """Those that are still inside MPI."""
        return (rank for job in self.jobs.values() for rank in job.ranks.values() if not rank.left)

    def contended_cpus(self) -> frozenset[int]:
        """The cores that should be scanned for a culprit. One that works in bursts is only caught by looking on."""
        if not self.settings.proc_sampling:
            return frozenset()
        states, cpus = self.lanes.states, set()
        for lane in (states["contended"] | (self.lanes.periods["state"] != NONE)).nonzero()[0].tolist():
            cpus.add(int(states[lane]["cpu"]))
            if states[lane]["roaming"]:
                cpus |= self.lanes.by_lane[lane].job.cores
        return frozenset(cpus)

    def open_alerts(self) -> list[Alert]:
        return [alert for job, own in self._alerts.items() for alert in self._papers.get(job, own).open_alerts()]

    def _receive(self, received: Received) -> list[Output]:
        try:
            batch = decode_batch(received.payload)
            check_rows(batch)
        except MalformedBatchError as error:
            return self._reject("malformed", str(error), received)
        message = batch.message
        job = self.jobs.get((received.uid, message.run))
        rank = job.ranks.get(received.pid) if job else None
        totals = (rank or Rank(received.pid, message.rank, message.init_ns)).more_totals(batch)
        if totals or not job or not rank:
            held = self._holdings.get(received.uid) or Holdings()
            if excess := held.excess(not job, not rank, totals):
                return self._reject("quota", f"its user already has {excess} here", received)
            held.jobs, held.ranks, held.totals = held.jobs + (not job), held.ranks + (not rank), held.totals + totals
            self._holdings[received.uid] = held
            job = job or self._begin_job(received, batch)
            rank = job.ranks[received.pid] = rank or Rank(received.pid, message.rank, message.init_ns)
        dropped, events = rank.update(batch, self._clock.now_ns), len(batch.events) + message.folded
        job.events += events
        job.events_dropped += dropped
        self.tally.batches += 1
        self.tally.events += events
        self.tally.events_dropped += dropped
        if paper := self._papers.get(job):
            paper.take(rank, batch)
        else:
            self._score(job, rank, batch)
        if rank.finalized or rank.exited:  # a rank's last batches can come after the news of its exit
            self._end_lanes(rank.pid)
        return []

    def _reject(self, reason: str, detail: str, received: Received) -> list[Output]:
        self.tally.rejected[reason] += 1
        return [Rejected(reason, detail, received.uid, received.pid)]

    def _begin_job(self, received: Received, batch: Batch) -> Job:
        message, held = batch.message, self._holdings[received.uid]
        application = self.model.application_of(batch) if held.contexts < MAX_CONTEXTS_A_USER else None
        self.jobs_seen += 1
        job = self.jobs[received.uid, message.run] = Job(
            serial=self.jobs_seen,
            uid=received.uid,
            run=message.run,
            job_id=message.job_id,
            step=message.step or None,
            account=message.account or None,
            program=message.program,
            size=message.size,
            # Numbers from inside a container's pid namespace mean other processes here.
            launcher=message.launcher if message.pid == received.pid and message.launcher > 1 else None,
            warm_from_ns=message.end_ns + (0 if application else int(WARM_UP_SECONDS * 1e9)),
            application=application.name if application else None,
        )
        if application:
            job.baseline.add(application.baseline)
        held.contexts += job.baseline.used
        if application and application.event_labels and self.settings.method == "paper":
            self._papers[job] = PaperAlerts(job, self.settings, application.event_labels, self.on_window)
        self.standstills[job] = Standstill(job, self.lanes)
        self._alerts[job] = JobAlerts(job, self.settings, lambda seen: self.model.fault_types.type_of(seen))
        return job

    def _open_lane(self, job: Job, rank: Rank, tid: int, number: int | None, cpu: int) -> Thread | None:
        held, window = self._holdings[job.uid], int(self._clock.now_ns * 1e-9 / self.settings.window_seconds)
        if rank.exited or held.lanes >= MAX_LANES_A_USER:
            return None
        thread = self.lanes.open(job, rank, tid, number, cpu, window)
        held.lanes += bool(thread)
        return thread

    def _score(self, job: Job, rank: Rank, batch: Batch) -> None:
        message, lanes, settings, baseline = batch.message, self.lanes, self.settings, job.baseline
        tid = message.tid if message.pid == rank.pid else rank.pid
        thread = lanes.by_id.get((rank.pid, tid)) or self._open_lane(job, rank, tid, message.thread, message.cpu)
        if not thread or thread.job is not job:
            self.tally.events_shed += len(batch.events)
            return
        if thread.number != message.thread:
            thread.number, lanes.changes = message.thread, lanes.changes + 1
        if len(job.cores) < _MAX_CORES:
            job.cores.add(message.cpu)
        self._events_this_tick += len(batch.events)
        if shedding := self._events_this_tick > SCORED_EVENTS_A_TICK * settings.cpu_budget:
            self.tally.events_shed += len(batch.events) - len(batch.readings)
        used, held = baseline.used, self._holdings[job.uid]
        scores = np.zeros(len(batch.events), SCORE) if self.on_scored else self._unread_scores
        while baseline.reach(take_batch(
            batch.contexts, batch.events, batch.readings,
            baseline.keys, baseline.slots, baseline.used, used + MAX_CONTEXTS_A_USER - held.contexts, baseline.rows,
            lanes.states, lanes.rings, lanes.paces, lanes.regions, thread.lane,
            message.start_ns, message.end_ns, message.cpu, message.last, settings.window_seconds,
            settings.event_scoring and message.start_ns >= job.warm_from_ns, shedding, scores,
        )):  # fmt: skip
            pass
        held.contexts += baseline.used - used
        if self.on_scored:
            self.on_scored(job, batch, scores)

    def _mark_exited(self, pid: int) -> None:
        for job in self.jobs.values():
            if (rank := job.ranks.get(pid)) and not rank.left:
                rank.exited = True
                rank.heard_ns = self._clock.now_ns
                rank.end_ns = max(rank.end_ns, self._clock.now_ns)
        self._end_lanes(pid)

    def _end_lanes(self, pid: int) -> None:
        for thread in self.lanes.of_process(pid):
            if thread.rank.left:
                self.lanes.states[thread.lane]["ending"] = True

    def _look(self, places: Places) -> None:
        by_pid = {place.pid: place for place in places.ranks}
        for job, standstill in self.standstills.items():
            if hang := standstill.look(by_pid, self._clock.now_ns):
                self._alerts[job].add(hang)

    def _tick(self, tick: Tick) -> list[Output]:
        before, self._clock, self._events_this_tick = self._clock, tick, 0
        if not self.jobs:
            return []
        lanes, window_seconds, now = self.lanes, self.settings.window_seconds, tick.now_ns * 1e-9
        samples = np.frombuffer(tick.samples, SAMPLE)
        lane_of = self._lanes_of(samples)
        book_samples(samples, lane_of, lanes.states, lanes.rings, lanes.spells, tick.now_ns, window_seconds)
        own_seconds = (tick.own_cpu_ns - before.own_cpu_ns) * 1e-9
        excuse_daemon(lanes.states, lanes.rings, before.now_ns * 1e-9, now, own_seconds, window_seconds)
        if self.settings.event_scoring and tick.now_ns // pace.VERDICT_NS != before.now_ns // pace.VERDICT_NS:
            pace.measure(lanes.states, lanes.paces, lanes.regions, now)
            order = np.lexsort((lanes.paces["ratio"], lanes.states["job"]))
            pace.judge(order, lanes.states, lanes.paces, lanes.regions, lanes.spells, lanes.periods, now)
        return self._settle()

    def _lanes_of(self, samples: NDArray[Any]) -> NDArray[np.int64]:
        """The lane of each sample, or -1. A worker has a lane for as long as it has samples."""
        lanes, senders = self.lanes, samples.view(np.int64)[:: SAMPLE.itemsize // 8].tobytes()  # each pid and tid
        if (senders, lanes.changes) != self._sampled[:2]:
            found = []
            for pid, tid, cpu, flags, _, _ in samples.tolist():
                thread = lanes.by_id.get((pid, tid))
                if not thread and flags & WORKER and (kin := lanes.of_process(pid)) and not kin[0].rank.left:
                    thread = self._open_lane(kin[0].job, kin[0].rank, tid, None, cpu)
                found.append(thread.lane if thread else -1)
            for lane in lanes.by_lane.keys() - found:
                lanes.states[lane]["ending"] |= lanes.by_lane[lane].number is None
            self._sampled = senders, lanes.changes, np.array(found, np.int64)
        return self._sampled[2]

    def _settle(self, stopping: bool = False) -> list[Output]:
        """Closes the windows that can close, and says what follows from them."""
        self._follower.follow(self._clock.now_ns, self.settings)
        for lane in self.lanes.states["ending"].nonzero()[0].tolist():
            if thread := self.lanes.by_lane.get(lane):
                self.lanes.close(thread)
                self._holdings[thread.job.uid].lanes -= 1
        clock_offset = (self._clock.unix_ns - self._clock.now_ns) * 1e-9
        outputs: list[Output] = []
        for key, job in list(self.jobs.items()):
            self.standstills[job].advance(self._clock.now_ns, stopping)
            outputs.extend(self._alerts[job].advance(self._clock.now_ns * 1e-9, clock_offset))
            over = job.is_over(self._clock.now_ns)
            if paper := self._papers.get(job):
                outputs.extend(paper.advance(self._clock.now_ns * 1e-9, clock_offset, over or stopping))
            if over:
                outputs.append(job.end(self.settings.host, clock_offset))
                del self.jobs[key], self._alerts[job], self.standstills[job]
                self._papers.pop(job, None)
                self._release(job)
        return outputs

    def _release(self, job: Job) -> None:
        held = self._holdings[job.uid]
        held.jobs -= 1
        held.ranks -= len(job.ranks)
        held.contexts -= job.baseline.used
        held.totals -= sum(rank.totals for rank in job.ranks.values())
        if not held.jobs:
            del self._holdings[job.uid]
