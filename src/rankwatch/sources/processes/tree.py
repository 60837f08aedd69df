"""Follows some processes and all that they start. It reads each less often as it grows older."""

import random
import signal
import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from rankwatch.records.processes import Exit, ProcessUse
from rankwatch.sources.memory_kills import kill_counter, memory_kills
from rankwatch.sources.processes import status
from rankwatch.sources.processes.blocking import Punctuality
from rankwatch.sources.processes.exits import ExitWatch
from rankwatch.sources.processes.private import PrivateFiles
from rankwatch.sources.processes.process import FollowedProcess

MAX_PROCESSES = 4096

_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.1, 2.0  # between two readings of a process
_SHARE_OF_AGE = 0.04  # so that no more of a process's life is missed when it ends
_SECONDS_A_PROCESS, _LONGEST_SECONDS_A_PROCESS = 0.005, 0.08  # many processes are read less often
_LOOKS_A_READING, _LOOKS_OF_MIXED_WAITS, _SHORTEST_LOOK_SECONDS = 8, 32, 0.008
_KILL_TO_EXIT_SECONDS = 15.0  # a kill is counted at once, but a large process takes seconds to free its memory
_MAX_LOOKS = 32  # at one moment


class ProcessTree:
    """Its methods can block, since a process can stall a read of its /proc files."""

    def __init__(self, private: PrivateFiles, exits: ExitWatch) -> None:
        self._private, self._exits = private, exits
        self._followed: dict[int, FollowedProcess] = {}
        self._punctuality = Punctuality()
        self._due: dict[int, float] = {}
        self._ended: deque[int] = deque(maxlen=MAX_PROCESSES)  # zombies are still listed as children
        self._next_look = float("inf")
        self._look_seconds = _SHORTEST_SECONDS
        self._network, self._kills_read = status.Network(), -_KILL_TO_EXIT_SECONDS
        self._kill_counters: dict[int, Path | None] = {}  # by pid
        self._memory_kills: dict[Path | None, int] = {}  # by counter: those that can explain no further exit
        self._recent_kills: dict[Path | None, int] = {}  # by counter, as read at `_kills_read`

    def seconds_to_wait(self) -> float | None:
        return max(min(self._next_look, *self._due.values()) - time.monotonic(), 0.0) if self._due else None

    def step(self, roots: Collection[int], ranks: Collection[int], ended: list[tuple[int, int]]) -> list[ProcessUse]:
        """`roots` are followed with their descendants, and `ranks` are those that the shim has reported."""
        self._punctuality.note_waking()
        uses = [self._end(pid, at_ns) for pid, at_ns in ended if pid in self._followed]
        now, new = time.monotonic(), [pid for pid in roots if pid not in self._followed and pid not in self._ended]
        # Those that are nearly due are read now too, so that one wake-up serves them all.
        if new or any(due <= now for due in self._due.values()):
            uses += self._read([*new, *(pid for pid, due in self._due.items() if due <= now + 0.06)], roots, ranks)
        elif now >= self._next_look:
            self._look()
        self._punctuality.note_resting()
        self._let_go(roots)
        return uses

    def _read(self, pids: list[int], roots: Collection[int], ranks: Collection[int]) -> list[ProcessUse]:
        network, newest = cache(status.network), cache(status.newest_pid)  # only a full reading needs them
        uses, now = [], time.monotonic()
        if now - self._kills_read > _KILL_TO_EXIT_SECONDS:
            counters = set(self._kill_counters.values())
            self._memory_kills = {one: max(self._memory_kills[one], self._recent_kills.get(one, 0)) for one in counters}
            self._recent_kills, self._kills_read = {one: memory_kills(one) for one in counters}, now
        shortest, intervals = max(_SHORTEST_SECONDS, _SECONDS_A_PROCESS * len(self._followed)), []
        longest = max(_LONGEST_SECONDS, _LONGEST_SECONDS_A_PROCESS * len(self._followed))
        jitter = random.uniform(0.8, 1.2)  # or readings could keep step with the job
        for pid in pids:  # which grows by the children that are found
            if not (process := self._followed.get(pid) or self._follow(pid, network())):
                continue
            process.is_root = pid in roots
            try:
                if not (process.has_not_run() or (pid in ranks and process.skim())):
                    self._network = network()
                    process.read(self._network, unheard=pid not in ranks, newest_pid=newest())
            except OSError:
                uses.append(self._end(pid, time.monotonic_ns()))
                continue
            uses.append(process.use)
            age = now - process.use.born_ns * 1e-9
            intervals.append(max(min(_SHARE_OF_AGE * age, longest), shortest))
            self._due[pid] = now + intervals[-1] * jitter
            pids += [child for child in process.children if child not in self._followed and child not in self._ended]
        looks = (
            _LOOKS_OF_MIXED_WAITS if any(one.has_mixed_waits for one in self._followed.values()) else _LOOKS_A_READING
        )
        self._look_seconds = max(min(intervals, default=_SHORTEST_SECONDS) / looks, _SHORTEST_LOOK_SECONDS)
        self._plan_look()
        return uses

    def _follow(self, pid: int, network: status.Network) -> FollowedProcess | None:
        if len(self._followed) < MAX_PROCESSES:
            try:
                self._followed[pid] = FollowedProcess(self._private, pid, network, self._punctuality)
                self._exits.follow(pid)
                self._kill_counters[pid] = counter = kill_counter(pid)
                if counter not in self._memory_kills:
                    self._memory_kills[counter] = memory_kills(counter)
            except OSError:
                self._ended.append(pid)
        return self._followed.get(pid)

    def _resting(self) -> list[tuple[FollowedProcess, int]]:
        return [(process, tid) for process in self._followed.values() for tid in process.resting_threads]

    def _look(self) -> None:
        resting = self._resting()
        for process, tid in random.sample(resting, min(len(resting), _MAX_LOOKS)):
            process.look_at(tid)
        self._plan_look()

    def _plan_look(self) -> None:
        pause = self._look_seconds * random.uniform(0.5, 1.5) if self._resting() else float("inf")
        self._next_look = time.monotonic() + pause

    def _end(self, pid: int, at_ns: int) -> ProcessUse:
        process, ending = self._followed.pop(pid), self._exits.exit_of(pid, at_ns)
        self._due.pop(pid, None)
        self._ended.append(pid)
        with suppress(OSError):  # until it is reaped, its final counts can be read
            process.read(self._network, unheard=False)
        if parent := self._followed.get(process.use.parent):
            parent.discount(process)
            self._due[parent.pid] = min(self._due.get(parent.pid, 0.0), time.monotonic() + _SHORTEST_SECONDS)
        return replace(process.use, exit=self._explained(ending, self._kill_counters.pop(pid)))

    def _explained(self, ending: Exit, counter: Path | None) -> Exit:
        if ending.code is None and ending.signal in (None, signal.SIGKILL):
            before, self._memory_kills[counter] = self._memory_kills[counter], memory_kills(counter)
            return replace(ending, out_of_memory=self._memory_kills[counter] > before)
        return ending

    def _let_go(self, roots: Collection[int]) -> None:
        """With no job left, a daemon that a job has left behind is followed no further."""
        if not roots:
            for pid in self._followed:
                self._exits.exit_of(pid, 0)
            self._followed, self._due, self._kill_counters = {}, {}, {}
            self._ended.clear()
            self._punctuality.close()
