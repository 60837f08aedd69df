"""The accounts of this node's running jobs, so far. They are made on request, and otherwise at growing intervals."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from rankwatch.accounting.resources import memory_of
from rankwatch.detect.engine import Engine
from rankwatch.detect.scheduled import JobKey
from rankwatch.log import log
from rankwatch.observe.state.jobs import Job
from rankwatch.records.entries import Accounted
from rankwatch.records.profile import JobEnd

_FRESH_SECONDS = 1.0
_CPU_SHARE = 0.02  # of a core, for a launch that is asked about without pause
_ANSWER_SECONDS = 3.0
_FIRST_AGE_SECONDS, _AGE_RATIO, _LONGEST_PAUSE_SECONDS = 5.0, 1.5, 300.0
_PAUSE_SECONDS_A_RANK, _RANKS_A_NODE = 0.1, 128  # an account takes 0.4 ms a rank, so large launches skip early ones


@dataclass(slots=True)
class _Running:
    job: JobKey
    began: float
    due_age: float = _FIRST_AGE_SECONDS
    ends: list[Accounted] = field(default_factory=list)  # at most one
    fresh_until: float = -math.inf
    growth_logged: bool = False


@dataclass(slots=True)
class _Question:
    is_about: Callable[[int, str], bool]
    ends: list[Accounted] = field(default_factory=list)
    answered: threading.Event = field(default_factory=threading.Event)


def next_age(age: float) -> float:
    """A launch's nodes leave MPI_Init together, so at these ages they all report the same moment."""
    due = _FIRST_AGE_SECONDS
    while due <= age:
        due += min(due * (_AGE_RATIO - 1), _LONGEST_PAUSE_SECONDS)
    return due


class SoFar:
    def __init__(self, engine: Engine, user_name: Callable[[int], str | None]) -> None:
        self._engine, self._user_name = engine, user_name
        self._running: dict[Job | JobKey, _Running] = {}  # the launches, and the rests of the scheduler's jobs
        self._questions: list[_Question] = []

    def ask(self, is_about: Callable[[int, str], bool]) -> list[Accounted]:
        """From any thread but the main loop's, for whose next turn it waits. `is_about` gets a uid and a job id."""
        if not (self._engine.jobs or self._engine.accounts.scheduled):
            return []
        self._questions.append(question := _Question(is_about))
        question.answered.wait(_ANSWER_SECONDS)
        return list(question.ends)

    def step(self) -> list[Accounted]:
        """Answers the questions. Returns the accounts that have reached their next age."""
        now, known, due = time.monotonic(), self._running, []
        self._running = {job: known.get(job) or _new_launch(job, now) for job in self._engine.jobs.values()}
        for key, (start, _, _) in self._engine.accounts.scheduled.outlines().items():
            self._running[key] = known.get(key) or _Running(key, start)
        for subject, one in self._running.items():
            if now - one.began >= one.due_age:
                ranks = min(subject.size, _RANKS_A_NODE) if isinstance(subject, Job) else 0  # alike on all its nodes
                one.due_age, one.fresh_until = next_age(now - one.began + _PAUSE_SECONDS_A_RANK * ranks), -math.inf
                due += self._ends_of(subject, one)
                _log_growth(one)
        while self._questions:
            question = self._questions.pop(0)
            asked = [pair for pair in self._running.items() if question.is_about(*pair[1].job)]
            question.ends += [end for pair in asked for end in self._ends_of(*pair)]
            question.answered.set()
        return due

    def _ends_of(self, subject: Job | JobKey, one: _Running) -> list[Accounted]:
        if time.monotonic() >= one.fresh_until:
            before, engine = time.thread_time(), self._engine
            ends = [engine.end_of(subject)] if isinstance(subject, Job) else engine.accounts.scheduled_so_far([subject])
            one.ends = [replace(end, user=self._user_name(end.uid)) for end in ends]
            one.fresh_until = time.monotonic() + max(_FRESH_SECONDS, (time.thread_time() - before) / _CPU_SHARE)
        return one.ends


def _new_launch(job: Job, now: float) -> _Running:
    began = min(max(max(rank.init_ns for rank in job.ranks.values()) * 1e-9, 0.0), now)
    return _Running((job.uid, job.job_id), began, next_age(now - began))


def _log_growth(one: _Running) -> None:
    for end in one.ends if not one.growth_logged else ():
        memory = memory_of(end.accounts if isinstance(end, JobEnd) else [end.rest])
        if memory and (growth := memory.growth):
            one.growth_logged = True
            log.warning(
                "memory_growing", job_id=end.job_id, uid=end.uid, program=end.program, rank=growth.rank,
                bytes_a_second=growth.bytes_a_second, seconds_to_limit=growth.seconds_to_limit,
            )  # fmt: skip
