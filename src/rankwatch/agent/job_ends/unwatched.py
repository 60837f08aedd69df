"""Counts the scheduler's jobs from which no rank was heard, by the links that the Slurm hooks leave."""

import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from rankwatch.agent.upkeep.repairs import Repairs
from rankwatch.background import Fallible
from rankwatch.records.unwatched import Unwatched
from rankwatch.wording.findings import WHY_UNWATCHED

_MAX_LINKS_A_SCAN = 256
_MAX_JOBS_A_USER = 4096
_SWEEP_SECONDS = 3600.0
_FORGET_SECONDS = 60 * 86_400.0

_MARKS = {"preloaded": "no_events"} | {
    reason: reason for reason in WHY_UNWATCHED if reason not in ("no_events", "no_tasks")
}
_JOB_ID = re.compile(r"\d{1,20}", re.ASCII)


class UnwatchedJobs(Fallible):
    """Tasks leave `jobs/ID.MARK`. The Epilog leaves `ended/ID`, which points to the owner's uid."""

    def __init__(self, socket: Path, host: str, repairs: Repairs) -> None:
        super().__init__("slurm_marks")
        self._repairs = repairs
        self.marks, self._ended = socket.parent / "jobs", socket.parent / "ended"
        self._host = host
        self._heard: dict[int, dict[str, None]] = {}  # job ids by uid, the oldest first
        self._swept = time.monotonic()
        self._make_folders()

    def heard(self, uid: int, job_id: str) -> None:
        if _JOB_ID.fullmatch(job_id):
            jobs = self._heard.setdefault(uid, {})
            jobs[job_id] = None
            if len(jobs) > _MAX_JOBS_A_USER:
                del jobs[next(iter(jobs))]

    def collect(self) -> Iterator[Unwatched]:
        if made := self._make_folders():
            self._repairs.note("slurm_marks", f"{' and '.join(made)} had to be made again")
        for link in _links(self._ended):
            with suppress(OSError, ValueError):
                if _JOB_ID.fullmatch(link.name):
                    owner = str(link.readlink())
                    link.unlink()
                    yield from self._end(link.name, int(owner))
        if time.monotonic() - self._swept > _SWEEP_SECONDS:  # for a site that has no Epilog
            self._swept = time.monotonic()
            for link in _links(self.marks, 100 * _MAX_LINKS_A_SCAN):
                with suppress(OSError):
                    if link.suffix[1:] in _MARKS and time.time() - link.lstat().st_mtime > _FORGET_SECONDS:
                        link.unlink()

    def _make_folders(self) -> list[str]:
        """Returns the folders that were missing."""
        made, problem = [], None
        for folder, mode in ((self.marks, 0o1777), (self._ended, 0o755)):
            try:
                if not folder.is_dir():
                    folder.mkdir()
                    folder.chmod(mode)
                    made.append(str(folder))
            except OSError as error:
                problem = f"cannot make {folder}: {error.strerror}"
        self.note_problem(problem)
        return made

    def _end(self, job_id: str, uid: int) -> Iterator[Unwatched]:
        reasons = []
        for mark, reason in _MARKS.items():
            link = self.marks / f"{job_id}.{mark}"
            with suppress(OSError):
                if link.is_symlink():
                    reasons += [reason] if link.lstat().st_uid in (uid, 0) else []
                    link.unlink()
        if job_id in self._heard.get(uid, ()):
            del self._heard[uid][job_id]
        else:  # a batch script is preloaded even if it goes on to opt out, so any other mark says more
            reason = reasons[-1] if reasons else "no_tasks"
            yield Unwatched(host=self._host, job_id=job_id, uid=uid, reason=reason, end=round(time.time(), 3))


def _links(folder: Path, most: int = _MAX_LINKS_A_SCAN) -> Collection[Path]:
    try:
        with os.scandir(folder) as entries:
            return [Path(entry.path) for entry in islice(entries, most) if entry.is_symlink()]
    except OSError:
        return ()
