"""Turns a job's findings into alerts that open, rise in severity and close."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

from rankwatch.detect.alerting.merging import OWN_CAUSES, Fault
from rankwatch.detect.alerting.rules import RULES
from rankwatch.detect.alerting.severity import is_ignored, service_of, severity_of
from rankwatch.observe.constants import GREAT_SLOWDOWN, NEWS_FACTOR
from rankwatch.records.alert import Alert, Cause, Culprit, FaultType
from rankwatch.records.finding import Finding
from rankwatch.records.inputs import Suspect
from rankwatch.records.settings import DetectionSettings

TypeOf = Callable[[dict[str, float]], tuple[str, float]]

_LISTED_PARENTS = 8


class Job(Protocol):
    """A node's part of a job, or the whole of it."""

    uid: int
    size: int
    held_cores: int  # by all of its ranks; 0 if that is not known
    run: str
    job_id: str
    step: str | None
    account: str | None


def alert_of(job: Job, host: str) -> Callable[..., Alert]:
    """Makes alerts whose keys about the job are filled in."""
    return partial(
        Alert,
        host=host,
        job_id=job.job_id,
        step=job.step,
        account=job.account,
        run=job.run,
        uid=job.uid,
        job_ranks=job.size,
        job_cores=job.held_cores or None,
    )


def alert_id(host: str, job: Job, *key: object) -> str:
    """Made from the inputs alone, so that a replay gives the same."""
    return hashlib.blake2b(repr((host, job.uid, job.run, *key)).encode(), digest_size=8).hexdigest()


class JobAlerts:
    def __init__(self, job: Job, settings: DetectionSettings, type_of: TypeOf) -> None:
        self._job = job
        self.settings = settings
        self._type_of = type_of
        self._waiting: dict[object, Finding] = {}  # by key, the oldest first: those that are in no fault yet
        self._faults: list[Fault] = []
        self._reported: dict[object, float] = {}  # the job's own doings, with the most that each has cost

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._faults

    def open_alerts(self) -> list[Alert]:
        return [self._alert(fault, "open") for fault in self._faults]

    def advance(self, findings: list[Finding], clock_offset: float) -> Iterator[Alert]:
        """Takes all of this tick's findings, and yields the alerts that open, rise in severity or close."""
        by_key: dict[object, Finding] = {finding.key: finding for finding in findings}
        for fault in self._faults:
            fault.renew(by_key)
        taken = {finding.key for fault in self._faults for finding in fault.growing}
        keys, self._waiting = [key for key in self._waiting | by_key if key in by_key and key not in taken], {}
        for finding in (by_key[key] for key in keys):
            certain = not finding.tentative or any(fault.explains(finding) for fault in self._faults)
            reported = finding.cause and certain and self._report(finding, clock_offset)
            if not reported and not finding.ended:
                self._waiting[finding.key] = finding
        for fault in list(self._faults):
            fault.absorb()
            if fault.severity_sent is not (severity := severity_of(fault, self.settings, self._job.uid)):
                fault.severity_sent = severity
                yield self._alert(fault, "open")
            if not fault.growing and not any(map(fault.takes, self._waiting.values())):
                yield self._close(fault)

    def _report(self, finding: Finding, clock_offset: float) -> bool:
        fault = next((fault for fault in self._faults if fault.takes(finding)), None)
        told_once = finding.cause in OWN_CAUSES and RULES[finding.kind].type is not FaultType.HANG
        if told_once and not self._note_own_doing(finding) and not fault:
            return False
        if not fault:
            fault = Fault(alert_id(self.settings.host, self._job, *finding.key), finding.start, clock_offset, finding)
            self._faults.append(fault)
        fault.growing.append(finding)
        return True

    def _note_own_doing(self, finding: Finding) -> bool:
        """Whether it is news. Crowding and each own thread are so once, and a stall whenever it is far worse."""
        if finding.cause is Cause.OWN_JOB:
            key: object = finding.culprit.tid if finding.culprit else finding.kind
            if finding.measurements.get("slowdown", 1.0) >= GREAT_SLOWDOWN:  # that is news once for each rank
                self._reported.setdefault(key, finding.lost_seconds)
                key = finding.victims[0].rank, finding.kind
            news = key not in self._reported
        else:
            key = finding.cause
            news = finding.lost_seconds > NEWS_FACTOR * self._reported.get(key, 0.0)
        self._reported.setdefault(key, finding.lost_seconds)
        return news

    def _close(self, fault: Fault) -> Alert:
        self._faults.remove(fault)
        if fault.cause in self._reported:
            self._reported[fault.cause] = max(self._reported[fault.cause], fault.lead.lost_seconds)
        return self._alert(fault, "closed")

    def _alert(self, fault: Fault, state: str) -> Alert:
        lead, culprit, alone = fault.lead, fault.lead.culprit, len(fault.ranks) == 1
        one_core = len(fault.cpus | {finding.cpu for finding in fault.growing}) == 1
        by_rule = RULES[lead.kind].type
        fault_type, confidence = (by_rule, 1.0) if by_rule else self._type_of(dict(lead.culprit_features))
        return alert_of(self._job, lead.hosts[0] if lead.hosts else self.settings.host)(
            id=fault.id,
            state=state,
            type=fault_type,
            cause=fault.cause,
            severity=severity_of(fault, self.settings, self._job.uid),
            confidence=round(confidence, 2),
            rank=lead.victims[0].rank if alone else None,
            ranks=sorted(fault.ranks),
            pid=lead.victims[0].pid or None if alone else None,
            cpu=lead.cpu if alone or one_core else None,
            start=round(fault.start + fault.clock_offset, 3),
            end=round(fault.end + fault.clock_offset, 3) if state == "closed" else None,
            lost_seconds=round(fault.lost_seconds, 3),
            abnormality=round(lead.abnormality, 1),
            culprit=self._culprit(culprit) if culprit else None,
            evidence=fault.evidence(),
        )

    def _culprit(self, one: Suspect) -> Culprit:
        origin = one.parents[:_LISTED_PARENTS], one.cgroup or None, service_of(one.cgroup)
        return Culprit(one.pid, one.tid, one.comm, one.uid, *origin, is_ignored(one, self.settings))
