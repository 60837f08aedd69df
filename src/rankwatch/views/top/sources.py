"""Where `top` learns of jobs: the node's daemon, the user's own runs, or the site's judge.

Each of them decides what the caller may see, so nothing is hidden here.
"""

import os
import re
import socket
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

import msgspec

from rankwatch.agent.settings.config import Config
from rankwatch.judge.transport.questions import JudgeAddress
from rankwatch.records.alert import Alert, AlertState
from rankwatch.records.errors import RankwatchError
from rankwatch.records.job_summary import JobSummary
from rankwatch.records.snapshot import SNAPSHOT_VERSION, SOCKET_NAME, Snapshot
from rankwatch.records.status import RunningJob
from rankwatch.sources.users import peer_uid
from rankwatch.store.status_file import read_status, status_path
from rankwatch.summary.symbols import explained, time_limit
from rankwatch.summary.whole_job import summary_of
from rankwatch.views.job import ask_judge, find_job
from rankwatch.wording.text import program_of

_NAMING_SECONDS = 0.03  # at each refresh, since `top` may share a core with a rank
_EXPLAINED_ALERTS = 20
_PATIENCE_SECONDS = 5.0
_RUN_SOCKET = re.compile(rb"(?m)^\S+ \S+ \S+ 00010000 \S+ \S+ +\d+ (/(?:.*/)?rankwatch-\w+/%b)$" % SOCKET_NAME.encode())


@dataclass(frozen=True, slots=True)
class Detail:
    summary: JobSummary | None
    as_of: float | None = None  # to when it reaches, in Unix seconds, while the job runs
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class ListedJob:
    key: tuple[object, ...]  # the same in every listing
    job: RunningJob
    open_alerts: list[Alert]
    detail: Callable[[], Detail] | None  # None for another user's


@dataclass(slots=True)
class Listing:
    places: list[str] = field(default_factory=list)  # that have answered
    jobs: list[ListedJob] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class Source(Protocol):
    def listing(self) -> Listing:
        """It may wait, and raises RankwatchError or OSError if there is no answer."""


@dataclass(frozen=True, slots=True)
class NodeDaemon:
    config: Config
    expected: bool = True  # if not, it is no problem that none runs

    def listing(self) -> Listing:
        if not (self.expected or status_path(self.config.socket).exists()):
            return Listing()
        status = read_status(self.config.socket)
        only_uid = None if status.sees_all_jobs else os.geteuid()
        jobs = _listed([*status.jobs, *status.other_jobs], status.open_alerts, self._detail, only_uid)
        problems = [f"problem with the {part}: {why}" for part, why in status.problems.items()]
        return Listing([status.host], jobs, problems)

    def _detail(self, job: RunningJob) -> Detail:
        problems: list[str] = []
        record = find_job(job.job_id, job.uid, self.config, problems.append)
        return Detail(record.summary, record.as_of, next(iter(problems), None))


@dataclass(frozen=True, slots=True)
class SiteJudge:
    judge: JudgeAddress

    def listing(self) -> Listing:
        answer = self.judge.ask_running()
        jobs = _listed(answer.running, answer.alerts, self._detail, None)
        return Listing([f"the judge at {self.judge.endpoint}"], jobs)

    def _detail(self, job: RunningJob) -> Detail:
        record = ask_judge(job.job_id, job.uid, self.judge)
        return Detail(record.summary, record.as_of)


def _listed(
    jobs: Sequence[RunningJob], alerts: Sequence[Alert], detail: Callable[[RunningJob], Detail], only_uid: int | None
) -> list[ListedJob]:
    by_run = defaultdict(list)
    for alert in alerts:
        by_run[alert.uid, alert.run].append(alert)
    return [
        ListedJob(
            (job.uid, job.job_id, job.run), job, by_run[job.uid, job.run],
            partial(detail, job) if only_uid in (None, job.uid) else None,
        )
        for job in jobs
    ]  # fmt: skip


