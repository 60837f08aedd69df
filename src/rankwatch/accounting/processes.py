"""Keeps the latest reading of each process, and knows which rank or command each belongs to."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from rankwatch.accounting import spending
from rankwatch.accounting.functions import FunctionTimes
from rankwatch.accounting.memory import Course
from rankwatch.records.account import Most, NodeMemory, Spent, added
from rankwatch.records.launch_setting import LaunchSetting
from rankwatch.records.processes import Allocation, Cpus, FileUse, Processes, ProcessUse, Work
from rankwatch.records.samples import Activity, StackSamples

LISTED_FILES = 8

_RECENT_READINGS = 8  # kept until a process turns out to be a rank, to find the last one before MPI_Init returned
_LASTING_SHARE = 0.1  # of the run, for which a number of busy threads must be reached
_KEEP_ENDED_NS = 2_000_000_000  # a rank's first batch can come after the news of its exit
_TOGETHER_NS = 10_000_000_000  # within which two jobs must find one storage slow
_STALE_NS = 120_000_000_000


@dataclass(slots=True, eq=False)
class Process:
    use: ProcessUse
    recent: deque[ProcessUse] = field(default_factory=lambda: deque(maxlen=_RECENT_READINGS))
    samples: dict[int, dict[Activity, float]] = field(default_factory=dict)  # by tid; 0 for threads that have ended
    family: "Family | None" = None
    is_launcher: bool = False
    was_busy: bool = False
    counted: Work | None = None  # what the account of a launch has of it, if it has outlived one
    checkpoints: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))  # its memory when its age last doubled

    @property
    def work(self) -> Work:
        return self.use.work.since(self.counted) if self.counted else self.use.work

    @property
    def files(self) -> list[FileUse]:
        return [] if self.counted else self.use.files

    def spent(self) -> Spent:
        """The time of a launcher, and of a rank that is still inside MPI_Init, is start-up.

        In a scheduler's job, a rank that has not been heard may instead be reporting to a `run` of its own.
        """
        unheard = self.use.in_mpi and self.family and self.family.rank is None and not self.family.group.whole_job
        if self.is_launcher or unheard:
            return Spent()
        return spending.of_process(self.work, spending.pooled(self.samples.values()))

    def growth(self) -> float:
        """Bytes a second, over at least the last half of its life."""
        since_ns, size = self.checkpoints[0]
        return (self.use.private_bytes - size) / max((self.use.read_ns - since_ns) * 1e-9, 1e-3)

    def take(self, use: ProcessUse) -> None:
        if use.read_ns - use.born_ns >= 2 * (self.checkpoints[1][0] - use.born_ns):
            self.checkpoints = self.checkpoints[1], (use.read_ns, use.private_bytes)
        self.use, self.was_busy = use, self.was_busy or bool(use.busy_threads)
        self.recent.append(use)
        for tid in self.samples.keys() - use.threads.keys() - {0}:
            self.samples[0] = dict(spending.pooled([self.samples.get(0, {}), self.samples.pop(tid)]))


@dataclass(slots=True, eq=False)
class Family:
    """A rank with all that it has started, or the rest of a command."""

    group: "Group"
    rank: int | None = None
    head: Process | None = None  # the rank itself
    baseline: ProcessUse | None = None  # its last reading before MPI_Init returned
    others: set[Process] = field(default_factory=set)
    ended_spent: Spent = field(default_factory=Spent)
    ended_work: Work = field(default_factory=Work)
    ended_files: list[FileUse] = field(default_factory=list)
    ended_peak_bytes: int = 0
    ended_cpus: set[int] = field(default_factory=set)

    @property
    def members(self) -> list[Process]:
        return [*filter(None, [self.head]), *self.others]

    def bury(self, process: Process) -> None:
        self.others.remove(process)
        self.ended_spent = added(Spent, [self.ended_spent, process.spent()])
        self.ended_work = added(Work, [self.ended_work, process.work])
        self.ended_files = joined_files([*self.ended_files, *process.files], same_rank=True)
        self.ended_peak_bytes = max(self.ended_peak_bytes, process.use.peak_bytes)
        self.ended_cpus.update(process.use.cpus * process.was_busy)


@dataclass(slots=True, eq=False)
class Group:
    """A launch's families on this node, or the one of a command or of a scheduler's job."""

    families: dict[int, Family] = field(default_factory=dict)  # by the pid of the rank or the command
    job: tuple[int, str] | None = None  # its owner and its id
    whole_job: bool = False  # it is of a scheduler's job
    allocation: Allocation | None = None
    program: str = ""  # these four are of the process that has used the most CPU time
    setting: LaunchSetting = field(default_factory=LaunchSetting)
    files_hidden: bool = False
    most_cpu_seconds: float = 0.0
    course: Course = field(default_factory=Course)
    thread_seconds: Counter[tuple[int, int]] = field(default_factory=Counter)  # by busy threads: in all, and a rank
    names: set[str] = field(default_factory=set)  # of those of its programs that start work elsewhere
    noted_ns: int = 0
    functions: FunctionTimes | None = None
    slowed: dict[str, int] = field(default_factory=dict)  # when each storage was last slow for it
    others_slowed: set[object] = field(default_factory=set)  # the jobs for which it was so too

    @property
    def members(self) -> list[Process]:
        return [one for family in self.families.values() for one in family.members]

    @property
    def cpus(self) -> set[int]:
        """As its ranks and its busy processes were last bound. A program may bind itself only after its start."""
        families, members = self.families.values(), self.members
        bindings = {one.use.cpus for one in members if one.was_busy or (one.family and one.family.head is one)}
        cpus = set[int]().union(*bindings, *(family.ended_cpus for family in families))
        return cpus or set[int]().union(*(one.use.cpus for one in members))

    def note(self, now_ns: int) -> None:
        families = [[one.use for one in family.members if not one.use.exit] for family in self.families.values()]
        if not (uses := [use for family in families for use in family]):
            return
        self.allocation = max((use.allocation for use in uses), key=lambda given: len(given.cpus) or given.cpu_count)
        busiest = max(uses, key=lambda use: (use.work.cpu_seconds, use.pid))
        if busiest.work.cpu_seconds >= self.most_cpu_seconds:
            self.most_cpu_seconds, self.program = busiest.work.cpu_seconds, busiest.name
            self.setting, self.files_hidden = busiest.setting or self.setting, busiest.files_hidden
        if all(families):  # once a rank has gone, less memory says nothing of growth
            size = sum(use.private_bytes for use in uses) + max(use.shared_bytes for use in uses)
            self.course.note(now_ns * 1e-9, size)
        busy = [sum(use.busy_threads for use in family) for family in families]
        has_ranks = any(family.rank is not None for family in self.families.values())
        most = max(busy) if has_ranks else max(use.busy_threads for use in uses)
        self.thread_seconds[sum(busy), most] += max(now_ns - self.noted_ns, 0) if self.noted_ns else 1
        self.noted_ns = now_ns

    def busy_threads(self) -> tuple[int, int]:
        """In all, and the most of one rank or, without MPI, of one process."""
        left = _LASTING_SHARE * self.thread_seconds.total()
        for counts, weight in sorted(self.thread_seconds.items(), reverse=True):
            if (left := left - weight) < 0:
                return max(counts[0], 1), max(counts[1], 1)
        return 0, 0

    def memory(self) -> NodeMemory | None:
        if not (self.allocation and self.course.points):
            return None
        members = [(one, family) for family in self.families.values() for one in family.members]
        peaks = [Most(one.use.peak_bytes, family.rank) for one, family in members]
        peaks += [Most(family.ended_peak_bytes, family.rank) for family in self.families.values()]
        greatest = max(peaks, key=lambda most: most.amount)
        rates = (Most(max(one.growth(), 0.0), family.rank) for one, family in members)
        return NodeMemory(
            peak_bytes=max(*self.course.points, int(greatest.amount)), greatest=greatest,
            limit_bytes=self.allocation.memory_bytes, limited=self.allocation.memory_limited,
            step_seconds=self.course.step_seconds, course=list(self.course.points),
            growing=max(rates, key=lambda most: most.amount, default=Most()),
        )  # fmt: skip


class ProcessTable:
    def __init__(self) -> None:
        self.by_pid: dict[int, Process] = {}
        self.cores: list[Cpus] = []
        self.own_job = False
        self.unsampled: str | None = None
        self.changes = 0  # of the threads that are worth sampling
        self._claims: dict[int, Family] = {}
        self._groups: set[Group] = set()
        self._ended: deque[Process] = deque()

    def open(self, group: Group) -> None:
        """Readings are kept until it is released."""
        self._groups.add(group)

    def is_claimed(self, pid: int) -> bool:
        return pid in self._claims

    def unclaim(self, pid: int, family: Family) -> None:
        if self._claims.get(pid) is family:
            del self._claims[pid]
            if (process := self.by_pid.get(pid)) and process.use.exit:
                self._ended.append(process)
        self.changes += 1

    def claim(self, pid: int, family: Family, since_ns: int = 0) -> None:
        """Gives it that process and its descendants. For a rank, `since_ns` is when MPI_Init returned."""
        self._claims[pid] = family
        self.open(family.group)
        if process := self.by_pid.get(pid):
            self._adopt(process, family)
            family.baseline = next((use for use in reversed(process.recent) if use.read_ns <= since_ns), None)
            process.samples.clear()
            for descendant in list(self._descendants(pid)):
                self._adopt(descendant, family)

    def leave_out(self, pid: int | None) -> None:
        """A launcher's time is part of its launch's start-up."""
        if (process := self.by_pid.get(pid or 0)) and process.family and process.family.rank is None:
            process.is_launcher = True

    def release(self, group: Group, heir: Family | None = None) -> None:
        """What still runs belongs to the `heir` from now on, or to nobody."""
        for pid, family in group.families.items():
            self.unclaim(pid, family)
            for process in family.members:
                process.family = None
                if heir and not process.use.exit:
                    process.counted, process.samples = process.use.work, {}
                    self._adopt(process, heir)
        self._groups.discard(group)
        group.families.clear()  # they point back at it, and a cycle would wait long for the garbage collector
        # The sensor says nothing when it stops following a process that still runs.
        stale_ns = max((one.use.read_ns for one in self.by_pid.values()), default=0) - _STALE_NS
        self.by_pid = {pid: one for pid, one in self.by_pid.items() if one.family or one.use.read_ns > stale_ns}
        if not self._groups:
            self.by_pid.clear()
            self._ended.clear()

    def take(self, record: Processes) -> None:
        self.cores, self.own_job, groups = record.cores or self.cores, record.own_job, set()
        for use in record.processes if self._groups else ():
            if not (process := self.by_pid.get(use.pid)) or process.use.born_ns + 10**7 < use.born_ns:
                process = self.by_pid[use.pid] = Process(use, checkpoints=((use.born_ns, 0), (use.born_ns, 0)))
                parent = self.by_pid.get(use.parent)
                if family := self._claims.get(use.pid) or (parent and parent.family):
                    self._adopt(process, family)
            elif process.use.exit:
                continue
            self.changes += not process.recent or use.threads.keys() != process.use.threads.keys() or bool(use.exit)
            process.take(use)
            self._ended += [process] * bool(use.exit)
            if process.family:
                groups.add(process.family.group)
                if use.slow_storage and not self.own_job:
                    self._note_slowed(process.family.group, use)
        now_ns = max((use.read_ns for use in record.processes), default=0)
        for group in groups:
            group.note(now_ns)
        while self._ended and self._ended[0].use.read_ns < now_ns - _KEEP_ENDED_NS:
            self._forget(self._ended.popleft())

    def take_samples(self, record: StackSamples) -> None:
        self.unsampled = record.problem
        for pid, tid, activity, seconds in record.activities:
            if process := self.by_pid.get(pid):
                own = process.samples.setdefault(tid, {})
                own[activity] = own.get(activity, 0.0) + seconds
        ranks: dict[Group, dict[int, int | None]] = defaultdict(dict)
        for pid in {stack.pid for stack in (*record.stacks, *record.python_stacks)}:
            if (process := self.by_pid.get(pid)) and process.family and not process.is_launcher:
                ranks[process.family.group][pid] = process.family.rank
        for group, by_pid in ranks.items():
            group.functions = group.functions or FunctionTimes(keep_stacks=self.own_job)
            group.functions.add(record, by_pid)

    def threads(self) -> list[tuple[int, int]]:
        """The pid and tid of those that run."""
        alive = (one.use for one in self.by_pid.values() if one.family and not one.use.exit)
        return [(use.pid, tid) for use in alive for tid in use.threads]

    def _note_slowed(self, group: Group, use: ProcessUse) -> None:
        group.slowed[use.slow_storage] = use.read_ns
        for other in self._groups:
            if other.job != group.job and use.read_ns - other.slowed.get(use.slow_storage, -math.inf) < _TOGETHER_NS:
                group.others_slowed.add(other.job)
                other.others_slowed.add(group.job)

    def _adopt(self, process: Process, family: Family) -> None:
        if process.family:
            process.family.others.discard(process)
        process.family, self.changes = family, self.changes + 1
        if family.rank is not None and not family.head and self._claims.get(process.use.pid) is family:
            family.head = process
        elif family.head is not process:
            family.others.add(process)

    def _descendants(self, pid: int) -> Iterator[Process]:
        children, pids = defaultdict(list), [pid]
        for process in self.by_pid.values():
            children[process.use.parent].append(process)
        for parent in pids:
            found = [child for child in children.pop(parent, []) if child.use.pid not in self._claims]
            pids += [child.use.pid for child in found]
            yield from found

    def _forget(self, process: Process) -> None:
        if process.family and process in process.family.others and process.use.pid not in self._claims:
            process.family.bury(process)
        if self.by_pid.get(process.use.pid) is process and process.use.pid not in self._claims:
            del self.by_pid[process.use.pid]


def joined_files(files: Iterable[FileUse], same_rank: bool = False) -> list[FileUse]:
    """The costliest, each path once."""
    by_path = defaultdict(list)
    for one in files:
        by_path[one.path].append(one)
    merged = (
        FileUse(
            path, min(sum(one.read_bytes for one in group), 2**62), min(sum(one.written_bytes for one in group), 2**62),
            round(sum(one.seconds for one in group), 4), 1 if same_rank else sum(one.ranks for one in group),
        )
        for path, group in by_path.items()
    )  # fmt: skip
    return sorted(merged, key=lambda one: -one.seconds - (one.read_bytes + one.written_bytes) * 1e-9)[:LISTED_FILES]
