"""The one object that the daemon, `replay` and training all drive. The same inputs give the same alerts."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rankwatch.boundary import Boundary, Cap, Component
from rankwatch.detect.accounts import Accounts
from rankwatch.detect.alerting.alerts import JobAlerts
from rankwatch.detect.diagnose.culprit import IndexedScan
from rankwatch.detect.diagnose.diagnosis import Diagnosis
from rankwatch.detect.diagnose.fault_type import may_hide_memory_use
from rankwatch.detect.finder import NOTHING, Finder, NodeView
from rankwatch.detect.finders.hang import Hang
from rankwatch.detect.finders.oversubscription import Oversubscription
from rankwatch.detect.finders.slowdown import Slowdowns
from rankwatch.detect.hangs.wording import grouped
from rankwatch.detect.paper.voting import PaperAlerts, WindowLabel
from rankwatch.detect.summaries import Summaries
from rankwatch.observe.intake import Scored, Signals
from rankwatch.observe.state.jobs import Job, Rank
from rankwatch.observe.state.registry import OverQuotaError, Registry
from rankwatch.observe.state.threads import Thread
from rankwatch.observe.state.unpacking import (
    AT,
    CPU,
    DIGEST,
    END_NS,
    EVENTS,
    FOLDED,
    HELD,
    READINGS,
    SEQUENCE,
    TOTALS,
    unpack,
)
from rankwatch.observe.state.validation import check_rows
from rankwatch.records.alert import MAX_REGIONS, Alert, AlertState, FaultType
from rankwatch.records.finding import Finding, Requests
from rankwatch.records.inputs import (
    AccountWanted,
    Exited,
    Hardware,
    Input,
    Network,
    PeerWaits,
    Positions,
    Received,
    Scan,
    Stop,
    Tick,
    UsualSpeed,
)
from rankwatch.records.model import Model
from rankwatch.records.node_summary import NodeSummary
from rankwatch.records.processes import Command, Processes
from rankwatch.records.profile import JobEnd
from rankwatch.records.samples import StackSamples
from rankwatch.records.scheduled import NewTasks, ScheduledJob
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.wire import EVENT, READING, Batch, MalformedBatchError, decode_batch

SCORED_EVENTS_A_TICK = 2_500_000  # for each whole core of budget; a late tick brings two flushes of every rank

_MAX_CORES = 8192  # as many as Linux can be built for
_CHANGES = np.array([DIGEST, SEQUENCE, END_NS, CPU, FOLDED, EVENTS, READINGS, AT + TOTALS, TOTALS, AT + HELD, HELD])
_HARDWARE_LASTS_NS = 12_000_000_000  # during a lasting fault it is read every 5 s
_SILENT_NS = 350_000_000  # a rank that calls MPI sends every 200 ms


@dataclass(frozen=True, slots=True)
class Rejected:
    """A batch that was dropped. `reason` is `malformed` or `quota`."""

    reason: str
    detail: str
    uid: int
    pid: int


Output = Alert | JobEnd | ScheduledJob | NodeSummary | Rejected


@dataclass(slots=True)
class Tally:
    batches: int = 0
    events: int = 0
    events_dropped: int = 0
    events_shed: int = 0
    rejected: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, slots=True)
class _Stages:
    """What one job's findings pass through."""

    diagnosis: Diagnosis
    alerts: JobAlerts
    paper: PaperAlerts | None  # makes the job's alerts in place of the other two


