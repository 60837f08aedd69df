"""The judge: reports and the time go in; alerts, whole jobs' ends and orders come out."""

from collections import Counter
from collections.abc import Iterator

from rankwatch.boundary import Boundary
from rankwatch.boundary import Part as Where
from rankwatch.judge.job import WholeJob
from rankwatch.judge.parts import Part
from rankwatch.judge.senders import Sender
from rankwatch.records.alert import Alert
from rankwatch.records.profile import JobEnd
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.summary import NodeSummary, Order, Report

MAX_SENDERS = 16_384
MAX_PARTS_A_SENDER = 1024
SILENT_NODE_SECONDS = 10.0

_FORGET_SENDER_SECONDS = 7 * 86_400.0
_JUDGE_EVERY_SECONDS = 0.95

Ruling = Alert | JobEnd | Order


class Judge:
    """Times are seconds on the judge's monotonic clock, and `unix_offset` leads from there to Unix time."""

    def __init__(self, settings: DetectionSettings, boundary: Boundary | None = None) -> None:
        self.jobs: dict[tuple[int, str], WholeJob] = {}  # by uid and launch
        self.senders: dict[str, Sender] = {}
        self.dropped: Counter[str] = Counter()  # reports, by reason
        self._settings = settings
        self._boundary = boundary or Boundary(strict=True)
        self._parts_of: Counter[str] = Counter()
        self._judged = -float("inf")

    def hear(self, report: Report, now: float, unix_offset: float) -> list[Ruling]:
        """A node's alerts pass through at once."""
        sender = self.senders.get(report.sender)
        if not sender and len(self.senders) < MAX_SENDERS:
            sender = self.senders[report.sender] = Sender(report.host, now)
        if not sender or not sender.admit(report, now):
            self.dropped["double" if sender else "quota"] += 1
        elif report.summary:
            with self._boundary.around(Where.JOB, "hear"):
                return list(self._hear(sender, report, report.summary, now, unix_offset))
        return []

    def step(self, now: float, unix_offset: float) -> list[Ruling]:
        """It may be called at any rate, and works about once a second."""
        if now - self._judged < _JUDGE_EVERY_SECONDS:
            return []
        self._judged = now
        rulings: list[Ruling] = []
        for key, job in list(self.jobs.items()):
            with self._boundary.around(Where.JOB, "judge"):
                rulings += job.judge(now, unix_offset)
            if job.is_over(now):
                with self._boundary.around(Where.JOB, "end"):
                    rulings += self._finish(key, now, unix_offset)
        self._forget_senders(now)
        return rulings

    def stop(self, now: float, unix_offset: float) -> list[Ruling]:
        return [ruling for key in list(self.jobs) for ruling in self._finish(key, now, unix_offset)]

    def open_alerts(self) -> list[Alert]:
        return [alert for job in self.jobs.values() for alert in job.open_alerts()]

    def last_heard(self) -> dict[str, float]:
        """By host."""
        return {sender.host: sender.heard for sender in sorted(self.senders.values(), key=lambda one: one.heard)}

    def _hear(
        self, sender: Sender, report: Report, summary: NodeSummary, now: float, unix_offset: float
    ) -> Iterator[Ruling]:
        key, at = (summary.uid, summary.launch), sender.made_at(report)
        job = self.jobs.get(key)
        if not (part := job.parts.get((report.sender, summary.part)) if job else None):
            if report.sequence < sender.highest and not summary.end:  # its job may have ended since
                self.dropped["late"] += 1
                return
            if self._parts_of[report.sender] >= MAX_PARTS_A_SENDER:
                self.dropped["quota"] += 1
                return
            if job and job.has_had(summary):
                yield from self._finish(key, now, unix_offset)
            job = self.jobs.get(key) or self.jobs.setdefault(key, WholeJob(summary, self._settings, now))
            job.join(part := Part(report.host, report.sender, summary))
            self._parts_of[report.sender] += 1
        assert job
        yield from job.hear(part, summary, at, sender.clock_offset, sender.skew(report, unix_offset), now + unix_offset)
        if summary.end and job.is_over(now):
            yield from self._finish(key, now, unix_offset)

    def _finish(self, key: tuple[int, str], now: float, unix_offset: float) -> list[Ruling]:
        job = self.jobs.pop(key)
        self._parts_of.subtract(part.sender for part in job.parts.values())
        return list(job.finish(now, unix_offset))

    def _forget_senders(self, now: float) -> None:
        """Of each host's silent ones only the latest stays, so that the host can be named."""
        latest = self.last_heard()
        for name, sender in list(self.senders.items()):
            superseded = sender.heard < latest[sender.host] and now - sender.heard > 10 * SILENT_NODE_SECONDS
            if superseded or now - sender.heard > _FORGET_SENDER_SECONDS:
                del self.senders[name]
                self._parts_of.pop(name, None)
