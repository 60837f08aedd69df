"""Keeps the status up to date: in a file for everyone, and whole for those who ask."""

import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rankwatch.agent.access import Access
from rankwatch.agent.health import Health
from rankwatch.agent.job_ends.earlier_faults import EarlierFaults
from rankwatch.agent.query_server import QueryServer
from rankwatch.agent.settings.config import Config
from rankwatch.agent.sinks.dispatch import Message
from rankwatch.agent.sinks.history import RECENT
from rankwatch.agent.so_far import SoFar
from rankwatch.agent.users import UserNames
from rankwatch.background import Fallible
from rankwatch.detect.engine import Engine
from rankwatch.observe.state.jobs import Job
from rankwatch.records.alert import Alert, AlertState
from rankwatch.records.profile import JobEnd
from rankwatch.records.status import RunningJob, Status
from rankwatch.sources import procfs
from rankwatch.store.history import Past
from rankwatch.store.status_file import StatusFile
from rankwatch.wording.text import printable


@dataclass(eq=False)
class StatusWriter:
    config: Config
    addresses: Callable[[], tuple[str, str]]  # for subscribers, and of the metrics
    engine: Engine
    health: Health
    users: UserNames
    past: Past
    earlier: EarlierFaults
    access: Access
    so_far: SoFar
    pause_seconds: float = 0.0

    def __post_init__(self) -> None:
        config, boundary = self.config, self.engine.boundary
        self._started, self._sees_other_users = time.time(), not procfs.hides_other_users()
        self._alerts, self._ends = deque(self.past.alerts, RECENT), deque(self.past.ends, RECENT)
        self._file, self._writing = StatusFile(config.socket), Fallible("status")
        self._queries = QueryServer(
            config.socket, config.state, lambda: self._latest, self.so_far, self.access, boundary
        )
        self.health.others |= {"queries": self._queries, "status": self._writing}

    def emit(self, message: Message) -> None:
        match message:
            case Alert(state=AlertState.CLOSED):
                self._alerts.append(message)
            case JobEnd():
                self._ends.append(message)

    def write(self) -> None:
        config, problems, repairs = self.config, self.health.problems(), self.health.repairs.recent()
        publish, metrics = self.addresses()
        self._latest: Status = Status(
            host=config.host,
            pid=os.getpid(),
            started=round(self._started, 3),
            time=round(time.time(), 3),
            monotonic=round(time.monotonic(), 3),
            pause_seconds=self.pause_seconds,
            publish=publish,
            metrics=metrics,
            state=config.state and str(Path(config.state).absolute()),
            job_folder=config.job_folder and str(Path(config.job_folder).absolute()),
            sees_other_users=self._sees_other_users,
            problems={part: printable(text) for part, text in (repairs | problems).items()},
            repaired=tuple(part for part in repairs if part not in problems),
            jobs=list(map(self._running, self.engine.jobs.values())),
            other_jobs=self._other_jobs(),
            open_alerts=list(map(self.users.with_user, self.engine.open_alerts())),
            recent_alerts=list(self._alerts),
            recent_ends=list(self._ends),
        )
        self._queries.keep()
        try:
            self._file.write(self.access.viewer(None).status(self._latest))
            self._writing.note_problem(None)
        except (OSError, UnicodeError) as error:
            self._writing.note_problem(str(error))

    def close(self) -> None:
        self._queries.close()
        self._file.close()

    def _other_jobs(self) -> list[RunningJob]:
        launched = {(job.uid, job.job_id) for job in self.engine.jobs.values()}
        return [
            RunningJob(
                job_id=job_id, step=None, account=account, run="", uid=uid, user=self.users.of(uid), program=program,
                ranks=0, ranks_here=0, seconds=round(max(time.monotonic() - start, 0), 1), faults=0, lost_seconds=0.0,
            )
            for (uid, job_id), (start, program, account) in self.engine.accounts.scheduled.outlines().items()
            if (uid, job_id) not in launched
        ]  # fmt: skip

    def _running(self, job: Job) -> RunningJob:
        seconds = max(time.monotonic() - min(rank.init_ns for rank in job.ranks.values()) * 1e-9, 0)
        faults, lost_seconds = self.earlier.of(job.uid, job.run, time.time() - seconds)
        return RunningJob(
            job_id=job.job_id,
            step=job.step,
            account=job.account,
            run=job.run,
            uid=job.uid,
            user=self.users.of(job.uid),
            program=job.program,
            ranks=job.size,
            ranks_here=len(job.ranks),
            seconds=round(seconds, 1),
            faults=job.faults + faults,
            lost_seconds=round(job.lost_seconds + lost_seconds, 3),
        )
