"""Gathers the detector's inputs from the socket, the clocks and /proc, one tick at a time."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import structlog

from rankwatch.boundary import Boundary
from rankwatch.daemon.budget import Budget
from rankwatch.daemon.ingest import Ingest
from rankwatch.detect.engine import Detector, Output
from rankwatch.detect.model import Model
from rankwatch.detect.warm_up import warm_up
from rankwatch.node import procfs
from rankwatch.node.beacons import read_positions
from rankwatch.node.own_time import OwnTime
from rankwatch.node.sampler import Sampler
from rankwatch.node.scanner import Scanner
from rankwatch.records.inputs import Exited, Input, Stop, Tick
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.trace import TraceWriter

TICK_NS = 100_000_000

_AFTER_FLUSH_NS = 25_000_000  # the shims flush at their first call after a multiple of TICK_NS, or of twice that
_SILENT_NS = 350_000_000
_LOOK_NS = 1_000_000_000
_BUSY_SECONDS, _STAYS_BUSY_SECONDS = 0.002, 1.0

log = structlog.get_logger()


class Watcher:
    def __init__(
        self,
        socket: Path,
        settings: DetectionSettings,
        model: Model,
        record: Path | None = None,
        helper: Path | None = None,
    ) -> None:
        warm_up(model)
        self.detector = Detector(settings, model, Boundary())
        self.on_input: Callable[[Input], None] | None = None
        self._own = OwnTime()
        self._sampler = Sampler()
        self._scanner = Scanner(helper)
        self._ingest = Ingest(socket, lambda: self.detector.settings.cpu_budget, self.detector.boundary)
        self._trace = TraceWriter(record, settings, model.checksum) if record else None
        self._budget = Budget()
        self._busy_until = 0.0
        self._tick_ns = self._looked_ns = 0
        self._tick()

    @property
    def socket_problem(self) -> str | None:
        """Why no new rank can connect, if so."""
        return self._ingest.problem

    @property
    def socket_rebinds(self) -> int:
        return self._ingest.rebinds

    def rest(self, seconds: float, alarm: int) -> None:
        """With no job to watch, waits until a batch comes, or the descriptor `alarm` can be read."""
        if not self.detector.jobs:
            self._ingest.wait(seconds, alarm)

    def step(self, idle_seconds: float) -> list[Output]:
        """Waits for the next tick. With no job to watch, it waits for a batch instead, at most `idle_seconds`."""
        outputs = []
        if self.detector.jobs or self._seconds_left() <= 0:
            due = time.monotonic() + (TICK_NS - (time.monotonic_ns() - _AFTER_FLUSH_NS) % TICK_NS) * 1e-9
            # The queues are short, so a rank that fills its batches cannot wait for the tick.
            while time.monotonic() < min(self._busy_until, due - _BUSY_SECONDS) and self._seconds_left() > 0:
                self._ingest.wait(due - time.monotonic())
                outputs += self._drain()
            time.sleep(max(due - time.monotonic(), 0))
        elif idle_seconds:
            self._ingest.wait(idle_seconds)
        # Exits are noted first, so that the last batches of those ranks are already in the queue.
        exits: list[Input] = list(self._exits())
        outputs += self._drain()
        for record in [*exits, *self._scanner.collect()]:
            self._feed(record)
        if self._tick_ns - self._looked_ns >= _LOOK_NS:
            self._looked_ns = self._tick_ns
            if beacons := self.detector.wants().beacons:
                self._feed(read_positions(beacons))
        outputs += self._tick()
        cpus = self.detector.wants().contended_cpus
        self._scanner.request(cpus, frozenset(self._pids()) if cpus else frozenset())
        return outputs

    def abandon_jobs(self) -> list[Output]:
        """Ends every job, whether or not its ranks still run."""
        outputs = []
        while self.detector.jobs:
            for rank in list(self.detector.ranks()):
                self._feed(Exited(rank.pid))
            outputs += self.step(0)
        return outputs

    def close_alerts(self) -> list[Output]:
        """The last step. Jobs that still run are left to the next daemon."""
        return self._feed(Stop())

    def close(self) -> None:
        self._scanner.close()
        self._sampler.close()
        self._ingest.close()
        if self._trace:
            self._trace.close()

    def _pids(self) -> Iterator[int]:
        return (rank.pid for rank in self.detector.ranks())

    def _seconds_left(self) -> float:
        return self._budget.seconds_left(self.detector.settings.cpu_budget)

    def _drain(self) -> list[Output]:
        batches = self._ingest.drain(self._seconds_left(), self._pids)
        outputs = [output for received in batches for output in self._feed(received)]
        if self._ingest.busy:
            self._busy_until = time.monotonic() + _STAYS_BUSY_SECONDS
        return outputs

    def _exits(self) -> Iterator[Exited]:
        silent_ns = self._tick_ns - _SILENT_NS
        silent = [
            rank for job in self.detector.jobs.values() for rank in job.ranks.values() if rank.heard_ns < silent_ns
        ]
        return (Exited(rank.pid) for rank in silent if not rank.left and not procfs.is_running(rank.pid))

    def _tick(self) -> list[Output]:
        samples = self._sampler.sample(self.detector.wants().threads) if self.detector.settings.proc_sampling else b""
        self._tick_ns = time.monotonic_ns()
        return self._feed(Tick(self._tick_ns, time.time_ns(), time.process_time_ns(), samples, self._own.take()))

    def _feed(self, record: Input) -> list[Output]:
        if self._trace:
            try:
                self._trace.write(record)
            except OSError as error:
                log.error("recording_stopped", reason=error.strerror)
                self._trace = None
        outputs = self.detector.feed(record)
        if self.on_input:
            self.on_input(record)
        return outputs