class Engine:
    def __init__(self, settings: DetectionSettings, model: Model, boundary: Boundary | None = None) -> None:
        """With a boundary, an error in one batch, finder or job costs only that one. Without, it is raised."""
        self.tally = Tally()
        self.boundary = boundary or Boundary(strict=True)
        self.scored: list[Scored] = []  # these two are of the latest input, for training and reports
        self.window_labels: list[WindowLabel] = []  # under the paper's method
        self.registry = Registry()
        self.jobs = self.registry.jobs
        self.signals = Signals(self.registry, self.boundary)
        self._node = NodeView(settings, model, self.registry.threads, self.signals, Tick(0, 0, 0), Tick(0, 0, 0))
        self.accounts = Accounts(self._node)
        self.slowdowns, self._crowding = Slowdowns(self._node), Oversubscription(self._node)
        self.hangs = Hang(self._node)
        finders: list[Finder] = [self.slowdowns, self._crowding, self.hangs]
        self._finders = {type(finder).__name__: finder for finder in finders}
        self._hardware: Hardware | None = None  # the latest, unless that is old
        self._summaries: Summaries | None = None
        self._stages: dict[Job, _Stages] = {}
        self._scans: deque[IndexedScan] = deque(maxlen=32)
        self._callers: tuple[int, list[tuple[int, int]]] = (0, [])
        self._inside: tuple[list[Rank], list[int], dict[int, int]] | None = None  # ranks, their pids and beacons
        self._events_this_tick = 0

    @property
    def settings(self) -> DetectionSettings:
        return self._node.settings

    @property
    def model(self) -> Model:
        return self._node.model

    @model.setter
    def model(self, model: Model) -> None:
        self._node.model = model

    @property
    def jobs_seen(self) -> int:
        return self.registry.jobs_seen

    def summarise(self) -> Summaries:
        """From now on, ticks also give what a judge needs to know."""
        self._summaries = Summaries(self._node, self.end_of, self.accounts.recent_functions)
        return self._summaries

    def feed(self, record: Input) -> list[Output]:
        """Alerts and job ends come out at ticks. The first input must be one."""
        if isinstance(record, Received):
            return self.feed_batches([record])
        node, self.scored, self.window_labels = self._node, [], []
        match record:
            case Tick():
                node.tick_before, node.tick, node.stopping, self._events_this_tick = node.tick, record, False, 0
                if self._hardware and record.now_ns - self._hardware.end_ns >= _HARDWARE_LASTS_NS:
                    self._hardware = None
                    self.signals.take_hardware(None)
                return self._step()
            case Scan():
                self._scans.append(IndexedScan(record))
            case Positions(ranks):
                node.positions = {**node.positions, **{position.pid: position for position in ranks}}
                for position in ranks:
                    self.registry.note_position(position)
            case Network() | PeerWaits() if self._summaries:
                with self.boundary.around(Component.SENSOR, "summaries"):
                    self._summaries.take(record)
            case AccountWanted(part) if self._summaries:
                self._summaries.ask_so_far(part)
            case Command() | NewTasks() | Processes() | StackSamples():
                with self.boundary.around(Component.SENSOR, "accounts"):
                    self.accounts.take(record)
            case Hardware():
                self._hardware = record
                self.signals.take_hardware(record)
            case UsualSpeed():
                self.signals.take_usual_speed(record)
            case Exited(pid):
                self.registry.mark_exited(pid, node.tick.now_ns)
                self._inside = None
            case Stop():
                node.stopping = node.threads.table.rows["ending"] = True
                return self._step()
        return []

    def feed_batches(self, batches: Sequence[Received]) -> list[Output]:
        """As `feed` for each in turn. They share the calls of kernels, which cost more than their events do."""
        (data, heads), self.scored, self.window_labels = unpack([one.payload for one in batches]), [], []
        outputs: list[Output] = []
        turns: dict[Job, list[int]] = defaultdict(list)
        tally, now_ns, budget = self.tally, self._node.tick.now_ns, SCORED_EVENTS_A_TICK * self.settings.cpu_budget
        for index, changes in enumerate(heads[:, _CHANGES].tolist()):
            digest, sequence, end_ns, cpu, folded, events, readings, totals_at, totals, held_at, held = changes
            if thread := self.registry.going_on(batches[index], digest, sequence):
                totals, held = data[totals_at : totals_at + totals], data[held_at : held_at + held]
                thread.rank.go_on(thread.number, sequence, totals, held, end_ns, now_ns)
            else:
                self._book(data, heads, turns)  # before their threads change
                if not (thread := self._admit(batches[index], digest, outputs)):
                    continue
            job, events = thread.job, events // EVENT.itemsize
            job.events += events + folded
            tally.events += events + folded
            tally.batches += 1
            if len(job.cores) < _MAX_CORES:
                job.cores.add(cpu)
            self._events_this_tick += events
            if shedding := self._events_this_tick > budget:
                tally.events_shed += events - readings // READING.itemsize
            turns[job] += index, thread.slot, shedding
            if not thread.digest:
                self._book(data, heads, turns)
                if thread.rank.left:  # a rank's last batches can come after the news of its exit
                    self.registry.threads.end(thread.rank)
        self._book(data, heads, turns)
        return outputs

    def reconfigure(self, settings: DetectionSettings) -> None:
        """Running jobs get the new settings too. The length of a window must stay."""
        self._node.settings = settings
        for stages in self._stages.values():
            stages.alerts.settings = settings

    def threads(self) -> list[tuple[int, int]]:
        """The pid and tid of each thread that the next tick should sample."""
        threads = self.registry.threads
        if self._callers[0] != threads.changes:
            self._callers = threads.changes, [key for key, one in threads.by_id.items() if one.number is not None]
        return self._callers[1]

    def wants(self) -> Requests:
        if not self._inside:
            ranks = list(self.ranks())
            self._inside = ranks, [one.pid for one in ranks], {one.pid: one.beacon for one in ranks if one.beacon >= 0}
        (ranks, pids, beacons), silent_ns = self._inside, self._node.tick.now_ns - _SILENT_NS
        silent = [rank for rank in ranks if rank.heard_ns < silent_ns]
        wanted = Requests(pids, [rank.pid for rank in silent], all_beacons=beacons) | self.accounts.wants(silent)
        if self._summaries and (more := self._summaries.wants()) is not NOTHING:
            wanted |= more
        for name, finder in self._finders.items() if self.jobs else ():
            try:
                if (more := finder.wants()) is not NOTHING:
                    wanted |= more
            except Exception as error:
                self.boundary.contain(error, Component.FINDER, name)
        return wanted

    def ranks(self) -> Iterator[Rank]:
        """Those that are still inside MPI."""
        return (rank for job in self.jobs.values() for rank in job.ranks.values() if not rank.left)

    def open_alerts(self) -> list[Alert]:
        alerts = []
        for job in self._stages:
            with self.boundary.around(Component.JOB, "open_alerts"):
                alerts += self._open_alerts_of(job)
        return alerts

    def end_of(self, job: Job) -> JobEnd:
        """Of a launch that still runs, it is as far as that has come."""
        unfinished = grouped(rank.position_at(rank.end_ns) for rank in job.ranks.values() if not rank.finalized)
        end = job.end(self.settings.host, self._node.tick.clock_offset, unfinished[:MAX_REGIONS])
        with self.boundary.around(Component.JOB, "accounts"):
            return self.accounts.add_to(job, end)
        return end

    def _admit(self, received: Received, digest: int, outputs: list[Output]) -> Thread | None:
        """For a batch that is not more of the same. Returns the thread on which to book it, if there is one."""
        self._inside = None
        try:
            batch = decode_batch(received.payload)
            if not digest:
                check_rows(batch)
                raise MalformedBatchError("it has a key twice")
            return self._take(received, batch, digest)
        except (MalformedBatchError, OverQuotaError) as error:
            reason = "quota" if isinstance(error, OverQuotaError) else "malformed"
            self.tally.rejected[reason] += 1
            outputs.append(Rejected(reason, str(error), received.uid, received.pid))
        except Exception as error:
            self.boundary.contain(error, Component.BATCH, "batch")
        return None

    def _take(self, received: Received, batch: Batch, digest: int) -> Thread | None:
        message, tally, now_ns = batch.message, self.tally, self._node.tick.now_ns
        job, rank = self.registry.admit(received, batch, self.model, now_ns)
        if job not in self._stages:
            self._begin(job)
        if not rank.threads:
            self.accounts.note_rank(job, rank, message.end_ns)
        dropped = rank.update(batch, now_ns, digest)
        job.events_dropped += dropped
        tally.events_dropped += dropped
        if paper := self._stages[job].paper:  # it is booked too, since the summary and the scans need the signals
            paper.take(rank, batch)
        if thread := self.signals.thread_of(job, rank, batch):
            self.signals.take_batch(thread, batch)
            thread.digest = 0 if paper or message.last or rank.left or rank.own_ending else digest
            return thread
        job.events += len(batch.events) + message.folded
        tally.events += len(batch.events) + message.folded
        tally.events_shed += len(batch.events)
        tally.batches += 1
        if rank.left:
            self.registry.threads.end(rank)
        else:
            self.boundary.reach(Cap.THREADS)
        return None

    def _book(self, data: bytes, heads: NDArray[np.int64], turns: dict[Job, list[int]]) -> None:
        for job, own in turns.items():
            with self.boundary.around(Component.BATCH, "batch"):
                self.scored.append(self.signals.book_batches(job, data, heads, own, self.settings))
        turns.clear()

    def _begin(self, job: Job) -> None:
        settings, application, paper = self.settings, self.model.applications.get(job.application or ""), None
        if application and application.event_labels and settings.method == "paper":
            paper = PaperAlerts(job, settings, application.event_labels, self._scans)
        alerts = JobAlerts(job, settings, self._type_of)
        self._stages[job] = _Stages(Diagnosis(job, self._scans, settings.proc_sampling), alerts, paper)

    def _type_of(self, features: dict[str, float]) -> tuple[str, float]:
        fault_type, confidence = self.model.fault_types.type_of(features)
        unsure = fault_type == FaultType.CPU and may_hide_memory_use(features)
        return FaultType.UNKNOWN if unsure else fault_type, confidence

    def _step(self) -> list[Output]:
        node = self._node
        with self.boundary.around(Component.SENSOR, "samples"):
            self.signals.take_tick(node.tick, node.tick_before, node.settings, self._crowding.slots, node.stopping)
        found = self._find() if self.jobs else {}
        node.positions = {}
        for thread in self.registry.ending_threads():
            with self.boundary.around(Component.JOB, "accounts"):
                self.accounts.keep(thread)
            self.registry.close(thread)
        outputs: list[Output] = []
        for job in list(self.jobs.values()):
            alerts, end = [], None
            try:
                outputs += (alerts := self.accounts.with_delays(job, self._alerts_of(job, found.get(job, []))))
            except Exception as error:
                self.boundary.contain(error, Component.JOB, "alerts")
            for alert in alerts:
                if alert.state == AlertState.CLOSED:
                    job.faults, job.lost_seconds = job.faults + 1, job.lost_seconds + alert.lost_seconds
            if over := job.is_over(node.tick.now_ns) and self.accounts.is_settled(job):
                with self.boundary.around(Component.JOB, "end"):
                    outputs.append(end := self.end_of(job))
            if self._summaries and (self._summaries.is_due(job) or alerts or end):
                with self.boundary.around(Component.JOB, "summary"):
                    outputs += self._summaries.of(
                        job, self.hangs.standstill_of(job), alerts, self._open_alerts_of(job), end
                    )
            if over:
                self._stages.pop(job, None)
                self.hangs.forget(job)
                self.accounts.remove(job)
                self.registry.remove(job)
        if self.accounts.scheduled:
            with self.boundary.around(Component.JOB, "scheduled"):
                outputs += self.accounts.ended_scheduled()
        return outputs

    def _open_alerts_of(self, job: Job) -> list[Alert]:
        stages = self._stages[job]
        return self.accounts.with_delays(job, (stages.paper or stages.alerts).open_alerts())

    def _find(self) -> dict[Job, list[Finding]]:
        found: dict[Job, list[Finding]] = defaultdict(list)
        jobs: dict[str, Iterable[Job]] = {}
        with self.boundary.around(Component.SENSOR, "scoring"):
            self.signals.score(self.model.slowdowns.clean)
        for name, finder in self._finders.items():
            try:
                jobs[name] = finder.label()
            except Exception as error:
                self.boundary.contain(error, Component.FINDER, name)
        with self.boundary.around(Component.SENSOR, "learning"):
            self.signals.learn(self.slowdowns.verdicts)
        for name, its_jobs in jobs.items():
            for job in its_jobs:
                with self.boundary.around(Component.FINDER, name):
                    found[job] += self._finders[name].findings(job)
        return found

    def _alerts_of(self, job: Job, findings: list[Finding]) -> list[Alert]:
        stages, tick = self._stages[job], self._node.tick
        if stages.paper:
            final = self._node.stopping or job.is_over(tick.now_ns)
            alerts = list(stages.paper.advance(tick.now_ns * 1e-9, tick.clock_offset, final))
            self.window_labels += stages.paper.labels
            return alerts
        if not findings and stages.alerts.idle:
            return []
        findings = stages.diagnosis.diagnose(findings, self._hardware, tick.now_ns * 1e-9)
        return list(stages.alerts.advance(self.accounts.with_differences(job, findings), tick.clock_offset))
