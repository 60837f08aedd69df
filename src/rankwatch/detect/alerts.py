"""Turns one job's episodes into one alert a fault."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rankwatch.detect.episodes import Episode
from rankwatch.detect.evidence import Blame
from rankwatch.detect.jobs import Job
from rankwatch.detect.paging import pages
from rankwatch.records.alert import Alert, Culprit
from rankwatch.records.settings import DetectionSettings

TypeOf = Callable[[dict[str, float]], tuple[str, float]]

_WAIT_FOR_CULPRIT_SECONDS = 0.7


def alert_id(host: str, job: Job, tid: int, first_window: int) -> str:
    """Made from the inputs alone, so that a replay gives the same."""
    return hashlib.blake2b(repr((host, job.uid, job.run, tid, first_window)).encode(), digest_size=8).hexdigest()


@dataclass(slots=True, eq=False)
class _Fault:
    id: str
    start: float
    clock_offset: float  # from monotonic to Unix time, fixed so that a step of the clock cannot bend the period
    lead: Episode  # the one that lost most
    blame: Blame
    growing: list[Episode] = field(default_factory=list)
    ranks: set[int] = field(default_factory=set)
    cpus: set[int] = field(default_factory=set)
    end: float = 0.0
    lost_by_ended: float = 0.0
    severity_sent: str | None = None

    def takes(self, episode: Episode) -> bool:
        """Ranks that share a culprit are one fault, and so are the threads of one rank."""
        if episode.culprit_pid is not None and episode.culprit_pid == self.lead.culprit_pid:
            return True
        return any(episode.thread.rank is other.thread.rank for other in self.growing)

    def absorb(self) -> None:
        for episode in self.growing:
            self.ranks.add(episode.thread.rank.rank)
            if episode.ended:
                self.cpus.add(episode.cpu)
            self.start, self.end = min(self.start, episode.start), max(self.end, episode.end)
            self.lost_by_ended += episode.lost_seconds if episode.ended else 0.0
        self.lead = max([self.lead, *self.growing], key=lambda episode: episode.lost_seconds)
        self.blame = self.lead.blame or self.blame
        self.growing = [episode for episode in self.growing if not episode.ended]

    @property
    def lost_seconds(self) -> float:
        return self.lost_by_ended + sum(episode.lost_seconds for episode in self.growing)


class JobAlerts:
    def __init__(self, job: Job, settings: DetectionSettings, type_of: TypeOf) -> None:
        self._job = job
        self.settings = settings
        self._type_of = type_of
        self._waiting: list[Episode] = []
        self._faults: list[_Fault] = []
        self._own_doing_reported: set[int | None] = set()

    def add(self, episode: Episode) -> None:
        self._waiting.append(episode)

    def discard(self, episode: Episode) -> None:
        if episode in self._waiting:
            self._waiting.remove(episode)

    def open_alerts(self) -> list[Alert]:
        return [self._alert(fault, "open") for fault in self._faults]

    def advance(self, now: float, clock_offset: float) -> Iterator[Alert]:
        """Yields the alerts that open, rise in severity or close."""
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
                self._job.faults += 1
                self._job.lost_seconds += fault.lost_seconds
                yield self._alert(fault, "closed")

    def _blame_when_ready(self, episode: Episode, now: float) -> Blame | None:
        blame = episode.blame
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
        if not fault:
            if blame.cause in ("own_job", "io") and not self._is_news(blame):
                return False
            identity = alert_id(self.settings.host, self._job, episode.thread.tid, episode.first_window)
            fault = _Fault(identity, episode.start, clock_offset, episode, blame)
            self._faults.append(fault)
        fault.growing.append(episode)
        return True

    def _is_news(self, blame: Blame) -> bool:
        """A job's own I/O, and each of its own threads, is reported once: the second time tells nothing new."""
        before = len(self._own_doing_reported)
        self._own_doing_reported.add(blame.taker.latest.tid if blame.taker and blame.cause == "own_job" else None)
        return len(self._own_doing_reported) > before

    def _severity(self, fault: _Fault) -> str:
        return (
            "page" if fault.severity_sent == "page" or pages(fault.blame, fault.lost_seconds, self.settings) else "info"
        )

    def _alert(self, fault: _Fault, state: str) -> Alert:
        lead, alone = fault.lead, len(fault.ranks) == 1
        one_core = len(fault.cpus | {episode.cpu for episode in fault.growing}) == 1
        kind, confidence = self._type_of(lead.features())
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
            rank=lead.thread.rank.rank if alone else None,
            ranks=sorted(fault.ranks),
            pid=lead.thread.rank.pid if alone else None,
            cpu=lead.cpu if lead.cpu >= 0 and (alone or one_core) else None,
            start=round(fault.start + fault.clock_offset, 3),
            end=round(fault.end + fault.clock_offset, 3) if state == "closed" else None,
            lost_seconds=round(fault.lost_seconds, 3),
            abnormality=round(lead.abnormality, 1),
            culprit=Culprit(suspect.pid, suspect.tid, suspect.comm, suspect.uid) if suspect else None,
        )
