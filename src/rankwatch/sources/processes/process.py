"""Follows one process.

The kernel's clocks give exactly how long a thread was off its core. Looking at the thread at random moments only
divides that time among the reasons.
"""

import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from rankwatch.accounting.resources import healthy_transfer_seconds
from rankwatch.records.processes import STANDARD_OUTPUT, Allocation, ProcessUse, Work
from rankwatch.sources import procfs
from rankwatch.sources.processes import allocation, status
from rankwatch.sources.processes.blocking import BriefWaits, Punctuality, Wait, why_blocked
from rankwatch.sources.processes.files import FileLedger
from rankwatch.sources.processes.launch_setting import setting_of
from rankwatch.sources.processes.private import PrivateFiles
from rankwatch.sources.processes.status import Network

MAX_THREADS = 1024
MAX_CHILD_SEARCHES = 16  # each thread has a list of the children that it started

_FOLLOWED_SHARE = 0.005  # of an interval, that a thread must run to be followed
_BUSY_SHARE = 0.2
_RESTING_SHARE = 0.03  # off its core for more than this, a thread is looked at between readings too
_FORGET_AFTER_READINGS = 20
_BOOKING_SECONDS = 0.004  # the kernel books a running thread's time only at its ticks
_MAX_SKIMS = 4  # between two full readings
_CALM_SYSTEM_SHARE, _CALM_FAULTS_A_SECOND, _CALM_MEMORY_SHARE = 0.05, 1000, 0.01


@dataclass(slots=True)
class _Thread:
    run_seconds: float = 0.0
    queued_seconds: float = 0.0
    unexplained_seconds: float = 0.0  # off its core, and not yet caught at it
    seen: dict[tuple[Wait, str], float] = field(default_factory=lambda: defaultdict(float))  # since that was divided
    brief: BriefWaits = field(default_factory=BriefWaits)
    busy: bool = False
    resting: bool = False
    idle_readings: int = 0


