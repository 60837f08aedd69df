"""Asks a sampler process, up to five times a second, what the busy threads of each user's jobs have been running."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from rankwatch.records.finding import Requests
from rankwatch.records.inputs import Position, Positions
from rankwatch.records.samples import StackSamples
from rankwatch.sources import procfs
from rankwatch.sources.sampling.connection import Connection, sampler_socket
from rankwatch.sources.sampling.messages import Answer, Caller, Request
from rankwatch.sources.sensor import Sensor

RATE_HZ = 49  # it shares no factor with the usual timers
NODE_RATE_HZ = 600  # for all threads together
MAX_THREADS = 512
MAX_USERS = 8
NEEDS_HELPER = "other users' jobs need the privileged helper; run `systemctl enable --now rankwatch-helper.socket`"

_MAX_PROBLEM = 400
_HALVING_AGES_NS = (10_000_000_000, 60_000_000_000)  # an older job has enough samples at a lower rate
_SUSPECT_NS = 10_000_000_000  # for which the full rate holds after a rank has seemed slow
_SAMPLES_AN_ANSWER = 9  # of one thread; its buffer holds 15
_LEAST_PAUSE_NS, _MOST_PAUSE_NS = 150_000_000, 1_500_000_000  # between two requests
_BRIEF_JOB_SECONDS = 3.0  # a job that is shorter would feel the 0.2 s of CPU time that a sampler takes to start
_IDLE_NS = 5_000_000_000
_STALLED_NS = 60_000_000_000
_RESTART_NS = 10_000_000_000


@dataclass(slots=True)
class _User:
    connection: Connection | None = None
    wanted_ns: int = 0  # when it last had threads to sample
    due_ns: int = 0
    pids: dict[int, int] = field(default_factory=dict)  # when each of its processes was last asked for
    callers: dict[int, Caller] = field(default_factory=dict)  # by pid


def period_ns(threads: int, age_ns: int = 0) -> int:
    """The rate halves as often as needed, so that it does not change with every thread that comes or goes."""
    rate_hz = float(RATE_HZ)
    while rate_hz * threads > NODE_RATE_HZ:
        rate_hz /= 2
    return round(1e9 / rate_hz) << sum(age_ns >= age for age in _HALVING_AGES_NS)


class StackSensor(Sensor):
    def __init__(self, helper: Path | None = None, start_after_seconds: float = _BRIEF_JOB_SECONDS) -> None:
        """`helper` is the privileged helper's socket. Only through it are other users' jobs sampled."""
        self._helper, self._start_after_ns = helper, round(start_after_seconds * 1e9)
        self._users: dict[int, _User] = {}
        self._owners: dict[int, int] = {}  # by pid
        self._chosen: dict[int, list[tuple[int, int]]] = {}  # the threads to sample, by uid
        self._problems: list[StackSamples] = []
        self._wanted = Requests()  # when it last asked
        self._due_ns = self._joined_ns = self._suspect_until_ns = 0

    def start_early(self) -> None:
        """Before our own user's job does, which would have to share its cores with the sampler's start."""
        with suppress(OSError):  # it is tried again, and reported, when there is something to sample
            self._users[os.getuid()] = _User(Connection.start(), time.monotonic_ns())

    def pids(self) -> list[int]:
        """Of the sampler processes, whose CPU time is the daemon's own."""
        return [user.connection.pid for user in self._users.values() if user.connection and user.connection.pid]

    def with_callers(self, record: Positions) -> Positions:
        """A rank that is in MPI through a library, such as HDF5, is placed at the user's line."""
        return replace(record, ranks=[self._with_caller(at) for at in record.ranks])

    def poll(self, now_ns: int, wanted: Requests) -> list[StackSamples]:
        records, self._problems = self._problems, []
        for user in self._users.values():
            if user.connection and user.connection.asked_ns is not None:
                try:
                    if (answer := user.connection.answer()) is None:
                        if now_ns - user.connection.asked_ns > _STALLED_NS:
                            raise TimeoutError("it did not answer for a minute")
                    else:
                        records += self._take(answer, user, now_ns)
                except OSError as error:
                    self._fail(user, now_ns, f"the sampler process failed: {error.strerror or error}")
        return records

    def prepare(self, wanted: Requests) -> None:
        now_ns, before = time.monotonic_ns(), self._wanted
        if wanted.slow_cpus:
            self._suspect_until_ns = now_ns + _SUSPECT_NS
        if now_ns < self._due_ns and wanted.sampled == before.sampled:
            return
        if not wanted.followed <= before.followed or not self._joined_ns:
            self._joined_ns = now_ns
        were_busy = set(self._chosen)
        if wanted.sampled != before.sampled:
            self._chosen = self._by_user(wanted.sampled)
        by_user, age_ns = self._chosen, now_ns - self._joined_ns
        period = period_ns(sum(map(len, by_user.values())), age_ns if now_ns >= self._suspect_until_ns else 0)
        pause_ns = 0 if wanted.beacons else min(_SAMPLES_AN_ANSWER * period, _MOST_PAUSE_NS)
        self._wanted, self._due_ns = wanted, now_ns + max(pause_ns, _LEAST_PAUSE_NS)
        for uid in by_user:
            if uid in self._users or len(self._users) < MAX_USERS:
                user = self._users.setdefault(uid, _User())
                if uid not in were_busy and not user.connection:
                    user.due_ns = max(user.due_ns, now_ns + self._start_after_ns)
                recent = {pid: asked_ns for pid, asked_ns in user.pids.items() if now_ns - asked_ns < _STALLED_NS}
                user.wanted_ns, user.pids = now_ns, recent | {pid: now_ns for pid, _ in by_user[uid]}
        for uid, user in list(self._users.items()):
            if now_ns - user.wanted_ns > _IDLE_NS:
                if connection := self._users.pop(uid).connection:
                    connection.close()
            elif now_ns >= user.due_ns:
                located = [pid for pid, _ in wanted.beacons if pid in user.pids]
                try:
                    self._ask(uid, user, Request(by_user.get(uid, []), period, located), now_ns)
                except OSError as error:
                    self._fail(user, now_ns, f"no sampler process could be started: {error.strerror or error}")

    def close(self) -> None:
        for user in self._users.values():
            if user.connection:
                user.connection.close()
        self._users.clear()

    def _with_caller(self, at: Position) -> Position:
        caller = next((user.callers[at.pid] for user in self._users.values() if at.pid in user.callers), None)
        if caller and not at.source and at.thread == 0 and caller.after_ns > at.moved_ns:
            return replace(at, source=caller.words)
        return at

    def _take(self, answer: Answer, user: _User, now_ns: int) -> list[StackSamples]:
        """A job's owner can tamper with their own sampler, which may therefore speak only of their processes."""
        samples, stacks = answer.samples, answer.samples.stacks + answer.samples.python_stacks
        named = {row[0] for row in samples.activities} | {one.pid for one in stacks}
        if (named | {one.pid for one in answer.callers}) - user.pids.keys():
            raise ConnectionError("its answer is about a process that it was not asked for")
        user.callers = {one.pid: one for one in (*user.callers.values(), *answer.callers) if one.pid in user.pids}
        return [replace(samples, now_ns=now_ns)] if stacks or samples.problem else []

    def _by_user(self, threads: list[tuple[int, int]]) -> dict[int, list[tuple[int, int]]]:
        """Where there are too many, each process's main thread goes first."""
        chosen = sorted(set(threads), key=lambda thread: (thread[0] != thread[1], thread))[:MAX_THREADS]
        known, self._owners, by_user = self._owners, {}, defaultdict(list)
        for pid, tid in chosen:
            with suppress(OSError):
                self._owners[pid] = known[pid] = known[pid] if pid in known else procfs.real_uid(pid)
                by_user[known[pid]].append((pid, tid))
        return by_user

    def _ask(self, uid: int, user: _User, request: Request, now_ns: int) -> None:
        if not user.connection and request.threads:
            user.connection = self._connect(uid, request.threads[0][0])
        if user.connection and user.connection.asked_ns is None:
            user.connection.ask(request, now_ns)
            user.due_ns = now_ns + _LEAST_PAUSE_NS

    def _connect(self, uid: int, pid: int) -> Connection:
        if uid == os.getuid():
            return Connection.start()
        if not self._helper or not sampler_socket(self._helper).exists():
            raise PermissionError(NEEDS_HELPER)
        return Connection.through_helper(sampler_socket(self._helper), pid)

    def _fail(self, user: _User, now_ns: int, problem: str) -> None:
        if user.connection:
            user.connection.close()
        user.connection, user.due_ns = None, now_ns + _RESTART_NS
        self._problems.append(StackSamples(now_ns, problem=problem[:_MAX_PROBLEM]))
