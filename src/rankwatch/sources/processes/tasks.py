"""Finds the processes that a scheduler starts for its jobs, by a parent that is root's, or by a cgroup."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from rankwatch.boundary import Boundary, Component
from rankwatch.records.finding import Requests
from rankwatch.records.scheduled import NewTasks, Task
from rankwatch.records.unwatched import LEFT_ALONE
from rankwatch.sources import membership, procfs
from rankwatch.sources.processes import status
from rankwatch.sources.sensor import Sensor

_SEARCH_SECONDS = 0.5
_MAX_WAITING = 4096
_MAX_TRIED_PIDS = 1024  # beyond so many new ones, it is quicker to list those that exist


class TaskSearch:
    """It reads each process once. `marks` is the folder in which the Slurm hooks say which jobs they leave alone."""

    def __init__(self, marks: Path) -> None:
        self._marks = marks
        self.starting: set[int] = set()  # to be read again
        self._missing: set[int] = set()  # likewise, once: a pid is given out a moment before its process can be read
        self._newest_pid = 0

    def has_news(self) -> bool:
        return bool(self._missing) or status.newest_pid() != self._newest_pid

    def new_tasks(self) -> list[Task]:
        before, self._newest_pid = self._newest_pid, status.newest_pid()
        again, self.starting, self._missing = self.starting | self._missing, set(), set()
        pids: Iterable[int] = range(before + 1, self._newest_pid + 1)
        if not 0 < before <= self._newest_pid < before + _MAX_TRIED_PIDS:
            pids = (pid for pid in procfs.process_ids() if _is_between(before, pid, self._newest_pid))
        tasks = list[Task]()
        for pid in sorted({*pids, *again}):
            try:
                procfs.process_run_ns(pid)  # a thread has no such clock
                tasks += filter(None, [self._task(pid)])
            except OSError:
                if pid not in again:
                    self._missing.add(pid)
        return tasks

    def _task(self, pid: int) -> Task | None:
        own = status.process_stat(pid)
        if not own.parent:
            return None
        parent = status.process_stat(own.parent).name
        # Until it has called exec, a task may lack its user, its cgroup and its mark.
        if own.name == parent and parent in membership.STARTERS and procfs.real_uid(own.parent) == 0:
            self.starting.add(pid)
            return None
        if parent == "slurmstepd":
            if not (step := membership.slurm_step(own.parent)):
                return None
            uid, (job_id, name) = procfs.real_uid(pid), step
            # The title is cut short where slurmstepd's own arguments and environment leave little room.
            if "extern".startswith(name) and not uid:  # Slurm's own `sleep`, which keeps that step open
                return None
            return Task(pid, uid, job_id, "batch".startswith(name), True, self._is_left_alone(job_id, uid))
        for job_id in membership.cgroup_jobs(pid):
            if job_id not in membership.cgroup_jobs(own.parent) and (uid := procfs.real_uid(pid)):
                return Task(pid, uid, job_id, left_alone=self._is_left_alone(job_id, uid))
        return None

    def _is_left_alone(self, job_id: str, uid: int) -> bool:
        for reason in LEFT_ALONE:
            with suppress(OSError):
                if (self._marks / f"{job_id}.{reason}").lstat().st_uid in (uid, 0):
                    return True
        return False


def _is_between(before: int, pid: int, newest: int) -> bool:
    """Pids are given out in a circle. At the first search `before` is 0, and those of earlier rounds are new too."""
    if not before:
        return True
    return before < pid <= newest if before <= newest else not newest < pid <= before


class TaskSensor(Sensor):
    def __init__(self, boundary: Boundary, marks: Path, wake: Callable[[], None]) -> None:
        """`wake` is called from its thread when it has found a task."""
        self._boundary, self._search, self._wake = boundary, TaskSearch(marks), wake
        self._found: deque[Task] = deque(maxlen=_MAX_WAITING)
        self._alarm = threading.Event()
        self._dozing = self._closed = False
        threading.Thread(target=self._work, name="tasks", daemon=True).start()

    def doze(self) -> None:
        """Until the next poll, it searches only when this is called, and spares an idle node its own wake-ups."""
        self._dozing = True
        if self._search.has_news():
            self._alarm.set()

    def poll(self, now_ns: int, wanted: Requests) -> list[NewTasks]:
        if self._dozing:
            self._dozing = False
            self._alarm.set()
        return [NewTasks([self._found.popleft() for _ in range(len(self._found))])] if self._found else []

    def close(self) -> None:
        self._closed = True
        self._alarm.set()

    def _work(self) -> None:
        while not self._closed:
            self._alarm.wait(None if self._dozing and not self._search.starting else _SEARCH_SECONDS)
            self._alarm.clear()
            with self._boundary.around(Component.SENSOR, "tasks"):
                if tasks := self._search.new_tasks():
                    self._found.extend(tasks)
                    self._wake()
