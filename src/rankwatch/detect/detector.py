"""The one object that the daemon, `replay` and training all drive. The same inputs give the same alerts."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.alerts import JobAlerts
from rankwatch.detect.clustering import ENDED, NONE, close_windows
from rankwatch.detect.episodes import Episode
from rankwatch.detect.events import SCORE, WARM_UP_SECONDS, score_events
from rankwatch.detect.jobs import Job, Rank
from rankwatch.detect.lanes import Lanes, Thread
from rankwatch.detect.model import Model
from rankwatch.detect.paper import PaperAlerts, WindowLabel
from rankwatch.detect.quotas import MAX_CONTEXTS_A_USER, MAX_LANES_A_USER, Holdings
from rankwatch.detect.samples import book_samples, excuse_daemon
from rankwatch.detect.validation import check_rows
from rankwatch.records.alert import Alert
from rankwatch.records.inputs import SAMPLE, Exited, Input, Received, Scan, Stop, Tick
from rankwatch.records.profile import JobEnd
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.wire import Batch, MalformedBatchError, decode_batch

SCORED_EVENTS_A_TICK = 500_000  # for each whole core of budget; it leaves half the budget for taking the rest in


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
        self.jobs: dict[tuple[int, str], Job] = {}
        self.on_scored: Callable[[Job, Batch, NDArray[Any]], None] | None = None  # gets a SCORE row an event
        self.on_window: Callable[[WindowLabel], None] | None = None  # under the paper's method
        self._lanes = Lanes()
        self._holdings: dict[int, Holdings] = {}  # by uid
        self._alerts: dict[Job, JobAlerts] = {}
        self._papers: dict[Job, PaperAlerts] = {}  # for the jobs under the paper's method, which have no lanes
        self._episodes: dict[int, Episode] = {}  # by lane
        self._scans: deque[Scan] = deque(maxlen=32)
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
                self._scans.append(record)
            case Exited(pid):
                self._mark_exited(pid)
            case Stop():
                self._lanes.states["ending"] = True
                return self._settle(stopping=True)
        return []

    def reconfigure(self, settings: DetectionSettings) -> None:
        """Running jobs get the new settings too. The length of a window must stay."""
        self.settings = settings
        for alerts in self._alerts.values():
            alerts.settings = settings

    def threads(self) -> list[tuple[int, int]]:
        """The pid and tid of each thread that should be sampled."""
        return [(thread.rank.pid, thread.tid) for thread in self._lanes.by_lane.values()]

    def ranks(self) -> Iterator[Rank]:
        """Those that are still inside MPI."""
        return (rank for job in self.jobs.values() for rank in job.ranks.values() if not rank.left)

    def contended_cpus(self) -> frozenset[int]:
        """The cores that should be scanned for a culprit. One that works in bursts is only caught by looking on."""
        if not self.settings.proc_sampling:
            return frozenset()
        states, in_a_period = self._lanes.states, self._lanes.periods["state"] != NONE
        return frozenset(states["cpu"][states["contended"] | in_a_period].tolist())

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
        totals = rank.more_totals(batch) if rank else 1 + len(batch.calls)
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
        if rank.left:  # a rank's last batches can come after the news of its exit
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
        self._alerts[job] = JobAlerts(job, self.settings, lambda seen: self.model.fault_types.type_of(seen))
        return job

    def _score(self, job: Job, rank: Rank, batch: Batch) -> None:
        message, lanes, window_seconds = batch.message, self._lanes, self.settings.window_seconds
        tid = message.tid if message.pid == rank.pid else rank.pid
        thread, held = lanes.find(rank.pid, tid), self._holdings[job.uid]
        if not thread and not rank.exited and held.lanes < MAX_LANES_A_USER:
            thread = lanes.open(job, rank, tid, message.cpu, int(self._clock.now_ns * 1e-9 / window_seconds))
            held.lanes += bool(thread)
        if not thread or thread.job is not job:
            self.tally.events_shed += len(batch.events)
            return
        self._events_this_tick += len(batch.events)
        if shedding := self._events_this_tick > SCORED_EVENTS_A_TICK * self.settings.cpu_budget:
            self.tally.events_shed += len(batch.events) - len(batch.readings)
        used = job.baseline.used
        row_of = job.baseline.rows_of(batch.contexts, MAX_CONTEXTS_A_USER - held.contexts)
        held.contexts += job.baseline.used - used
        scores = np.zeros(len(batch.events), SCORE)
        warm = self.settings.event_scoring and message.start_ns >= job.warm_from_ns
        score_events(
            batch.events, batch.readings, row_of, job.baseline.rows, lanes.states, lanes.rings,
            thread.lane, message.start_ns * 1e-9, window_seconds, warm, shedding, scores,
        )  # fmt: skip
        if self.on_scored:
            self.on_scored(job, batch, scores)
        state = lanes.states[thread.lane]
        state["events_until_ns"], state["cpu"], state["ending"] = message.end_ns, message.cpu, message.last

    def _mark_exited(self, pid: int) -> None:
        for job in self.jobs.values():
            if (rank := job.ranks.get(pid)) and not rank.left:
                rank.exited = True
                rank.heard_ns = self._clock.now_ns
                rank.end_ns = max(rank.end_ns, self._clock.now_ns)
        self._end_lanes(pid)

    def _end_lanes(self, pid: int) -> None:
        for thread in self._lanes.of_process(pid):
            if thread.rank.left:
                self._lanes.states[thread.lane]["ending"] = True

    def _tick(self, tick: Tick) -> list[Output]:
        before, self._clock, self._events_this_tick = self._clock, tick, 0
        if not self.jobs:
            return []
        lanes, window_seconds = self._lanes, self.settings.window_seconds
        samples = np.frombuffer(tick.samples, SAMPLE)
        lane_by_sender = {(thread.rank.pid, thread.tid): lane for lane, thread in lanes.by_lane.items()}
        lane_of = np.array([lane_by_sender.get(key, -1) for key in samples[["pid", "tid"]].tolist()], np.int64)
        book_samples(samples, lane_of, lanes.states, lanes.rings, tick.now_ns, window_seconds)
        own_seconds = (tick.own_cpu_ns - before.own_cpu_ns) * 1e-9
        excuse_daemon(lanes.states, lanes.rings, before.now_ns * 1e-9, tick.now_ns * 1e-9, own_seconds, window_seconds)
        return self._settle()

    def _settle(self, stopping: bool = False) -> list[Output]:
        """Closes the windows that can close, and says what follows from them."""
        while self._follow_periods():
            pass
        for lane in np.flatnonzero(self._lanes.states["ending"]).tolist():
            if thread := self._lanes.by_lane.get(lane):
                self._lanes.close(thread)
                self._holdings[thread.job.uid].lanes -= 1
        clock_offset = (self._clock.unix_ns - self._clock.now_ns) * 1e-9
        outputs: list[Output] = []
        for key, job in list(self.jobs.items()):
            outputs.extend(self._alerts[job].advance(self._clock.now_ns * 1e-9, clock_offset))
            over = job.is_over(self._clock.now_ns)
            if paper := self._papers.get(job):
                outputs.extend(paper.advance(self._clock.now_ns * 1e-9, clock_offset, over or stopping))
            if over:
                outputs.append(job.end(self.settings.host, clock_offset))
                del self.jobs[key], self._alerts[job]
                self._papers.pop(job, None)
                self._release(job)
        return outputs

    def _release(self, job: Job) -> None:
        held = self._holdings[job.uid]
        held.jobs -= 1
        held.ranks -= len(job.ranks)
        held.contexts -= job.baseline.used
        held.totals -= sum(1 + len(thread.calls) for rank in job.ranks.values() for thread in rank.threads.values())
        if not held.jobs:
            del self._holdings[job.uid]

    def _follow_periods(self) -> bool:
        """Returns whether a period ended, in which case its lane may have more windows to close."""
        lanes, settings = self._lanes, self.settings
        close_windows(
            lanes.states, lanes.rings, lanes.periods, self._clock.now_ns,
            settings.window_seconds, settings.max_gap_seconds, settings.min_lost_seconds,
        )  # fmt: skip
        for lane, episode in list(self._episodes.items()):
            if lanes.periods[lane]["state"] == NONE or lanes.periods[lane]["first"] != episode.first_window:
                self._alerts[episode.thread.job].discard(self._episodes.pop(lane))
        any_ended = False
        for lane in np.flatnonzero(lanes.periods["state"]).tolist():
            period = lanes.periods[lane]
            episode = self._episodes.get(lane) or self._begin_episode(lanes.by_lane[lane], int(period["first"]))
            episode.update(period, int(lanes.states[lane]["cpu"]), self._scans)
            if period["state"] == ENDED:
                period["state"], any_ended = NONE, True
                del self._episodes[lane]
        return any_ended

    def _begin_episode(self, thread: Thread, first_window: int) -> Episode:
        episode = self._episodes[thread.lane] = Episode(thread, first_window, self.settings.window_seconds)
        self._alerts[thread.job].add(episode)
        return episode