class FollowedProcess:
    def __init__(self, private: PrivateFiles, pid: int, network: Network, punctuality: Punctuality) -> None:
        stat = status.process_stat(pid)
        self.pid = pid
        self.use = ProcessUse(pid, stat.parent, stat.name, stat.born_ns, stat.born_ns, Work())
        with suppress(OSError):
            self.use = replace(self.use, parent_born_ns=status.process_stat(stat.parent).born_ns)
        self.is_root = False  # a rank, or the command itself
        self.children: list[int] = []
        self.files = FileLedger(private, pid, network)
        self._private, self._started_ticks = private, stat.started_ticks
        self._threads, self._punctuality = {pid: _Thread()}, punctuality
        self._waits: dict[Wait, float] = defaultdict(float)  # in seconds
        self._queued_seconds = self._own_seconds = self._brief_seconds = 0.0
        self._totals = self._discount = (0.0, 0.0, 0.0)  # CPU seconds, system seconds and page faults
        self._program: str | None = None
        self._searched_at = (0, 0)  # the node's newest pid, at the last two searches for children
        self._asleep = False  # all through the last interval, as a launcher is
        self._read_ns, self._skimmed_seconds, self._skims_left = stat.born_ns, 0.0, 0

    @property
    def resting_threads(self) -> list[int]:
        return [tid for tid, thread in self._threads.items() if thread.resting]

    @property
    def has_mixed_waits(self) -> bool:
        return any(thread.resting and thread.brief.is_mixed for thread in self._threads.values())

    def discount(self, child: "FollowedProcess") -> None:
        """When a child is reaped, the kernel adds its counts to its parent's."""
        # It may have reaped its own children after it was last read, so its totals need not include them.
        work = child.use.work
        own = work.cpu_seconds, work.system_seconds, work.page_faults
        cpu, system, faults = map(sum, zip(self._discount, own, child._discount, strict=True))
        self._discount = cpu, system, faults
        self.files.discount(child.files)

    def look_at(self, tid: int, long: bool = False) -> None:
        with suppress(OSError):
            if wait := why_blocked(self._private, self.pid, tid, long):
                piped = wait[1] == STANDARD_OUTPUT and not self.is_root  # as a rule to another of the job's processes
                self._threads[tid].seen[wait := (Wait.SLEEP, "") if piped else wait] += self._punctuality.weight
            self._threads[tid].brief.note_look(wait[0] if wait and not self._punctuality.is_late else None)

    def has_not_run(self) -> bool:
        """If so, nothing can have changed, and `use` is up to date. Raises OSError if it has gone."""
        if still := self._asleep and procfs.process_run_ns(self.pid) * 1e-9 == self._own_seconds:
            self._read_ns = time.monotonic_ns()
            self.use = replace(self.use, read_ns=self._read_ns)
        return still

    def skim(self) -> bool:
        """Brings only the clocks of `use` up to date, if a process that merely computed or slept still does.

        That costs a fifth of `read`, which is needed if this returns False.
        """
        if not self._skims_left:
            return False
        self._skims_left -= 1
        pid, before, now_ns = self.pid, self.use, time.monotonic_ns()
        try:
            own_seconds = procfs.process_run_ns(pid) * 1e-9
            threads = {tid: status.thread_times(pid, tid) for tid in before.threads}
            grown = abs(procfs.anonymous_bytes(pid) - before.private_bytes) > _CALM_MEMORY_SHARE * before.private_bytes
            if grown or (not before.files_hidden and self.files.has_news()):
                return False
        except OSError:
            return False
        seconds, cpu = (now_ns - before.read_ns) * 1e-9, own_seconds - self._skimmed_seconds
        others, queued = cpu, 0.0
        for tid, (run, wait) in threads.items():
            ran, waited = run - before.threads[tid][0], wait - before.threads[tid][1]
            unusual = seconds - ran - waited if self._threads[tid].busy else ran + waited
            if unusual > _RESTING_SHARE * seconds + _BOOKING_SECONDS:
                return False
            others, queued = others - ran, queued + waited
            self._threads[tid].idle_readings += not self._threads[tid].busy
        if others > _FOLLOWED_SHARE * seconds + _BOOKING_SECONDS:
            return False
        work = replace(
            before.work,
            cpu_seconds=before.work.cpu_seconds + cpu,
            queued_seconds=before.work.queued_seconds + max(queued, 0.0),
        )
        self.use, self._skimmed_seconds = replace(before, read_ns=now_ns, work=work, threads=threads), own_seconds
        return True

    def read(self, network: Network, unheard: bool, newest_pid: int = 0) -> None:
        """Brings `use` up to date. If `unheard`, it may be a rank inside MPI_Init. Raises OSError if it has gone."""
        pid, stat, now_ns, before = self.pid, status.process_stat(self.pid), time.monotonic_ns(), self.use
        if stat.started_ticks != self._started_ticks:
            raise ProcessLookupError(pid)
        own_seconds, hidden = procfs.process_run_ns(pid) * 1e-9, False
        self._asleep = own_seconds == self._own_seconds and stat.state == "S"
        seconds, self._read_ns = max(now_ns - self._read_ns, 1) * 1e-9, now_ns
        self._read_threads(stat.threads, seconds, own_seconds - self._own_seconds)
        self._own_seconds = self._skimmed_seconds = own_seconds
        self._totals = own_seconds + stat.reaped_seconds, stat.system_seconds, stat.page_faults
        try:
            self.files.update(network)
        except PermissionError:
            hidden = before.files_hidden or stat.state != "Z"
        threads = {tid: (round(one.run_seconds, 4), round(one.queued_seconds, 4)) for tid, one in self._threads.items()}
        self.use = replace(
            before, name=stat.name, read_ns=now_ns, work=self._work(), files=self.files.costliest(), threads=threads,
            busy_threads=sum(thread.busy for thread in self._threads.values()), files_hidden=hidden, slow_storage="",
        )  # fmt: skip
        if slow := self._slow_file(before):
            self.use = replace(self.use, slow_storage=status.device_of(pid, slow))
        if memory := status.memory(pid):
            self.use = replace(
                self.use, private_bytes=memory.private_bytes, shared_bytes=memory.shared_bytes,
                peak_bytes=max(memory.peak_bytes, before.peak_bytes), cpus=self._cpus() or before.cpus,
            )  # fmt: skip
            self._read_setting(stat.name, unheard)
        self._skims_left = _MAX_SKIMS * self._was_calm(self.use.work.since(before.work), seconds)
        # A pid is given out a moment before the child is listed, so the search goes on for one more reading.
        if not newest_pid or self._searched_at != (newest_pid, newest_pid):
            self._searched_at = self._searched_at[1], newest_pid
            self._find_children(stat.threads)

    def _was_calm(self, work: Work, seconds: float) -> bool:
        """What a skim leaves out is then too little to matter, if the process ends before its next reading."""
        held_up = work.blocked_seconds or work.stopped_seconds or work.read_bytes or work.written_bytes
        in_kernel = work.system_seconds > _CALM_SYSTEM_SHARE * seconds + procfs.TICK_SECONDS
        return not (held_up or in_kernel or self.resting_threads or work.page_faults > _CALM_FAULTS_A_SECOND * seconds)

    def _slow_file(self, before: ProcessUse) -> str | None:
        """The one on which it has blocked longest since that reading, if its calls were slow for their size."""
        if self.use.work.transfer_seconds == before.work.transfer_seconds:
            return None
        work, seconds = self.use.work.since(before.work), (self.use.read_ns - before.read_ns) * 1e-9
        if work.transfer_seconds <= max(healthy_transfer_seconds(work), _BUSY_SHARE * seconds):
            return None
        earlier = {one.path: one.seconds for one in before.files}
        worst = max(self.use.files, key=lambda one: one.seconds - earlier.get(one.path, 0.0), default=None)
        return worst.path if worst and worst.path != STANDARD_OUTPUT else None

    def _read_setting(self, program: str, unheard: bool) -> None:
        """A launcher sets the variables, and a scheduler the cgroup, between fork and exec."""
        if program != self._program:
            self._program, environment, given = program, b"", Allocation()
            with suppress(OSError):
                environment = self._private.environment(self.pid)
            with suppress(OSError):
                given = allocation.allocation_of(self.pid, environment)
            self.use = replace(
                self.use,
                allocation=given,
                setting=setting_of(environment),
                launched_as=allocation.launched_as(environment),
                launched_here=allocation.launched_here(environment),
            )
        if unheard and self.use.launched_as and not self.use.in_mpi:
            with suppress(OSError):
                self.use = replace(self.use, in_mpi=self._private.has_beacon(self.pid))

    def _work(self) -> Work:
        before, waits, files = self.use.work, self._waits, self.files
        # A child that has ended is discounted at once, though it may be reaped later.
        cpu, system, faults = (total - less for total, less in zip(self._totals, self._discount, strict=True))
        on_files = sum(waits.values()) - waits[Wait.SLEEP] - waits[Wait.STOP]
        scale = 1 + self._brief_seconds / on_files if on_files > 0 else 1.0
        return Work(
            cpu_seconds=max(cpu, before.cpu_seconds),
            system_seconds=max(system, before.system_seconds),
            page_faults=max(faults, before.page_faults),
            queued_seconds=self._queued_seconds,
            stopped_seconds=waits[Wait.STOP],
            transfer_seconds=scale * waits[Wait.TRANSFER],
            sync_seconds=scale * waits[Wait.SYNC],
            metadata_seconds=scale * waits[Wait.METADATA],
            disk_seconds=scale * waits[Wait.DISK],
            read_bytes=files.reading.total_bytes,
            written_bytes=files.writing.total_bytes,
            calls=files.calls,
            call_bytes=files.call_bytes,
        )

    def _read_threads(self, count: int, seconds: float, cpu_seconds: float) -> None:
        explained = sum(self._read_thread(tid, seconds) for tid in list(self._threads))
        if count > len(self._threads) and cpu_seconds - explained > _FOLLOWED_SHARE * seconds:
            for tid in set(procfs.thread_ids(self.pid)[:MAX_THREADS]) - self._threads.keys():
                with suppress(OSError):
                    run, queued = status.thread_times(self.pid, tid)
                    if run > _FOLLOWED_SHARE * seconds and len(self._threads) < MAX_THREADS:
                        self._threads[tid] = _Thread(run, queued, resting=True)

    def _read_thread(self, tid: int, seconds: float) -> float:
        """Returns how long it has run since the last reading."""
        thread = self._threads[tid]
        try:
            run, queued = status.thread_times(self.pid, tid)
        except OSError:
            if tid == self.pid:
                raise
            del self._threads[tid]
            return 0.0
        ran, waited = run - thread.run_seconds, queued - thread.queued_seconds
        thread.run_seconds, thread.queued_seconds, thread.busy = run, queued, ran + waited > _BUSY_SHARE * seconds
        thread.idle_readings = 0 if ran > _FOLLOWED_SHARE * seconds else thread.idle_readings + 1
        self._queued_seconds += waited
        off = seconds - ran - waited
        thread.unexplained_seconds += off if self.use.read_ns > self.use.born_ns else 0.0  # it was not yet followed
        thread.resting = not thread.idle_readings and off > _RESTING_SHARE * seconds + _BOOKING_SECONDS
        if off > _RESTING_SHARE * seconds:
            self.look_at(tid, long=not ran)
        in_files = any(wait not in (Wait.SLEEP, Wait.STOP) for wait, _ in thread.seen)
        self._asleep &= all(wait is Wait.SLEEP for wait, _ in thread.seen)
        slept = self._waits[Wait.SLEEP]
        self._divide(tid, thread)
        self._brief_seconds += thread.brief.note_reading(
            seconds if self.use.read_ns > self.use.born_ns else 0.0, self._waits[Wait.SLEEP] - slept
        )
        if tid != self.pid and thread.idle_readings > _FORGET_AFTER_READINGS and not in_files:
            del self._threads[tid]
        return ran

    def _divide(self, tid: int, thread: _Thread) -> None:
        if thread.seen and thread.unexplained_seconds > 0:
            for (wait, path), count in thread.seen.items():
                seconds = thread.unexplained_seconds * count / sum(thread.seen.values())
                if wait is not Wait.STOP or tid == self.pid:
                    self._waits[Wait.SYNC if wait is Wait.TRANSFER and path in self.files.synced else wait] += seconds
                if path:
                    self.files.note_blocked(path, seconds)
            thread.unexplained_seconds = 0.0
            thread.seen.clear()

    def _cpus(self) -> tuple[int, ...]:
        cpus: set[int] = set()
        for tid in self._threads:
            with suppress(OSError):
                cpus |= os.sched_getaffinity(tid)
        return tuple(sorted(cpus))

    def _find_children(self, count: int) -> None:
        few = len(self._threads) < count <= MAX_CHILD_SEARCHES
        self.children = []
        for tid in (procfs.thread_ids(self.pid) if few else list(self._threads))[:MAX_CHILD_SEARCHES]:
            with suppress(OSError):
                self.children += status.children(self.pid, tid)
