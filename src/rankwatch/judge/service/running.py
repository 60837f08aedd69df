"""The accounts of a site's running jobs, kept ready as rows so that a list of them asks no node."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from rankwatch.judge.core.job import WholeJob
from rankwatch.judge.core.so_far import Rounds
from rankwatch.records.entries import Entry
from rankwatch.records.job_list import JobRow, hosts_of
from rankwatch.records.node_summary import NodeRequest
from rankwatch.records.profile import JobEnd
from rankwatch.records.scheduled import ScheduledJob
from rankwatch.records.status import RunningJob
from rankwatch.summary.job_row import job_row

MAX_RESTS = 65_536

_FIRST_AGE_SECONDS, _LONGEST_PAUSE_SECONDS = 10.0, 300.0
_SILENT_SECONDS = 700.0  # a node reports each job at least every five minutes
_NODES_A_SECOND = 100  # that are asked while nobody is waiting for the answer
_ROW_SECONDS_A_SECOND = 0.03

_Key = tuple[int, str]  # a uid and a job id


@dataclass(slots=True)
class _Launch:
    began: float
    due: float
    end: JobEnd | None = None


@dataclass(slots=True)
class _Job:
    rests: dict[str, tuple[ScheduledJob, float]] = field(default_factory=dict)  # with when each came, by host
    launches: list[WholeJob] = field(default_factory=list)
    row: tuple[JobRow, list[str]] | None = None


class RunningJobs:
    """A launch's nodes are asked whenever its age has doubled. They send `rests`, the time outside MPI, unasked."""

    def __init__(
        self, launches: Mapping[tuple[int, str], WholeJob], rounds: Rounds, user_name: Callable[[int], str | None]
    ) -> None:
        self._all_launches, self._rounds, self._user_name = launches, rounds, user_name
        self._launches: WeakKeyDictionary[WholeJob, _Launch] = WeakKeyDictionary()
        self._jobs: dict[_Key, _Job] = {}
        self._stale: dict[_Key, None] = {}  # the oldest first
        self._rests = 0
        self._stepped, self._allowance = 0.0, 0.0

    def note(self, rest: ScheduledJob, now: float) -> None:
        job = self._jobs.setdefault(key := (rest.uid, rest.job_id), _Job())
        self._rests -= len(job.rests)
        if rest.is_running and self._rests < MAX_RESTS:
            job.rests[rest.host] = replace(rest, user=self._user_name(rest.uid)), now
        elif rest.rest.scope == "script":
            job.rests.clear()
        else:
            job.rests.pop(rest.host, None)
        self._rests += len(job.rests)
        self._stale[key] = None

    def step(self, now: float) -> list[NodeRequest]:
        """It may be called at any rate, and works once a second."""
        if now - self._stepped < 1:
            return []
        self._stepped, self._allowance = now, min(self._allowance + _NODES_A_SECOND, _NODES_A_SECOND)
        self._regroup(now)
        requests = [
            request for key, job in self._jobs.items() for one in job.launches for request in self._ask(key, one, now)
        ]
        until = time.monotonic() + _ROW_SECONDS_A_SECOND
        while self._stale and time.monotonic() < until:
            del self._stale[key := next(iter(self._stale))]
            if job := self._jobs.get(key):
                job.row = self._row_of(job)
        return requests

    def rows(self, uid: int | None) -> list[tuple[JobRow, list[str]]]:
        return [job.row for job in self._of(uid, None) if job.row and (job.rests or job.launches)]

    def rests(self, uid: int | None, job_id: str) -> list[ScheduledJob]:
        return [rest for job in self._of(uid, job_id) for rest, _ in job.rests.values()]

    def without_launch(self, uid: int | None, job_id: str | None = None) -> list[RunningJob]:
        waiting = (job.rests.values() for job in self._of(uid, job_id) if job.rests and not job.launches)
        return [min((rest for rest, _ in own), key=lambda rest: rest.start).as_running(time.time()) for own in waiting]

    def _of(self, uid: int | None, job_id: str | None) -> Iterator[_Job]:
        return (job for key, job in self._jobs.items() if uid in (None, key[0]) and job_id in (None, key[1]))

    def _regroup(self, now: float) -> None:
        launches = defaultdict(list)
        for launch in self._all_launches.values():
            launches[launch.uid, launch.job_id].append(launch)
        for key in launches.keys() | self._jobs.keys():
            job = self._jobs.get(key) or self._jobs.setdefault(key, _Job())
            job.rests = {host: pair for host, pair in job.rests.items() if now - pair[1] < _SILENT_SECONDS}
            if job.launches != (own := launches.get(key, [])):
                job.launches, self._stale[key] = own, None
            if not (job.rests or job.launches):
                del self._jobs[key]
        self._rests = sum(len(job.rests) for job in self._jobs.values())

    def _ask(self, key: _Key, launch: WholeJob, now: float) -> list[NodeRequest]:
        known = self._launches.get(launch) or self._launches.setdefault(launch, _Launch(now, now + _FIRST_AGE_SECONDS))
        if not self._rounds.awaits(launch, now) and (end := self._rounds.end_of(launch)) is not known.end:
            known.end, self._stale[key] = end, None
        if now < known.due or self._allowance <= 0:
            return []
        known.due = now + min(now - known.began, _LONGEST_PAUSE_SECONDS)
        self._allowance -= len(launch.parts)
        return self._rounds.ask(launch, now)

    def _row_of(self, job: _Job) -> tuple[JobRow, list[str]] | None:
        ends = (self._rounds.end_of(launch) for launch in job.launches)
        entries: list[Entry] = [replace(end, user=self._user_name(end.uid)) for end in ends if end]
        if len(entries) < len(job.launches) or not (entries or job.rests):
            return None
        entries += [rest for rest, _ in job.rests.values()]
        alerts = [alert for launch in job.launches for alert in launch.open_alerts()]
        return job_row([*entries, *alerts]), sorted(hosts_of(entries))
