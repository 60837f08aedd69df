"""Gathers the engine's inputs from the socket, the clocks and /proc, one tick at a time."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from socket import socket as SocketType
from typing import Protocol

from rankwatch.agent.first_start import load_kernels
from rankwatch.boundary import Boundary, Component
from rankwatch.detect.engine import Engine, Output
from rankwatch.detect.warm_up import warm_up
from rankwatch.judge.core.embedded import LocalJudge
from rankwatch.log import log
from rankwatch.records.finding import Requests
from rankwatch.records.inputs import AccountWanted, Input, Positions, Received, Stop, Tick
from rankwatch.records.model import Model
from rankwatch.records.node_summary import NodeRequest
from rankwatch.records.processes import Command
from rankwatch.records.settings import DetectionSettings
from rankwatch.sources.beacons import Beacons
from rankwatch.sources.exits import Exits
from rankwatch.sources.hardware.sensor import HardwareSensor
from rankwatch.sources.network.sensor import NetworkSensor
from rankwatch.sources.own_time import OwnTime
from rankwatch.sources.processes.sensor import ProcessSensor
from rankwatch.sources.python_stacks import PythonStacks
from rankwatch.sources.sampling.sensor import StackSensor
from rankwatch.sources.scanner import Scanner
from rankwatch.sources.schedstat import Sampler
from rankwatch.sources.sensor import Sensor
from rankwatch.sources.shims import Ingest
from rankwatch.sources.shims.budget import Budget
from rankwatch.store.trace import TraceWriter

TICK_NS = 100_000_000

_AFTER_FLUSH_NS = 25_000_000  # the shims flush at their first call after a multiple of TICK_NS, or of twice that
_WITHOUT_MPI_SECONDS = 0.25  # between ticks while only processes are followed; stack samples are buffered for 0.3 s
_STALE_NS = 1_000_000_000
_LAST_TICKS = 10  # ranks that outlive their launcher never stop sending
_PROMPT_SECONDS = 1.0  # for which no tick is skipped after a scan, a timed handshake or a thread that was held up
_GROUP_BYTES, _GROUP_BATCHES = 512 << 10, 128
_BUSY_SECONDS, _STAYS_BUSY_SECONDS = 0.002, 1.0


class Recorder(Protocol):
    def take(self, record: Input) -> None:
        """Gets each input after the engine has."""


class Watcher:
    def __init__(
        self,
        socket: Path | SocketType,
        settings: DetectionSettings,
        model: Model,
        record: Path | None = None,
        helper: Path | None = None,
        own_run: str | None = None,
        judged: bool = False,
    ) -> None:
        """`own_run` is the RANKWATCH_SOCKET of its own user's job. If `judged`, outputs pass through a judge."""
        self._stack_sensor = StackSensor(helper)
        if own_run and settings.proc_sampling:
            self._stack_sensor.start_early()
        load_kernels()
        warm_up(model)
        self.engine = Engine(settings, model, Boundary())
        self.recorders: list[Recorder] = []
        self.judge: LocalJudge | None = None
        self._own = OwnTime()
        self._boundary = self.engine.boundary
        self._sampler = Sampler(self._boundary)
        stacks = PythonStacks() if own_run else None
        mark = b"RANKWATCH_SOCKET=" + os.fsencode(own_run) if own_run else None
        self._ingest = Ingest(socket, lambda: self.engine.settings.cpu_budget, self._boundary)
        beacons = Beacons(self._ingest.beacons, self._ingest.departed, stacks)
        self._exits = Exits(beacons)
        self.sensors: list[Sensor] = [self._exits, Scanner(self._boundary, helper, mark, self._stack_sensor.pids)]
        self.sensors += [beacons]
        self.sensors += [HardwareSensor(self._boundary)] if settings.proc_sampling else []
        self.sensors += [self._stack_sensor] if settings.proc_sampling else []
        self.sensors += [ProcessSensor(self._boundary, helper, bool(own_run))] if settings.proc_sampling else []
        self._wanted = Requests()
        self._trace = TraceWriter(record, settings, model.checksum, judged) if record else None
        self._budget: Budget | None = Budget()
        self._busy_until = self._prompt_until = 0.0
        self._ticked_ns = 0
        self._feed(self._tick())
        if judged:
            self.judge = LocalJudge(self.engine)

    @property
    def socket_problem(self) -> str | None:
        """Why no new rank can connect, if so."""
        return self._ingest.problem

    @property
    def socket_rebinds(self) -> int:
        return self._ingest.rebinds

    def rest(self, seconds: float, *alarms: int) -> bool:
        """With no job, waits until a batch comes or one of the descriptors can be read. False if time ran out."""
        if self.engine.accounts.scheduled:
            seconds = min(seconds, _WITHOUT_MPI_SECONDS)
        return bool(self.engine.jobs) or self._ingest.wait(seconds, *alarms)

    def step(self) -> list[Output]:
        """One tick. While there is a job, it first waits for the tick's time."""
        outputs = []
        if self.engine.jobs or self._seconds_left() <= 0:
            outputs += self._await_tick()
        elif time.monotonic_ns() - self._ticked_ns > _STALE_NS and self._ingest.wait(0):
            outputs += self._feed(self._tick())  # the engine dates a new job by its latest tick
        if self._is_quiet():
            outputs += self._await_tick()
        # The sensors go first, so that the last batches of a rank that has exited are already in the queue.
        sensed = self._poll()
        outputs += self._drain()
        for record in sensed:
            outputs += self._feed(record)
        outputs += self._feed(self._tick())
        self._prepare()
        return outputs

    def note_command(self, command: Command) -> None:
        """Its processes are accounted for, whether or not they use MPI."""
        self._feed(command)
        self._prepare()

    def report_to_judge(self) -> Callable[[NodeRequest], None]:
        """From now on its outputs include summaries. Returns what obeys the judge."""
        self.engine.summarise()
        self.sensors.append(network := NetworkSensor())

        def obey(request: NodeRequest) -> None:
            if request.so_far_of is None:
                network.handle_request(request)
            else:
                self._feed(AccountWanted(request.so_far_of))

        return obey

    def abandon_jobs(self) -> list[Output]:
        """Ends every job, whether or not its ranks still run. The budget ends too, since its user is now waiting."""
        outputs, self._budget = [], None
        for _ in range(_LAST_TICKS):  # on a busy node, all that a short job has sent may still be waiting
            if self._ingest.has_unread():
                outputs += self.step()
        while self.engine.jobs:
            for record in self._exits.of([rank.pid for rank in self.engine.ranks()]):
                self._feed(self._with_callers(record))
            outputs += self.step()
        return outputs

    def close_alerts(self) -> list[Output]:
        """The last step. Jobs that still run are left to the next daemon."""
        return self._feed(Stop())

    def close(self) -> None:
        for sensor in self.sensors:
            sensor.close()
        self._sampler.close()
        self._ingest.close()
        if self._trace:
            self._trace.close()

    def _await_tick(self) -> list[Output]:
        due, outputs = time.monotonic() + (TICK_NS - (time.monotonic_ns() - _AFTER_FLUSH_NS) % TICK_NS) * 1e-9, []
        # The queues are short, so a rank that fills its batches cannot wait for the tick.
        while time.monotonic() < min(self._busy_until, due - _BUSY_SECONDS) and self._seconds_left() > 0:
            self._ingest.wait(due - time.monotonic())
            outputs += self._drain()
            self._own.note()
        time.sleep(max(due - time.monotonic(), 0))
        return outputs

    def _is_quiet(self) -> bool:
        """Whether this tick is between two of the shims' usual flushes, and nothing has lately been urgent.

        A rank that is preempted and still calls MPI flushes early, so then there is something to read.
        """
        number = time.monotonic_ns() // TICK_NS
        if not self._wanted.ranks or number % 2 == 0 or number - self._ticked_ns // TICK_NS != 1:
            return False
        return time.monotonic() >= max(self._prompt_until, self._busy_until) and not self._ingest.wait(0)

    def _prepare(self) -> None:
        self._wanted = wanted = self.engine.wants()
        if wanted.contended_cpus or wanted.network_uids or self._sampler.held_up:
            self._prompt_until = time.monotonic() + _PROMPT_SECONDS
        self._ingest.request_extended_probes(self._wanted.extended_probes)
        for sensor in self.sensors:
            with self._boundary.around(Component.SENSOR, type(sensor).__name__):
                sensor.prepare(self._wanted)

    def _seconds_left(self) -> float:
        return self._budget.seconds_left(self.engine.settings.cpu_budget) if self._budget else math.inf

    def _drain(self) -> list[Output]:
        outputs = []
        for batches in _grouped(self._ingest.drain(self._seconds_left(), self._wanted.ranks)):
            outputs += self._recorded(batches, partial(self.engine.feed_batches, batches))
        if self._ingest.busy:
            self._busy_until = time.monotonic() + _STAYS_BUSY_SECONDS
        return outputs

    def _poll(self) -> list[Input]:
        sensed: list[Input] = []
        for sensor in self.sensors:
            with self._boundary.around(Component.SENSOR, type(sensor).__name__):
                sensed += sensor.poll(time.monotonic_ns(), self._wanted)
        return list(map(self._with_callers, sensed))

    def _with_callers(self, record: Input) -> Input:
        return self._stack_sensor.with_callers(record) if isinstance(record, Positions) else record

    def _tick(self) -> Tick:
        samples = b""
        if self.engine.settings.proc_sampling:
            with self._boundary.around(Component.SENSOR, "schedstat"):
                samples = self._sampler.sample(self.engine.threads())
        own_cpus = self._own.take(self._stack_sensor.pids())
        self._ticked_ns = time.monotonic_ns()
        return Tick(self._ticked_ns, time.time_ns(), time.process_time_ns(), samples, own_cpus)

    def _feed(self, record: Input) -> list[Output]:
        return self._recorded([record], partial(self.engine.feed, record))

    def _recorded(self, records: Sequence[Input], feed: Callable[[], list[Output]]) -> list[Output]:
        """The trace comes first, so that it has the input on which the engine fails."""
        if self._trace:
            try:
                for record in records:
                    self._trace.write(record)
            except OSError as error:
                log.error("recording_stopped", reason=error.strerror)
                self._trace = None
        outputs = feed()
        for recorder in self.recorders:
            for record in records:
                recorder.take(record)
        return self.judge.take(records[-1], outputs) if self.judge else outputs


def _grouped(batches: Iterable[Received]) -> Iterator[list[Received]]:
    """A group is still in the processor's cache when it is booked, and does not hold the reader up for long."""
    group, size = [], 0
    for received in batches:
        group.append(received)
        if (size := size + len(received.payload)) > _GROUP_BYTES or len(group) >= _GROUP_BATCHES:
            yield group
            group, size = [], 0
    if group:
        yield group
