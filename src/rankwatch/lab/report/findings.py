"""Replays a recorded run, and sorts its scores, alerts and injected faults by job."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from rankwatch.lab.report.regions import Regions
from rankwatch.lab.report.timeline import Timeline
from rankwatch.lab.training.matching import Report, reports_of
from rankwatch.lab.training.replay import Replay
from rankwatch.observe.state.jobs import Job
from rankwatch.records.alert import Alert
from rankwatch.records.errors import RankwatchError
from rankwatch.records.inputs import Received
from rankwatch.records.model import Model
from rankwatch.records.truth import Injection, Truth
from rankwatch.records.wire import Batch, decode_batch
from rankwatch.store.trace import TraceCutShortError, TraceDamagedError
from rankwatch.store.truth import TRUTH_NAME, read_truth

MAX_JOBS = 12


@dataclass(slots=True, eq=False)
class JobFindings:
    job: Job
    start: float  # in Unix seconds, the origin of its timeline
    timeline: Timeline
    regions: Regions = field(default_factory=Regions)
    placements: set[tuple[int, int]] = field(default_factory=set)  # rank and cpu
    reports: list[Report] = field(default_factory=list)
    injected: list[Injection] = field(default_factory=list)

    def was_running(self, start: float, end: float) -> bool:
        return start < self.start + self.timeline.seconds and end > self.start

    def finish(self, now_ns: int) -> None:
        """A rank that computes or hangs sends no events, yet it is watched and can have alerts."""
        last_ns = max(rank.end_ns if rank.left else now_ns for rank in self.job.ranks.values())
        self.timeline.extend((last_ns - self.timeline.start_ns) * 1e-9)

    def is_victim_of(self, alert: Alert) -> bool:
        """The steps of a Slurm job share its id, so that alone does not tell."""
        if alert.job_id != self.job.job_id or not set(alert.ranks) <= set(self.timeline.ranks):
            return False
        return alert.pid in self.job.ranks if alert.pid else self.was_running(alert.start, alert.end or alert.start)


@dataclass(slots=True)
class Findings:
    name: str
    host: str
    truth: Truth | None
    jobs: list[JobFindings] = field(default_factory=list)  # in the order in which they began
    jobs_left_out: int = 0
    reports: list[Report] = field(default_factory=list)  # of every job, left out or not
    unplaced: list[Injection] = field(default_factory=list)  # the faults that hit none of `jobs`
    caveats: list[str] = field(default_factory=list)
    whole: bool = True  # false if the trace or the truth is cut or damaged


def gather(run: Path, model: Model) -> Findings:
    return _Gatherer(run, model).gather()


class _Gatherer:
    def __init__(self, run: Path, model: Model) -> None:
        # The paper's method gives no score to draw.
        self._replay = Replay(run, model, method="default")
        self._jobs: dict[Job, JobFindings] = {}
        header, folder = self._replay.header, run if run.is_dir() else run.parent
        self._findings = Findings(folder.resolve().name, header.settings.host, None)
        if (folder / TRUTH_NAME).exists():
            try:
                self._findings.truth = read_truth(folder)
            except RankwatchError as error:
                self._note_damage(f"the injected faults are not shown: {error}")
        if header.model_checksum != model.checksum or header.settings.method != "default":
            self._findings.caveats.append("this run was recorded with another model or method, so alerts may differ")

    def gather(self) -> Findings:
        findings, tally = self._findings, self._replay.engine.tally
        reports = reports_of(self._messages(), self._replay.ancestors)
        findings.reports = sorted(reports, key=lambda report: report.alert.start)
        self._leave_out_least_hit(list(self._jobs))
        findings.jobs = list(self._jobs.values())
        for found in findings.jobs:
            found.finish(self._replay.clock.now_ns)
        for report in findings.reports:
            if victim := next((one for one in findings.jobs if one.is_victim_of(report.alert)), None):
                victim.reports.append(report)
        for fault in findings.truth.faults if findings.truth else []:
            self._place(fault)
        if unscored := tally.events_dropped + tally.events_shed:
            findings.caveats.append(f"{unscored:,} events were dropped or shed, and have no score")
        if rejected := tally.rejected.total():
            findings.caveats.append(f"batches rejected as malformed or over a quota: {rejected:,}")
        return findings

    def _messages(self) -> Iterator[tuple[float, Alert]]:
        try:
            for record, outputs in self._replay.steps():
                for job, scores in self._replay.engine.scored:
                    assert isinstance(record, Received)
                    self._take(job, decode_batch(record.payload), scores)
                yield from self._replay.messages_in(outputs)
        except TraceCutShortError:
            self._note_damage("the trace is cut short, so the end of the run is missing")
        except TraceDamagedError as error:
            self._note_damage(f"some of the run may be missing or wrong: {error}")

    def _note_damage(self, caveat: str) -> None:
        self._findings.whole = False
        self._findings.caveats.insert(0, caveat)

    def _take(self, job: Job, batch: Batch, scores: NDArray[Any]) -> None:
        message, clock = batch.message, self._replay.clock
        if job not in self._jobs:
            running = set(self._replay.engine.jobs.values())
            self._leave_out_least_hit([other for other in self._jobs if other not in running])
            start = (message.init_ns + clock.unix_ns - clock.now_ns) * 1e-9
            self._jobs[job] = JobFindings(job, start, Timeline(message.init_ns))
        found = self._jobs[job]
        found.timeline.add(batch, scores)
        found.regions.add(batch, scores)
        found.placements.add((message.rank, message.cpu))

    def _leave_out_least_hit(self, ended: list[Job]) -> None:
        for job in sorted(ended, key=lambda job: (-job.lost_seconds, -job.events))[MAX_JOBS:]:
            del self._jobs[job]
            self._findings.jobs_left_out += 1

    def _place(self, fault: Injection) -> None:
        """The truth names no job. Where several had such a rank at the time, the core decides."""
        jobs = [
            one
            for one in self._findings.jobs
            if fault.rank in one.timeline.ranks and one.was_running(fault.start, fault.end)
        ]
        victim = max(jobs, key=lambda one: (fault.rank, fault.cpu) in one.placements, default=None)
        (victim.injected if victim else self._findings.unplaced).append(fault)
