"""Keeps the start of a job now and then, if it had no alert, as a clean run for `refresh`."""

import math
import shutil
import stat
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from rankwatch.agent.settings.config import Config
from rankwatch.agent.sinks.dispatch import Message
from rankwatch.agent.upkeep.folders import SharedFolder
from rankwatch.agent.upkeep.repairs import Repairs
from rankwatch.background import Background
from rankwatch.boundary import Component
from rankwatch.detect.engine import Engine
from rankwatch.observe.state.jobs import Job
from rankwatch.records.heartbeat import Beat
from rankwatch.records.inputs import Input, Received, Stop, Tick
from rankwatch.records.samples import StackSamples
from rankwatch.records.truth import SAMPLED, Truth
from rankwatch.records.wire import MalformedBatchError, decode_batch
from rankwatch.sources.users import gid_of
from rankwatch.store.trace import TraceWriter
from rankwatch.store.truth import write_truth

MIN_SECONDS, MAX_SECONDS = 5.0, 60.0
MAX_SAMPLE_BYTES = 8 << 20

_RECORD_BYTES = 256


@dataclass(slots=True)
class _Sample:
    job: Job
    application: str
    start: Tick
    inputs: list[Input] = field(default_factory=list)
    size: int = 0


class TraceSamples:
    """A sample begins with its job, because a model knows an application by its first call stacks."""

    def __init__(self, folder: Path, config: Config, engine: Engine, repairs: Repairs) -> None:
        self.store = Background("traces", self._write, 3, engine.boundary)
        self._shared = SharedFolder(folder, "traces", repairs)
        self._folder = folder / quote(config.host, safe="")
        self._config = config
        self._engine = engine
        self._tick: Tick | None = None
        self._sample: _Sample | None = None
        self._due_ns = -math.inf
        self._serial = 0
        self._restricted = False

    def emit(self, message: Message) -> None:
        if isinstance(message, Beat):
            self.store.poke()

    def take(self, record: Input) -> None:
        """Gets each input after the engine has."""
        try:
            self._take(record)
        except Exception as error:
            self._sample = None
            self._engine.boundary.contain(error, Component.SINK, "traces")

    def close(self) -> None:
        self.store.close()

    def _take(self, record: Input) -> None:
        if isinstance(record, Received) and self._engine.jobs_seen > self._serial:
            self._begin(record)  # the engine takes batches in groups, so this one need not be the new job's
        if isinstance(record, Tick):
            self._tick, self._serial = record, self._engine.jobs_seen
        # Training needs no stacks, and these name the functions of every user on the node.
        if not (sample := self._sample) or isinstance(record, StackSamples):
            return
        if not isinstance(record, Received) or (record.uid == sample.job.uid and record.pid in sample.job.ranks):
            sample.inputs.append(record)
            sample.size += _RECORD_BYTES + len(getattr(record, "payload", getattr(record, "samples", b"")))
        if isinstance(record, Tick):
            self._end_if_due(sample, record)

    def _begin(self, first: Received) -> None:
        if self._tick and not self._sample and self._tick.now_ns >= self._due_ns:
            try:
                message = decode_batch(first.payload).message
            except MalformedBatchError:
                return
            job = self._engine.jobs.get((first.uid, message.run))
            if message.sequence == 0 and job and job.serial > self._serial:
                application = " with ".join([f"{message.program}{SAMPLED}{first.uid}", *message.counters])
                self._sample = _Sample(job, application, self._tick)

    def _end_if_due(self, sample: _Sample, tick: Tick) -> None:
        job, seconds = sample.job, (tick.now_ns - sample.start.now_ns) * 1e-9
        full = seconds >= MAX_SECONDS or sample.size >= MAX_SAMPLE_BYTES
        if full or job.is_over(tick.now_ns):
            self._sample = None
            alerted = job.faults or any(alert.run == job.run for alert in self._engine.open_alerts())
            if (full or seconds >= MIN_SECONDS) and not alerted:
                self._due_ns = tick.now_ns + self._config.trace_every_seconds * 1e9
                self.store.put(sample)

    def _restrict(self) -> None:
        """An older release left the folder open to all. Its group may read only if it is the administrators'."""
        with suppress(FileNotFoundError):
            status = self._folder.stat()
            is_admins = status.st_gid == gid_of(self._config.admin_group)
            self._folder.chmod(status.st_mode & stat.S_ISGID | (0o750 if is_admins else 0o700))
        self._restricted = True

    def _write(self, samples: list[_Sample]) -> None:
        self._shared.keep(in_doubt=bool(self.store.problem))
        if samples:
            self._folder.mkdir(0o700, exist_ok=True)
        if samples or not self._restricted:
            self._restrict()
        if not samples:
            return
        for sample in samples:
            run = self._folder / f"sample-{time.time_ns()}"
            try:
                trace = TraceWriter(run, self._engine.settings, self._engine.model.checksum)
                for record in (sample.start, *sample.inputs, Stop()):
                    trace.write(record)
                trace.close()
                write_truth(run, Truth(application=sample.application, faults=[]))  # by which `refresh` finds it
                for path in (run, *run.iterdir()):  # the node's folder alone decides who reads
                    path.chmod(0o755 if path == run else 0o644)
            except OSError:
                shutil.rmtree(run, ignore_errors=True)
                raise
        room = self._config.trace_mebibytes * 2**20
        for run in sorted(self._folder.glob("sample-*"), reverse=True):
            if (room := room - sum(path.stat().st_size for path in run.iterdir())) < 0:
                shutil.rmtree(run)
