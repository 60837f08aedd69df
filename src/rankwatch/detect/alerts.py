"""Turns one job's episodes into one alert a fault."""

import hashlib
from collections.abc import Callable, Iterator

from rankwatch.detect.episodes import Episode, Loss
from rankwatch.detect.evidence import Blame
from rankwatch.detect.faults import OWN_CAUSES, Fault
from rankwatch.detect.jobs import Job
from rankwatch.detect.paging import pages
from rankwatch.records.alert import Alert, Culprit
from rankwatch.records.settings import DetectionSettings

TypeOf = Callable[[dict[str, float]], tuple[str, float]]

_WAIT_FOR_CULPRIT_SECONDS = 0.7
_NEWS_FACTOR = 2.0
_TYPES = {"slow": "slow", "stuck": "hang", "deadlock": "hang", "crowded": "cpu"}


def alert_id(host: str, job: Job, *key: object) -> str:
    """Made from the inputs alone, so that a replay gives the same."""
    return hashlib.blake2b(repr((host, job.uid, job.run, *key)).encode(), digest_size=8).hexdigest()


class JobAlerts:
    def __init__(self, job: Job, settings: DetectionSettings, type_of: TypeOf) -> None:
        self._job = job
        self.settings = settings
        self._type_of = type_of
        self._waiting: list[Episode] = []
        self._faults: list[Fault] = []
        self._reported: dict[object, float] = {}  # the job's own doings, with the most that each has cost

    def add(self, episode: Episode) -> None:
        self._waiting.append(episode)

    def discard(self, episode: Episode) -> None:
        if episode in self._waiting:
            self._waiting.remove(episode)

    def open_alerts(self) -> list[Alert]:
        return [self._alert(fault, "open") for fault in self._faults]

    def advance(self, now: float, clock_offset: float) -> Iterator[Alert]:
        """Yields the alerts that open, rise in severity or close."""
        if not self._waiting and not self._faults:
            return
        for episode in list(self._waiting):
            if (blame := self._blame_when_ready(episode, now)) and self._report(episode, blame, clock_offset):
                self._waiting.remove(episode)
        self._waiting = [episode for episode in self._waiting if not episode.ended]

        for fault in list(self._faults):
            fault.absorb()
            if fault.severity_sent != (severity := self._severity(fault)):
                fault.severity_sent = severity
                yield self._alert(fault, "open")
            if not fault.growing and not any(fault.takes(episode) for episode in self._waiting):
                self._faults.remove(fault)
                if fault.blame.cause in self._reported:
                    self._reported[fault.blame.cause] = max(self._reported[fault.blame.cause], fault.lead.lost_seconds)
                self._job.faults += 1
                self._job.lost_seconds += fault.lost_seconds
                yield self._alert(fault, "closed")

    def _blame_when_ready(self, episode: Episode, now: float) -> Blame | None:
        blame = episode.blame
        if episode.finding != "taken":
            return blame
        if not blame or episode.lost_seconds < self.settings.min_lost_seconds:
            return None
        no_more_to_learn = (
            episode.ended
            or not self.settings.proc_sampling
            or (blame.taker and blame.taker.measured)
            or now - episode.start >= _WAIT_FOR_CULPRIT_SECONDS
        )
        return blame if no_more_to_learn else None

    def _report(self, episode: Episode, blame: Blame, clock_offset: float) -> bool:
        fault = next((fault for fault in self._faults if fault.takes(episode)), None)
        if blame.cause in OWN_CAUSES and not self._note_own_doing(episode, blame) and not fault:
            return False
        if not fault:
            identity = alert_id(self.settings.host, self._job, *episode.key)
            fault = Fault(identity, episode.start, clock_offset, episode, blame)
            self._faults.append(fault)
        fault.growing.append(episode)
        return True

    def _note_own_doing(self, episode: Episode, blame: Blame) -> bool:
        """Whether it is news. Crowding and each own thread are so once, and a stall whenever it is far worse."""
        if blame.cause == "own_job":
            key: object = blame.taker.latest.tid if blame.taker else episode.finding
            news = key not in self._reported
        else:
            key = blame.cause
            news = episode.lost_seconds > _NEWS_FACTOR * self._reported.get(key, 0.0)
        self._reported.setdefault(key, episode.lost_seconds)
        return news

    def _severity(self, fault: Fault) -> str:
        return "page" if fault.severity_sent == "page" or pages(fault, self.settings) else "info"

    def _alert(self, fault: Fault, state: str) -> Alert:
        lead, alone = fault.lead, len(fault.ranks) == 1
        one_core = len(fault.cpus | {episode.cpu for episode in fault.growing}) == 1
        if isinstance(lead, Loss) and fault.blame.cause not in ("quota", "io"):
            kind, confidence = self._type_of(lead.features())
        else:  # these follow from rules, and no classifier doubts them
            kind, confidence = _TYPES.get(lead.finding, "unknown"), 1.0
        suspect = fault.blame.taker.latest if fault.blame.taker else None
        return Alert(
            id=fault.id,
            state=state,
            type=kind,
            cause=fault.blame.cause,
            severity=self._severity(fault),
            confidence=round(confidence, 2),
            host=self.settings.host,
            job_id=self._job.job_id,
            step=self._job.step,
            account=self._job.account,
            run=self._job.run,
            uid=self._job.uid,
            rank=lead.ranks[0].rank if alone else None,
            ranks=sorted(fault.ranks),
            pid=lead.ranks[0].pid if alone else None,
            cpu=lead.cpu if lead.cpu >= 0 and (alone or one_core) else None,
            start=round(fault.start + fault.clock_offset, 3),
            end=round(fault.end + fault.clock_offset, 3) if state == "closed" else None,
            lost_seconds=round(fault.lost_seconds, 3),
            abnormality=round(lead.abnormality, 1),
            culprit=Culprit(suspect.pid, suspect.tid, suspect.comm, suspect.uid) if suspect else None,
            evidence=fault.evidence(),
        )
