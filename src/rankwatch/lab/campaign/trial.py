"""One job under a private daemon, with faults injected on a schedule."""

import os
import random
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import msgspec

from rankwatch.lab.campaign.faults import SLOWING, WITH_SPEED
from rankwatch.lab.campaign.injection import Fault, inject
from rankwatch.lab.campaign.slowing import Slowdown, slow_down
from rankwatch.launch.native import FAULT_LIBRARY
from rankwatch.launch.private import PrivateDaemon
from rankwatch.observe.constants import WARM_UP_SECONDS
from rankwatch.records.alert import Alert
from rankwatch.records.profile import JobEnd
from rankwatch.records.truth import Injection
from rankwatch.sources import procfs

_FIRST_GAP_SECONDS = 0.5
_SPEEDS = (0.85, 0.8, 0.7, 0.7, 0.6, 0.5, 0.3, 0.1)
_PERIODS_SECONDS = (0.001, 0.002, 0.004, 0.008)


@dataclass(frozen=True, slots=True)
class Plan:
    faults: Sequence[Fault]
    fault_seconds: float = 1.0
    gap_seconds: float = 3.0
    stop_after_seconds: float | None = None  # from the last fault; None lets the job run to its end
    seed: int = 0


@dataclass(frozen=True, slots=True)
class Trial:
    injections: list[Injection]
    messages: list[tuple[float, Alert]]  # with the Unix time at which each was sent
    watched: bool  # whether the job outlived the warm-up of its baseline
    exit_code: int | None  # None if the plan stopped it
    ends: list[JobEnd]


def run_trial(
    daemon: PrivateDaemon,
    command: Sequence[str],
    environment: Mapping[str, str],
    plan: Plan,
    output: IO[Any],
    on_alert: Callable[[Alert], None] = lambda _: None,
) -> Trial:
    if any(fault.as_thread for fault in plan.faults):
        environment = daemon.preloading(FAULT_LIBRARY, environment) | {"RANKWATCH_FAULT_FOLDER": str(daemon.folder)}
    job = daemon.launch(command, environment, output, injectable=any(one.name in SLOWING for one in plan.faults))
    messages: list[tuple[float, Alert]] = []
    ends: list[JobEnd] = []
    schedule: Future[list[Injection]] | None = None
    job_over, first_heard, stopped = threading.Event(), None, False
    with ThreadPoolExecutor(1) as pool:
        try:
            for outputs in daemon.follow(job):
                ends += [output for output in outputs if isinstance(output, JobEnd)]
                for alert in outputs:
                    if isinstance(alert, Alert):
                        messages.append((time.time(), alert))
                        on_alert(alert)
                if ranks := sorted((rank.rank, rank.pid) for rank in daemon.watcher.engine.ranks()):
                    first_heard = first_heard or time.monotonic()
                    if not schedule and time.monotonic() - first_heard >= WARM_UP_SECONDS:
                        schedule = pool.submit(_inject_all, plan, ranks, daemon.folder, job_over)
                if schedule and schedule.done() and not stopped and (plan.stop_after_seconds or schedule.exception()):
                    stopped = True
                    with suppress(ProcessLookupError):
                        os.killpg(job.pid, signal.SIGTERM)
        finally:
            job_over.set()
            _end_group(job, asked=stopped)
    exit_code = None if stopped else job.returncode
    return Trial(schedule.result() if schedule else [], messages, bool(schedule), exit_code, ends)


def _end_group(job: "subprocess.Popen[bytes]", asked: bool) -> None:
    """The job may be a script, and an mpirun that outlived it would spoil the next run."""
    with suppress(ProcessLookupError):
        if not asked:
            os.killpg(job.pid, signal.SIGTERM)
        for _ in range(50):
            job.poll()
            os.killpg(job.pid, 0)
            time.sleep(0.1)
        os.killpg(job.pid, signal.SIGKILL)
    job.wait()


def _inject_all(plan: Plan, ranks: list[tuple[int, int]], folder: Path, job_over: threading.Event) -> list[Injection]:
    chance, injections = random.Random(plan.seed), []
    for index, fault in enumerate(plan.faults):
        rank, pid = chance.choice(ranks)
        # Without jitter, every fault would start at the same point between two ticks.
        pause = (plan.gap_seconds if index else _FIRST_GAP_SECONDS) + chance.uniform(0, 0.1)
        if job_over.wait(pause) or not procfs.is_running(pid):
            break
        if fault.name in SLOWING:
            injections.append(_slow(fault, plan.fault_seconds, rank, pid, chance))
        else:
            injections.append(inject(fault, plan.fault_seconds, rank, pid, folder))
    job_over.wait(plan.stop_after_seconds or 0)
    return injections


def _slow(fault: Fault, seconds: float, rank: int, pid: int, chance: random.Random) -> Injection:
    """Each has a strength and a period of its own."""
    speed = chance.choice(_SPEEDS) if fault.name in WITH_SPEED else None
    cpu, period = procfs.task_stat(pid, pid).cpu, chance.choice(_PERIODS_SECONDS)
    record = slow_down(Slowdown(fault.name, cpu, seconds, 1 - (speed or 0), period), pid)
    known = {"type": fault.type, "rank": rank, "speed": speed, "whole": procfs.is_running(pid)}
    return msgspec.convert(record | known, Injection)