class OwnRuns:
    """The caller's `rankwatch run`s on this node."""

    def __init__(self, find: Callable[[], list[Path]] | None = None) -> None:
        self._find = find or own_run_sockets

    def listing(self) -> Listing:
        listing = Listing()
        for path in self._find():
            try:
                if snapshot := read_snapshot(path):
                    listing.jobs.append(_of_run(path, snapshot))
                    listing.places = [snapshot.command[1].host]
            except RankwatchError as error:
                listing.problems.append(str(error))
        return listing


def own_run_sockets(table: Path = Path("/proc/net/unix")) -> list[Path]:
    """The kernel's list finds a run whatever its TMPDIR is, and has none that has died."""
    found = []
    for path in (Path(os.fsdecode(name)) for name in _RUN_SOCKET.findall(table.read_bytes())):
        with suppress(OSError):
            found += [path] * (path.lstat().st_uid == os.geteuid())
    return found


def read_snapshot(path: Path) -> Snapshot | None:
    """None if the run has just ended, has yet to take one, or is another user's."""

    class Versioned(msgspec.Struct):
        version: int

    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PATIENCE_SECONDS)
            connection.connect(str(path))
            with connection.makefile("rb") as stream:
                data = stream.read() if peer_uid(connection) == os.geteuid() else b""
        if data and (version := msgspec.msgpack.decode(data, type=Versioned).version) != SNAPSHOT_VERSION:
            raise ValueError(f"it has format {version}, and this release reads {SNAPSHOT_VERSION}")
        return msgspec.msgpack.decode(data, type=Snapshot) if data else None
    except (FileNotFoundError, ConnectionError):
        return None
    except (TimeoutError, BlockingIOError):
        raise RankwatchError(f"the run at {path} does not answer; it may be suspended") from None
    except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
        raise RankwatchError(f"cannot read the run at {path}: {error}") from None


def _of_run(path: Path, snapshot: Snapshot) -> ListedJob:
    (command, account), ends = snapshot.command, snapshot.ends
    largest = max(ends, key=lambda end: end.profile.ranks, default=None)
    closed = [alert for alert in snapshot.alerts if alert.state == AlertState.CLOSED]
    job = RunningJob(
        job_id=command.job_id, step=None, account=None, run=str(path), uid=command.uid, user=snapshot.user,
        program=program_of((largest or command).program, largest.accounts if largest else [account]),
        ranks=largest.profile.ranks if largest else 0,
        ranks_here=largest.profile.ranks_read if largest else 0, seconds=account.seconds, faults=len(closed),
        lost_seconds=sum(alert.lost_seconds for alert in closed),
    )  # fmt: skip
    as_of = None if command.exit else account.start + account.seconds
    still_open = [alert for alert in snapshot.alerts if alert.state != AlertState.CLOSED]
    return ListedJob((path,), job, still_open, lambda: Detail(summary_of(snapshot), as_of))


def gather(sources: Sequence[Source]) -> Listing:
    """One that fails costs only its own jobs."""
    whole = Listing()
    for source in sources:
        try:
            listing = source.listing()
        except (RankwatchError, OSError) as error:
            listing = Listing(problems=[str(error)])
        whole.places += [place for place in listing.places if place not in whole.places]
        whole.jobs += listing.jobs
        whole.problems += listing.problems
    whole.jobs.sort(key=lambda one: (not one.open_alerts, not one.detail, len(one.job.job_id), one.job.job_id))
    return whole


def detail_of(job: ListedJob) -> Detail:
    try:
        with time_limit(_NAMING_SECONDS):
            detail = job.detail() if job.detail else Detail(None)
        with time_limit(_NAMING_SECONDS):  # the pages then find the alerts' places named
            for alert in detail.summary.alerts[-_EXPLAINED_ALERTS:] if detail.summary else ():
                explained(alert)
        return detail
    except (RankwatchError, OSError) as error:
        return Detail(None, problem=str(error))
