"""Feeds `accounting` with what the engine knows of each launch, of a scheduler's jobs and of the command of `run`."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from msgspec.structs import replace

from rankwatch.accounting import endings, node
from rankwatch.accounting.calls import Calls
from rankwatch.accounting.cores import held_by
from rankwatch.accounting.delay import Delays
from rankwatch.accounting.processes import Family, Group, Process, ProcessTable
from rankwatch.accounting.resuming import resumed
from rankwatch.accounting.snapshots import TIMED_THREADS, Snapshots
from rankwatch.accounting.spans import Span
from rankwatch.accounting.spending import CallerTime, Stretch
from rankwatch.accounting.waiting import Moments
from rankwatch.detect.finder import NodeView
from rankwatch.detect.scheduled import JobKey, SchedulerJobs
from rankwatch.detect.times import RankUse, standing_for_ranks, times_of
from rankwatch.observe.state.jobs import Job, Rank
from rankwatch.observe.state.threads import Thread
from rankwatch.observe.time_use import IN_FILE_CALL, IN_MPI, OUTSIDE, use_of
from rankwatch.records.account import Ending, NodeAccount, StuckInInit
from rankwatch.records.alert import Alert, Kind
from rankwatch.records.finding import Finding, Requests
from rankwatch.records.functions import RankDifference
from rankwatch.records.node_summary import TOP_FUNCTIONS
from rankwatch.records.processes import Command, Processes, SlurmEnding
from rankwatch.records.profile import JobEnd
from rankwatch.records.roles import Role
from rankwatch.records.samples import StackSamples
from rankwatch.records.scheduled import NewTasks, ScheduledJob
from rankwatch.wording.ranks import difference_words

_EXIT_NS = 1_000_000_000  # for which a daemon lets a launch's end wait for its processes to exit
_SLURM_NS = 3_000_000_000  # and for Slurm, which may be asked twice
_SILENT_NS = 2_000_000_000
_COMPARE_NS = 1_000_000_000
_BATCH_SECONDS = 0.5  # the time since a rank's last batch is taken to be like the rest, if it is no longer than this
_LAUNCH_SECONDS = 60.0  # a launcher that is older than this when it starts a rank serves many launches


@dataclass(slots=True)
class _Launch:
    group: Group = field(default_factory=Group)
    ended_threads: list[RankUse] = field(default_factory=list)
    snapshots: Snapshots = field(default_factory=Snapshots)
    delays: Delays = field(default_factory=Delays)
    span: Span = 0.0, 0.0  # of its latest account
    over_ns: int = 0
    asks_slurm: bool = False
    slurm_ending: SlurmEnding | None = None
    differences: dict[tuple[object, ...], RankDifference] = field(default_factory=dict)  # by the finding's key
    compared_ns: int = 0


class Accounts:
    def __init__(self, view: NodeView) -> None:
        self.table = ProcessTable()
        self.scheduled = SchedulerJobs(view, self.table)
        self.earlier: dict[tuple[int, str], JobEnd] = {}  # by uid and run: what the daemon before this one left
        self._view = view
        self._launches: dict[Job, _Launch] = {}
        self._command: Command | None = None
        self._rest = Group()  # of the command
        self._stuck: StuckInInit | None = None
        self._last_end = 0.0
        self._requests: tuple[int, Requests] | None = None

    def take(self, record: Command | NewTasks | Processes | StackSamples) -> None:
        match record:
            case NewTasks(tasks):
                self.scheduled.take(tasks)
            case Command(pid):
                if not self._command:
                    self._rest.families[pid] = Family(self._rest)
                    self.table.claim(pid, self._rest.families[pid])
                self._command, self._requests = record, None
            case StackSamples():
                self.table.take_samples(record)
            case Processes():
                self.table.take(record)
                self._take_snapshots()
                for job, launch in self._launches.items() if record.slurm_endings else ():
                    if launch.asks_slurm and job.job_id in record.slurm_endings:
                        said = record.slurm_endings[job.job_id]
                        launch.asks_slurm, launch.slurm_ending = False, said if isinstance(said, str) else None
                        self._requests = None
                if record.slurm_endings:
                    self.scheduled.take_words(record.slurm_endings)
                for job in self._launches if self.scheduled else ():  # a launcher may be found after its ranks
                    self.table.leave_out(job.launcher)
                if self._command:
                    self._stuck = node.note_programs(self._rest) or self._stuck

    def note_rank(self, job: Job, rank: Rank, heard_from_ns: int) -> None:
        """`heard_from_ns` is the end of its first batch, which as a rule is when MPI_Init returned."""
        group = (self._launches.get(job) or self._launches.setdefault(job, _Launch())).group
        group.job = job.uid, job.job_id
        if rank.pid not in group.families:
            group.families[rank.pid] = family = Family(group, rank.rank)
            self.table.claim(rank.pid, family, heard_from_ns)
            if job.launcher != rank.pid:
                self.table.leave_out(job.launcher)
            self._stuck = self._requests = None

    def keep(self, thread: Thread) -> None:
        """Before its rows are cleared."""
        if launch := self._launches.get(thread.job):
            use = self._use_of(thread)
            own = [one for one in launch.ended_threads if one.rank is thread.rank]
            launch.ended_threads = [one for one in launch.ended_threads if one.rank is not thread.rank]
            launch.ended_threads += standing_for_ranks([*own, RankUse(thread, use.cpu, use.use.copy())])

    def wants(self, silent: Iterable[Rank]) -> Requests:
        if not self._requests or self._requests[0] != self.table.changes:
            groups = [self._rest, *(launch.group for launch in self._launches.values())]
            asking = (job.job_id for job, launch in self._launches.items() if launch.asks_slurm)
            requests = Requests(
                sampled=self.table.threads(),
                followed=frozenset([*(pid for group in groups for pid in group.families), *self.scheduled.followed()]),
                ended_slurm_jobs=frozenset([*asking, *self.scheduled.asking_slurm()]),
            )
            self._requests = self.table.changes, requests
        # A rank sends nothing during one long call or computation, and only its beacon says which that is.
        since_ns = self._view.tick.now_ns - _SILENT_NS
        placeable = (one for one in silent if one.heard_ns < since_ns and one.beacon >= 0)
        unplaced = [(one.pid, one.beacon) for one in placeable if not one.position_is_newer]
        return self._requests[1] | Requests(beacons=unplaced) if unplaced else self._requests[1]

    def with_differences(self, job: Job, findings: list[Finding]) -> list[Finding]:
        """A rank whose own work has grown is told with the function in which it has differed most from its peers."""
        launch, now_ns = self._launches.get(job), self._view.tick.now_ns
        if not (launch and launch.group.functions):
            return findings
        grown = {one.key: one.victims[0].rank for one in findings if one.kind is Kind.OWN_WORK and one.victims}
        known = launch.differences = {key: one for key, one in launch.differences.items() if key in grown}
        if grown and now_ns - launch.compared_ns >= _COMPARE_NS:
            launch.compared_ns, recent = now_ns, launch.group.functions.recent_differences()
            for key, rank in grown.items():
                if seen := [one for one in (*recent, known.get(key)) if one and one.rank == rank]:
                    known[key] = max(seen, key=lambda one: one.share - one.others_share)
        return [
            dataclasses.replace(one, verdict=difference_words(known[one.key])) if one.key in known else one
            for one in findings
        ]

    def with_delays(self, job: Job, alerts: list[Alert]) -> list[Alert]:
        if not (alerts and (launch := self._launches.get(job))):
            return alerts
        marks = {one.rank.rank: one.use["marks"] for one in self._uses(job)}
        step = float(self._view.signals.progress.rows["step_seconds"][job.slots].max(initial=0))
        return [launch.delays.measured(alert, marks, step, self._view.tick.clock_offset) for alert in alerts]

    def recent_functions(self, job: Job, rank: int) -> dict[str, float]:
        launch = self._launches.get(job)
        return launch.group.functions.recent_top(rank, TOP_FUNCTIONS) if launch and launch.group.functions else {}

    def is_settled(self, job: Job) -> bool:
        """Of a launch whose ranks have all left MPI: whether all is known of its ending that will be."""
        launch, now_ns = self._launches.get(job), self._view.tick.now_ns
        if not launch or self._view.stopping:
            return True
        if not launch.over_ns:
            launch.over_ns, ranks = now_ns, job.ranks.values()
            # Only the node of rank 0 asks, and only about a launch that something has cut short.
            cut_short = any(not rank.finalized and not rank.own_ending for rank in ranks)
            scheduled = job.job_id.isdecimal() and job.job_id != str(job.launcher) and bool(launch.group.allocation)
            launch.asks_slurm = cut_short and scheduled and not self._command and any(not rank.rank for rank in ranks)
            self._requests = None
        heads = (family.head for family in launch.group.families.values())
        alive = any(head and not head.use.exit for head in heads)
        if alive and self.table.own_job and all(rank.finalized for rank in job.ranks.values()):
            if not self._command:  # on another node of `run`, where the ranks wait for this end before they exit
                return True
            if not ((command := self._command_process()) and command.use.exit):
                return False
        return now_ns - launch.over_ns >= (_SLURM_NS if launch.asks_slurm else _EXIT_NS if alive else 0)

    def add_to(self, job: Job, end: JobEnd) -> JobEnd:
        """Of a launch that has ended, or as far as it has come."""
        launch, tick, host = self._launches[job], self._view.tick, self._view.settings.host
        if not (uses := self._uses(job)):
            return end
        ranks = [self._rank_time(launch, use) for use in uses]
        start, stop = self._start_of(job, launch), max(self._end_of(launch, one) for one in ranks)
        span = node.Span(host, min(start, *(one.began for one in ranks)), stop, tick.clock_offset)
        launch.span = span.start, span.end - span.start
        account = node.of_launch(span, ranks, job.size, launch.group, self.table)
        account = replace(account, ending=endings.with_slurms_word(account.ending, launch.slurm_ending))
        account = replace(account, trends=launch.snapshots.trends(uses))
        times = times_of(uses, [one.until for one in ranks], host, tick.clock_offset)
        return resumed(replace(end, times=times, accounts=[account]), self.earlier.get((job.uid, job.run)))

    def remove(self, job: Job) -> None:
        if launch := self._launches.pop(job, None):
            self.table.release(launch.group, self.scheduled.note_launch((job.uid, job.job_id), launch.span))
            self._last_end = max(rank.end_ns for rank in job.ranks.values()) * 1e-9

    def ended_scheduled(self) -> list[ScheduledJob]:
        return self.scheduled.step({(job.uid, job.job_id) for job in self._launches})

    def scheduled_so_far(self, keys: Iterable[JobKey]) -> list[ScheduledJob]:
        running, now = defaultdict(list), self._view.tick.now_ns * 1e-9
        for job, launch in self._launches.items():
            running[job.uid, job.job_id].append((start := self._start_of(job, launch), now - start))
        return self.scheduled.so_far(running, keys)

    def of_command(self) -> tuple[Command, NodeAccount] | None:
        if not (command := self._command):
            return None
        tick = self._view.tick
        # `run` notices the exit only at its next tick, and learns nothing of a kill for memory.
        if command.exit and (process := self._command_process()) and (seen := process.use.exit):
            command = replace(command, exit=replace(command.exit, at_ns=seen.at_ns, out_of_memory=seen.out_of_memory))
        end_ns = command.exit.at_ns if command.exit else tick.now_ns
        span = node.Span(self._view.settings.host, command.started_ns * 1e-9, end_ns * 1e-9, tick.clock_offset)
        if (busiest := self._rest.program) and not command.program.startswith(busiest):  # a comm has only 15 bytes
            command = replace(command, program=busiest)
        return command, node.of_command(span, command, self._rest, self.table, self._stuck)

    def _take_snapshots(self) -> None:
        now_ns = self._view.tick.now_ns
        for job, launch in self._launches.items():
            if now_ns >= launch.snapshots.due_ns:
                held = held_by(launch.group, self.table.cores, here := len(job.ranks))
                job.held_cores = 0 if held.by == "ranks" else max(held.cores * job.size // here, 1)
                threads = (self._view.threads.by_slot[slot] for slot in job.slots)
                firsts = islice(
                    (thread for thread in threads if thread.number == 0 and not thread.rank.left), TIMED_THREADS
                )
                counts = {pid: (rank.end_ns * 1e-9, rank.held) for pid, rank in job.ranks.items()}
                launch.snapshots.take(now_ns, counts, map(self._use_of, firsts))

    def _command_process(self) -> Process | None:
        return self.table.by_pid.get(self._command.pid) if self._command else None

    def _uses(self, job: Job) -> list[RankUse]:
        running = (self._use_of(self._view.threads.by_slot[slot]) for slot in job.slots)
        ended = map(dataclasses.replace, self._launches[job].ended_threads)  # afresh, since a late batch may have come
        return standing_for_ranks([*ended, *running])

    def _use_of(self, thread: Thread) -> RankUse:
        cpu = int(self._view.threads.table.rows[thread.slot]["cpu"])
        return RankUse(thread, cpu, self._view.signals.time_use.rows[thread.slot])

    def _start_of(self, job: Job, launch: _Launch) -> float:
        """When the launcher started, if it did so for this launch, or else when the first rank did."""
        starts = [rank.init_ns * 1e-9 for rank in job.ranks.values()]
        for use in (family.head.use for family in launch.group.families.values() if family.head):
            born, parent_born = use.born_ns * 1e-9, use.parent_born_ns * 1e-9
            by_launcher = use.parent == job.launcher and born - parent_born < _LAUNCH_SECONDS
            starts.append(parent_born if by_launcher else born)
        return max(min(starts), min(self._last_end, *starts[: len(job.ranks)]) if self._command else 0.0)

    def _end_of(self, launch: _Launch, rank: node.RankTime) -> float:
        if not (head := launch.group.families[rank.pid].head):
            return rank.until
        return max((head.use.exit.at_ns if head.use.exit else self._view.tick.now_ns) * 1e-9, rank.until)

    def _rank_time(self, launch: _Launch, use: RankUse) -> node.RankTime:
        rank, head = use.rank, launch.group.families[use.rank.pid].head
        until = use.until
        if not rank.finalized:
            gone_ns = head.use.exit.at_ns if head and head.use.exit else rank.end_ns if rank.exited else None
            until = max(until, (gone_ns or self._view.tick.now_ns) * 1e-9)
        outside, mpi, mpi_file = (Stretch(*row) for row in use.use["stretches"].tolist())
        in_calls = sum(total.seconds for totals in rank.threads.values() for _, total in totals.by_call())
        own_calls = sum(use.totals)
        moments = Moments(int(use.use["first_moment"]), int(use.use["level"]), use.use["moments"].astype(np.int16))
        return node.RankTime(
            rank.rank, rank.pid, use.thread.tid, use.began, until,
            CallerTime(outside, mpi, mpi_file, other_callers=max(in_calls - own_calls, 0.0)),
            _unread(use, until - use.until), 0.0 if use.use["entered"] else use.missing,
            float(use.use["napped"]), moments, self._ending_of(launch, rank),
        )  # fmt: skip

    def _ending_of(self, launch: _Launch, rank: Rank) -> Ending:
        head, offset = launch.group.families[rank.pid].head, self._view.tick.clock_offset
        seen = endings.of_process(head.use.exit, offset) if head and head.use.exit else None
        if rank.finalized and (not seen or seen.kind in ("finished", "unknown")):
            return Ending(kind="finished", exit_code=0)
        if not (rank.left or seen):
            return Ending(kind="running")
        ending = seen or Ending(kind="unknown", time=rank.end_ns * 1e-9 + offset)
        if own := rank.own_ending:
            ending = replace(own, time=own.time + offset if own.time else ending.time)
        elif (at := rank.position) and at.inside and Calls.ABORTS.has(at.call):  # whose last batch was lost
            ending = Ending(kind="abort", exit_code=ending.exit_code, time=ending.time)
        elif ending.kind == "finished":  # without MPI_Finalize
            ending = replace(ending, kind="exit")
        return replace(ending, rank=rank.rank, region=None if rank.finalized else rank.position_at(rank.end_ns).region)


def _unread(use: RankUse, tail: float) -> CallerTime:
    """The batches that are missing, and the `tail` since the last one, which the rank's beacon places."""
    seconds, unseen = [0.0, use.missing_in(IN_MPI), use.missing_in(IN_FILE_CALL)], 0.0
    seconds[OUTSIDE] = max(use.missing - sum(seconds), 0.0)
    position, seen = use.rank.position, float(use.use["seen"])
    if position and (use.rank.position_is_newer or use.rank.exited):
        polling = position.polled_ns > position.moved_ns
        role = use_of(position.role or Role.WAIT) if position.inside or polling else OUTSIDE
        seconds[role if role <= IN_FILE_CALL else IN_MPI] += tail
    elif tail <= _BATCH_SECONDS and seen:
        seconds = [own + tail * row[0] / seen for own, row in zip(seconds, use.use["stretches"].tolist(), strict=True)]
    else:
        unseen = tail
    return CallerTime(Stretch(seconds[OUTSIDE]), Stretch(seconds[IN_MPI]), Stretch(seconds[IN_FILE_CALL]), unseen)
