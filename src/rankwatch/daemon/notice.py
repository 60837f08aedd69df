"""Keeps the status file up to date."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from rankwatch.daemon.config import Config
from rankwatch.daemon.health import Health
from rankwatch.daemon.outlets import Outlets
from rankwatch.detect.detector import Detector
from rankwatch.detect.jobs import Job
from rankwatch.records.status import RunningJob, Status
from rankwatch.store.status_file import status_path, write_status

log = structlog.get_logger()


@dataclass(slots=True)
class Notice:
    config: Config
    publish: str
    metrics: str
    detector: Detector
    outlets: Outlets
    health: Health
    _started: float = field(default_factory=time.time)
    _sees_other_users: bool = field(default_factory=lambda: os.access("/proc/1/stat", os.R_OK))
    _failing: bool = False

    def post(self) -> None:
        config, archive = self.config, self.outlets.archive
        status = Status(
            host=config.host,
            pid=os.getpid(),
            started=round(self._started, 3),
            time=round(time.time(), 3),
            monotonic=round(time.monotonic(), 3),
            publish=self.publish,
            metrics=self.metrics,
            state=config.state and str(Path(config.state).absolute()),
            job_folder=config.job_folder and str(Path(config.job_folder).absolute()),
            sees_other_users=self._sees_other_users,
            problems=self.health.problems(),
            jobs=list(map(self._running, self.detector.jobs.values())),
            open_alerts=list(map(self.outlets.with_user, self.detector.open_alerts())),
            recent_alerts=list(archive.recent_alerts),
            recent_ends=list(archive.recent_ends),
        )
        try:
            write_status(config.socket, status)
            self._failing = False
        except (OSError, UnicodeError) as error:
            if not self._failing:
                log.error("stopped_working", part="status", reason=str(error))
            self._failing = True

    def close(self) -> None:
        with suppress(OSError):
            status_path(self.config.socket).unlink()

    def _running(self, job: Job) -> RunningJob:
        return RunningJob(
            job_id=job.job_id,
            step=job.step,
            account=job.account,
            run=job.run,
            uid=job.uid,
            user=self.outlets.users.of(job.uid),
            program=job.program,
            ranks=job.size,
            ranks_here=len(job.ranks),
            seconds=round(max(time.monotonic() - min(rank.init_ns for rank in job.ranks.values()) * 1e-9, 0), 1),
            faults=job.faults,
            lost_seconds=round(job.lost_seconds, 3),
        )
