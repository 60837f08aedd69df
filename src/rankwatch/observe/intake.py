"""Keeps the signals of every thread up to date from batches and ticks, and makes observations of them."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rankwatch.boundary import Boundary, Cap, Component
from rankwatch.kernels import kernel
from rankwatch.observe.abnormality import SCORE, score_events
from rankwatch.observe.circumstances import circumstances_of
from rankwatch.observe.cpu_wait import CPU_WAIT, measure_waits
from rankwatch.observe.observables import BUSY_SIBLING, OBSERVATION
from rankwatch.observe.preemption import classify_events
from rankwatch.observe.progress import PROGRESS, note_progress
from rankwatch.observe.region_time import (
    COMPARISON_NS,
    REGION,
    REGIONS,
    TIMING,
    compare_regions,
    learn_regions,
    note_counts,
    note_regions,
)
from rankwatch.observe.scoring import HISTORY, learn_observation, score, surprise_of
from rankwatch.observe.speed import SPEED, compare_speeds, learn_speed, note_probes
from rankwatch.observe.speed_windows import observe_speeds
from rankwatch.observe.state.jobs import Job, Rank
from rankwatch.observe.state.quotas import MAX_CONTEXTS_A_USER
from rankwatch.observe.state.registry import Registry
from rankwatch.observe.state.threads import Thread
from rankwatch.observe.time_use import TIME_USE, note_time_use
from rankwatch.observe.waiting_windows import book_samples, close_windows
from rankwatch.observe.windows import WINDOWS
from rankwatch.records.alert import Region
from rankwatch.records.inputs import SAMPLE, WORKER, Hardware, Tick, UsualSpeed
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.wire import CLOCK, CONTEXT, EVENT, PROBE, READING, UNITS, Batch

_MAX_CORES = 8192  # as many as Linux can be built for
_INSTRUCTIONS, _CYCLES = "PAPI_TOT_INS", "PAPI_TOT_CYC"
_HEAD_FIELDS = (
    *("slot", "init_ns", "start_ns", "end_ns", "cpu", "last", "warm", "shedding", "instructions_at", "cycles_at"),
    *("contexts", "events", "readings", "probes", "roles"),  # the bytes of each table
)
_HEAD = np.dtype([(name, "i8") for name in _HEAD_FIELDS])
_pack_head = struct.Struct("q" * len(_HEAD_FIELDS)).pack


class Scored(NamedTuple):
    job: Job
    batches: Sequence[Batch]
    scores: NDArray[Any]  # a SCORE row for each of their events


class Signals:
    def __init__(self, registry: Registry, boundary: Boundary) -> None:
        self._registry, self._boundary = registry, boundary
        self._threads = threads = registry.threads
        self.windows = threads.new_table(WINDOWS)
        self.waits = threads.new_table(CPU_WAIT)
        self.progress = threads.new_table(PROGRESS)
        self.timings = threads.new_table(TIMING)
        self.regions = threads.new_table(REGION, REGIONS)
        self.speeds = threads.new_table(SPEED)
        self.time_use = threads.new_table(TIME_USE)
        self.histories = threads.new_table(HISTORY)
        self.observations = self._buffer = np.zeros(16, OBSERVATION)  # those of the latest tick
        self.busy_siblings: dict[int, frozenset[int]] = {}  # by slot: the other hardware threads of its core
        self._waiting: dict[Job, list[tuple[Any, ...]]] = defaultdict(list)  # each batch, its head and its tables
        self._circumstances = threads.new_table(np.dtype(np.int64))
        self._clean: tuple[NDArray[np.float32], NDArray[np.float32]] | None = None  # with its table of -log p
        self._earlier_probes = math.inf, math.inf
        self._compared = False  # whether this tick compared the regions' times
        self._window, self._clock_offset = 0, 0.0
        self._sampled: tuple[bytes, int, NDArray[np.int64]] = (b"", 0, np.zeros(0, np.int64))

    def thread_of(self, job: Job, rank: Rank, batch: Batch) -> Thread | None:
        """None if it cannot be watched."""
        message, threads = batch.message, self._threads
        tid = message.tid if message.pid == rank.pid else rank.pid
        thread = threads.by_id.get((rank.pid, tid)) or self._open(job, rank, tid, message.thread, message.cpu)
        if not thread or thread.rank is not rank:
            return None
        if thread.number != message.thread:
            thread.number, threads.changes = message.thread, threads.changes + 1
        return thread

    def take_batch(self, thread: Thread, batch: Batch, settings: DetectionSettings, shedding: bool) -> None:
        """It waits for `book_batches`, because a call from Python costs more than a batch's events do."""
        message, job, names, instructions_at, cycles_at = batch.message, thread.job, batch.message.counters, -1, -1
        if len(job.cores) < _MAX_CORES:
            job.cores.add(message.cpu)
        if names and _INSTRUCTIONS in names and _CYCLES in names:
            instructions_at, cycles_at = names.index(_INSTRUCTIONS), names.index(_CYCLES)
        probes = message.probes if settings.probes else b""
        head = _pack_head(
            thread.slot, message.init_ns, message.start_ns, message.end_ns, message.cpu, message.last,
            settings.event_scoring and message.start_ns >= job.warm_from_ns, shedding, instructions_at, cycles_at,
            len(message.contexts), len(message.events), len(message.readings), len(probes), len(batch.roles),
        )  # fmt: skip
        tables = message.contexts, message.events, message.readings, probes, batch.roles
        self._waiting[job].append((batch, head, *tables))

    def book_batches(self, window_seconds: float) -> list[Scored]:
        """Scores the batches that wait, and brings the signals up to date with them."""
        scored, by_job, self._waiting = [], self._waiting, defaultdict(list)
        for job, waiting in by_job.items():
            with self._boundary.around(Component.BATCH, "batch"):
                batches, *tables = zip(*waiting, strict=True)
                scored.append(Scored(job, batches, self._book(job, window_seconds, *map(b"".join, tables))))
        return scored

    def take_tick(
        self, tick: Tick, before: Tick, settings: DetectionSettings, crowded: Iterable[int], stopping: bool = False
    ) -> None:
        """Makes this tick's `observations`. `crowded` are the slots that are known to share their core by design."""
        self._window, self.observations = int(tick.now_ns * 1e-9 / settings.window_seconds), self._buffer[:0]
        if not self._registry.jobs:
            self._clock_offset = tick.clock_offset  # and so a step of the wall clock disturbs no running job
            return
        samples = np.frombuffer(b"" if stopping else tick.samples, SAMPLE)
        slot_of = self._slots_of(samples)
        threads, waits, now = self._threads.table.rows, self.waits.rows, tick.now_ns * 1e-9
        measure_waits(samples, slot_of, threads, waits, tick.now_ns)
        if not stopping:
            is_crowded = np.zeros(len(threads), np.bool_)
            for slot in crowded:
                is_crowded[slot] = True
            book_samples(
                threads, waits, self.windows.rows, is_crowded, _daemon_seconds(tick, before, threads["cpu"]),
                before.now_ns * 1e-9, now, settings.window_seconds,
            )  # fmt: skip
        count, due = 0, tick.now_ns // COMPARISON_NS != before.now_ns // COMPARISON_NS
        self._compared = due and settings.event_scoring and not stopping
        while True:
            room = self._buffer[count:]
            count += close_windows(threads, waits, self.windows.rows, tick.now_ns, settings.window_seconds, room)
            if count + len(threads) < len(self._buffer):
                break
            self._buffer = np.concatenate([self._buffer, np.zeros(len(self._buffer) + len(threads), OBSERVATION)])
        if self._compared:
            compare_regions(self.timings.rows, self.regions.rows, self.progress.rows, now)
            compare_speeds(self.speeds.rows, self.timings.rows)
            count += observe_speeds(
                np.argsort(threads["job"]), threads, self.timings.rows, waits, self.speeds.rows,
                self._circumstances.rows, self.windows.rows, *self._earlier_probes, self._buffer[count:],
            )  # fmt: skip
        self.observations = self._buffer[:count]

    def score(self, clean: NDArray[np.float32]) -> None:
        if self._clean is None or self._clean[0] is not clean:
            self._clean = clean, surprise_of(clean)
        score(self.observations, self.histories.rows, *self._clean)

    def learn(self, verdicts: NDArray[Any]) -> None:
        """The verdicts are of this tick's observations, in their order."""
        tables = self.histories.rows, self.timings.rows, self.regions.rows, self.speeds.rows
        _learn(self.observations[: len(verdicts)], verdicts, *tables, self._compared)

    def take_usual_speed(self, usual: UsualSpeed) -> None:
        self._earlier_probes = math.log(usual.clock_ns), math.log(usual.units_a_clock)

    def take_hardware(self, hardware: Hardware | None) -> None:
        """None once the latest reading is too old."""
        self._circumstances.rows[:], self.busy_siblings = 0, {}
        cores, cpus = {core.cpu: core for core in hardware.cores} if hardware else {}, self._threads.table.rows["cpu"]
        for slot, thread in self._threads.by_slot.items():
            if hardware and (core := cores.get(cpus[slot])):
                shown = circumstances_of(hardware, core, set(cpus[thread.job.slots].tolist()))
                self._circumstances.rows[slot] = shown
                if shown & BUSY_SIBLING:
                    self.busy_siblings[slot] = frozenset(core.siblings)

    def slowest_region(self, thread: Thread) -> Region | None:
        """The one that has grown most while the thread has been slow, or else the longest."""
        regions = self.regions.rows[thread.slot]
        slowest = regions[regions["excess" if regions["excess"].max() > 0 else "seconds"].argmax()]
        return thread.region(slowest["context"]) if slowest["seen"] else None

    def speed_of(self, job: Job) -> UsualSpeed | None:
        """The median over its probed threads."""
        speeds = self.speeds.rows
        if not (slots := [slot for slot in job.slots if speeds[slot]["seen"][CLOCK]]):
            return None
        return UsualSpeed(*np.exp(np.median(speeds["value"][slots][:, [CLOCK, UNITS]], axis=0)).tolist())

    def _book(
        self, job: Job, window_seconds: float, heads: bytes, contexts: bytes, events: bytes, *tables: bytes
    ) -> NDArray[Any]:
        baseline, usage, (readings, probes, roles) = job.baseline, self._registry.usage[job.uid], tables
        used, scores = baseline.used, np.zeros(len(events) // EVENT.itemsize, SCORE)
        row_of = baseline.rows_of(np.frombuffer(contexts, CONTEXT), MAX_CONTEXTS_A_USER - usage.contexts)
        usage.contexts += baseline.used - used
        _book_batches(
            heads, contexts, events, readings, probes, roles, row_of, baseline.rows, self._threads.table.rows,
            self.windows.rows, self.waits.rows, self.progress.rows, self.timings.rows, self.regions.rows,
            self.speeds.rows, self.time_use.rows, self._clock_offset, window_seconds, scores,
        )  # fmt: skip
        return scores

    def _open(self, job: Job, rank: Rank, tid: int, number: int | None, cpu: int) -> Thread | None:
        if thread := self._registry.open_thread(job, rank, tid, number, cpu):
            self.windows.rows[thread.slot]["next"] = self._window
        return thread

    def _slots_of(self, samples: NDArray[Any]) -> NDArray[np.int64]:
        """The slot of each sample, or -1. A worker has a slot for as long as it has samples."""
        threads, senders = self._threads, samples.view(np.int64)[:: SAMPLE.itemsize // 8].tobytes()  # pids and tids
        if (senders, threads.changes) != self._sampled[:2]:
            found = []
            for pid, tid, cpu, flags, _, _ in samples.tolist():
                thread = threads.by_id.get((pid, tid))
                if not thread and flags & WORKER and (kin := threads.of_process(pid)) and not kin[0].rank.left:
                    thread = self._open(kin[0].job, kin[0].rank, tid, None, cpu)
                    if not thread:
                        self._boundary.reach(Cap.WORKERS)
                found.append(thread.slot if thread else -1)
            for slot in threads.by_slot.keys() - found:
                threads.table.rows[slot]["ending"] |= threads.by_slot[slot].number is None
            self._sampled = senders, threads.changes, np.array(found, np.int64)
        return self._sampled[2]


@kernel(allocates=True, entry=True)
def _book_batches(
    heads: bytes,
    all_contexts: bytes,
    all_events: bytes,
    all_readings: bytes,
    all_probes: bytes,
    all_roles: bytes,
    all_row_of: NDArray[np.int32],
    rows: NDArray[Any],
    threads: NDArray[Any],
    windows: NDArray[Any],
    waits: NDArray[Any],
    progress: NDArray[Any],
    timings: NDArray[Any],
    regions: NDArray[Any],
    speeds: NDArray[Any],
    time_use: NDArray[Any],
    clock_offset: float,
    window_seconds: float,
    all_scores: NDArray[Any],
) -> None:
    """Each table of the batches comes joined, and each head says how much of it is one batch's."""
    contexts_left, events_left = np.frombuffer(all_contexts, CONTEXT), np.frombuffer(all_events, EVENT)
    readings_left, probes_left = np.frombuffer(all_readings, READING), np.frombuffer(all_probes, PROBE)
    roles_left = np.frombuffer(all_roles, np.uint8)
    for head in np.frombuffer(heads, _HEAD):
        contexts, contexts_left = _split(contexts_left, head["contexts"] // contexts_left.itemsize)
        events, events_left = _split(events_left, head["events"] // events_left.itemsize)
        readings, readings_left = _split(readings_left, head["readings"] // readings_left.itemsize)
        probes, probes_left = _split(probes_left, head["probes"] // probes_left.itemsize)
        roles, roles_left = _split(roles_left, head["roles"])
        row_of, all_row_of = _split(all_row_of, len(contexts))
        scores, all_scores = _split(all_scores, len(events))
        slot, start_ns, end_ns, shedding = head["slot"], head["start_ns"], head["end_ns"], head["shedding"] != 0
        thread, sampled, start = threads[slot], waits[slot]["sampled_until_ns"] > 0, start_ns * 1e-9
        score_events(events, readings, row_of, rows, shedding, scores)
        classify_events(
            contexts, events, readings, row_of, rows, windows[slot], sampled, start, window_seconds, head["warm"] != 0,
            shedding, scores,
        )  # fmt: skip
        note_regions(contexts, events, readings, row_of, timings[slot], regions[slot], (end_ns - start_ns) * 1e-9)
        if head["cycles_at"] >= 0:
            note_counts(contexts, events, readings, row_of, regions[slot], head["instructions_at"], head["cycles_at"])
        note_probes(probes, readings, speeds[slot])
        note_progress(contexts, events, readings, progress[slot], start_ns, end_ns)
        init = head["init_ns"] * 1e-9
        note_time_use(contexts, events, readings, probes, roles, time_use[slot], start, init, clock_offset)
        thread["events_until_ns"] = max(thread["events_until_ns"], end_ns)  # a batch may come after a later one
        thread["cpu"], thread["ending"] = head["cpu"], head["last"] != 0


@kernel(allocates=True, inline="always")
def _split(table: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    return table[:count], table[count:]


def _daemon_seconds(tick: Tick, before: Tick, cpus: NDArray[np.int64]) -> NDArray[np.float64]:
    """What the daemon itself ran on each of these cores since the tick before."""
    if tick.own_cpus is None:
        return np.full(len(cpus), (tick.own_cpu_ns - before.own_cpu_ns) * 1e-9)
    seconds = np.zeros(len(cpus))
    for cpu, run_ns in tick.own_cpus:
        seconds[cpus == cpu] += run_ns * 1e-9
    return seconds


@kernel(entry=True)
def _learn(
    observations: NDArray[Any],
    verdicts: NDArray[Any],
    histories: NDArray[Any],
    timings: NDArray[Any],
    regions: NDArray[Any],
    speeds: NDArray[Any],
    compared: bool,
) -> None:
    for index in range(len(observations)):
        slot, verdict = observations[index]["slot"], verdicts[index]
        learn_observation(observations[index], histories[slot], verdict["learning"])
        if observations[index]["of_speed"]:
            learn_speed(speeds[slot], verdict["slow_core"])
            learn_regions(timings[slot], regions[slot], verdict["slowdown"], verdict["late"])
    for slot in range(len(timings) if compared else 0):
        if timings[slot]["span"]:  # it was disturbed, and so has no observation
            learn_speed(speeds[slot], False)
            learn_regions(timings[slot], regions[slot], 1.0, timings[slot]["late"] > 0)
