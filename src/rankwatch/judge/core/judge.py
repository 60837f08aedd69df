"""The judge: reports and the time go in; alerts, whole jobs' ends and requests to nodes come out."""

from collections import Counter
from collections.abc import Iterable, Iterator

from rankwatch.boundary import Boundary, Component
from rankwatch.judge.core.job import WholeJob
from rankwatch.judge.core.lateness import Lateness
from rankwatch.judge.core.node_state import NodeState
from rankwatch.judge.core.senders import SILENT_NODE_SECONDS, Sender
from rankwatch.records.alert import Alert
from rankwatch.records.model import Model
from rankwatch.records.node_summary import NodeMessage, NodeRequest, NodeSummary
from rankwatch.records.profile import JobEnd
from rankwatch.records.settings import DetectionSettings

MAX_SENDERS = 16_384
MAX_PARTS_A_SENDER = 1024

_FORGET_SENDER_SECONDS = 7 * 86_400.0
_JUDGE_EVERY_SECONDS = 0.95

JudgeOutput = Alert | JobEnd | NodeRequest


class Judge:
    """Times are seconds on the judge's monotonic clock, and `unix_offset` leads from there to Unix time."""

    def __init__(self, settings: DetectionSettings, model: Model, boundary: Boundary | None = None) -> None:
        self.jobs: dict[tuple[int, str], WholeJob] = {}  # by uid and launch
        self.senders: dict[str, Sender] = {}
        self.dropped: Counter[str] = Counter()  # reports, by reason
        self._settings = settings
        self._model, self._lateness = model, Lateness(model.slowdowns)
        self._boundary = boundary or Boundary(strict=True)
        self._parts_of: Counter[str] = Counter()
        self._judged = -float("inf")

    def use(self, model: Model) -> None:
        if model is not self._model:
            self._model, self._lateness = model, Lateness(model.slowdowns)

    def hear(self, report: NodeMessage, now: float, unix_offset: float) -> list[JudgeOutput]:
        """A node's alerts pass through at once."""
        sender = self.senders.get(report.sender)
        if not sender and len(self.senders) < MAX_SENDERS:
            sender = self.senders[report.sender] = Sender(report.host, now)
        if not sender or not sender.admit(report, now):
            self.dropped["double" if sender else "quota"] += 1
        else:
            with self._boundary.around(Component.JOB, "hear"):
                return list(self._take(sender, report, now, unix_offset))
        return []

    def step(self, now: float, unix_offset: float) -> list[JudgeOutput]:
        """It may be called at any rate, and works about once a second."""
        if now - self._judged < _JUDGE_EVERY_SECONDS:
            return []
        self._judged = now
        outputs: list[JudgeOutput] = []
        for key, job in list(self.jobs.items()):
            with self._boundary.around(Component.JOB, "judge"):
                outputs += self._passed_on(job, job.judge(now, unix_offset, self._lateness))
            if job.is_over(now):
                with self._boundary.around(Component.JOB, "end"):
                    outputs += self._finish(key, now, unix_offset)
        self._forget_senders(now)
        return outputs

    def stop(self, now: float, unix_offset: float) -> list[JudgeOutput]:
        return [output for key in list(self.jobs) for output in self._finish(key, now, unix_offset)]

    def open_alerts(self) -> list[Alert]:
        return [alert for job in self.jobs.values() for alert in job.open_alerts()]

    def last_heard(self) -> dict[str, float]:
        """By host."""
        return {sender.host: sender.heard for sender in sorted(self.senders.values(), key=lambda one: one.heard)}

    def _take(self, sender: Sender, report: NodeMessage, now: float, unix_offset: float) -> Iterator[JudgeOutput]:
        if report.summary:
            yield from self._hear(sender, report, report.summary, now, unix_offset)

    def _passed_on(
        self, job: WholeJob, outputs: Iterable[JudgeOutput], from_node: bool = False
    ) -> Iterable[JudgeOutput]:
        """Every output of a job passes through here, so that a site's judge can note it."""
        return outputs

    def _closing(self, job: WholeJob, now: float, unix_offset: float) -> Iterable[JudgeOutput]:
        return job.finish(now, unix_offset)

    def _hear(
        self, sender: Sender, report: NodeMessage, summary: NodeSummary, now: float, unix_offset: float
    ) -> Iterator[JudgeOutput]:
        key, at = (summary.uid, summary.launch), sender.made_at(report)
        job, origin = self.jobs.get(key), report.delivery.origin if report.delivery else report.sender
        if not (part := job.parts.get((origin, summary.part)) if job else None):
            if report.sequence < sender.highest and not summary.end:  # its job may have ended since
                self.dropped["late"] += 1
                return
            if self._parts_of[origin] >= MAX_PARTS_A_SENDER:
                self.dropped["quota"] += 1
                return
            if job and job.has_had(summary):
                yield from self._finish(key, now, unix_offset)
            job = self.jobs.get(key) or self.jobs.setdefault(key, WholeJob(summary, self._settings, now))
            job.join(part := NodeState(report.host, origin, summary))
            self._parts_of[origin] += 1
        assert job
        skew, late = sender.skew(report, unix_offset), sender.is_late(report, now)
        part.skew = skew
        alerts = job.hear(part, summary, at, sender.clock_offset, skew, at + unix_offset, late)
        yield from self._passed_on(job, alerts, from_node=True)
        if summary.end and job.is_over(now):
            yield from self._finish(key, now, unix_offset)

    def _finish(self, key: tuple[int, str], now: float, unix_offset: float) -> list[JudgeOutput]:
        job = self.jobs.pop(key)
        self._parts_of.subtract(part.sender for part in job.parts.values())
        return list(self._passed_on(job, self._closing(job, now, unix_offset)))

    def _forget_senders(self, now: float) -> None:
        """Each host's latest sender is kept for a week, so that a silent host can be named."""
        latest = self.last_heard()
        for name, sender in list(self.senders.items()):
            superseded = sender.heard < latest[sender.host] and now - sender.heard > 10 * SILENT_NODE_SECONDS
            if superseded or now - sender.heard > _FORGET_SENDER_SECONDS:
                del self.senders[name]
        self._parts_of = Counter({name: count for name, count in self._parts_of.items() if name in self.senders})
