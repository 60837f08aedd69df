"""Keeps the signals of every thread up to date from batches and ticks, and makes observations of them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rankwatch.boundary import Boundary, Cap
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
from rankwatch.observe.state.unpacking import (
    CONTEXTS,
    CPU,
    END_NS,
    EVENTS,
    INIT_NS,
    PROBES,
    READINGS,
    START_NS,
    TOTALS,
    table_of,
)
from rankwatch.observe.time_use import TIME_USE, note_time_use
from rankwatch.observe.waiting_windows import book_samples, close_windows
from rankwatch.observe.windows import WINDOWS
from rankwatch.records.alert import Region
from rankwatch.records.inputs import SAMPLE, WORKER, Hardware, Tick, UsualSpeed
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.wire import CLOCK, CONTEXT, EVENT, PROBE, READING, TOTAL, UNITS, Batch

_CONTEXT_BYTES, _TOTAL_BYTES = CONTEXT.itemsize, TOTAL.itemsize
_INSTRUCTIONS, _CYCLES = "PAPI_TOT_INS", "PAPI_TOT_CYC"
_SENDER = np.dtype([("instructions_at", "i2"), ("cycles_at", "i2"), ("last", "?")])  # alike in most batches


class Scored(NamedTuple):
    job: Job
    scores: NDArray[Any]  # a SCORE row for each event of its batches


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
        self._senders = threads.new_table(_SENDER)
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

    def take_batch(self, thread: Thread, batch: Batch) -> None:
        """Notes what the thread's next batches are likely to repeat."""
        sender, names = self._senders.rows[thread.slot], batch.message.counters
        counted = _INSTRUCTIONS in names and _CYCLES in names
        sender["instructions_at"], sender["cycles_at"] = (
            map(names.index, (_INSTRUCTIONS, _CYCLES)) if counted else (-1, -1)
        )
        sender["last"], thread.roles = batch.message.last, batch.roles

    def book_batches(
        self, job: Job, data: bytes, heads: NDArray[np.int64], turns: Sequence[int], settings: DetectionSettings
    ) -> Scored:
        """Scores some of the unpacked batches, and brings the signals up to date with them.

        `turns` has three numbers for each: the row of its head, its thread's slot, and whether it is shed.
        """
        baseline, usage, chosen = job.baseline, self._registry.usage[job.uid], np.array(turns).reshape(-1, 3)
        used, (contexts, event_bytes) = baseline.used, _contexts_of(data, heads, chosen)
        row_of, scores = (
            baseline.rows_of(contexts, MAX_CONTEXTS_A_USER - usage.contexts),
            np.zeros(event_bytes // EVENT.itemsize, SCORE),
        )
        usage.contexts += baseline.used - used
        roles = b"".join([self._threads.by_slot[slot].roles for slot in turns[1::3]])
        _book_batches(
            data, heads, chosen, roles, row_of, baseline.rows, self._senders.rows, self._threads.table.rows,
            self.windows.rows, self.waits.rows, self.progress.rows, self.timings.rows, self.regions.rows,
            self.speeds.rows, self.time_use.rows, float(job.warm_from_ns) if settings.event_scoring else math.inf,
            settings.probes, self._clock_offset, settings.window_seconds, scores,
        )  # fmt: skip
        return Scored(job, scores)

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
def _contexts_of(joined: bytes, heads: NDArray[np.int64], turns: NDArray[np.int64]) -> tuple[NDArray[Any], int]:
    """The ids of those batches' contexts, and the size of their events."""
    data, context_bytes, event_bytes, count = np.frombuffer(joined, np.uint8), 0, 0, 0
    for turn in turns:
        context_bytes, event_bytes = context_bytes + heads[turn[0], CONTEXTS], event_bytes + heads[turn[0], EVENTS]
    contexts = np.empty(context_bytes // _CONTEXT_BYTES, CONTEXT)
    for turn in turns:
        for context in np.frombuffer(table_of(data, heads[turn[0]], CONTEXTS), CONTEXT):
            contexts[count]["id"], count = context["id"], count + 1
    return contexts, event_bytes


@kernel(allocates=True, entry=True)
def _book_batches(
    joined: bytes,
    heads: NDArray[np.int64],
    turns: NDArray[np.int64],
    all_roles: bytes,
    all_row_of: NDArray[np.int32],
    rows: NDArray[Any],
    senders: NDArray[Any],
    threads: NDArray[Any],
    windows: NDArray[Any],
    waits: NDArray[Any],
    progress: NDArray[Any],
    timings: NDArray[Any],
    regions: NDArray[Any],
    speeds: NDArray[Any],
    time_use: NDArray[Any],
    warm_from_ns: float,
    probing: bool,
    clock_offset: float,
    window_seconds: float,
    all_scores: NDArray[Any],
) -> None:
    data, roles = np.frombuffer(joined, np.uint8), np.frombuffer(all_roles, np.uint8)
    for turn in turns:
        head, slot, shedding, sender = heads[turn[0]], turn[1], turn[2] != 0, senders[turn[1]]
        contexts = np.frombuffer(table_of(data, head, CONTEXTS), CONTEXT)
        events = np.frombuffer(table_of(data, head, EVENTS), EVENT)
        readings = np.frombuffer(table_of(data, head, READINGS), READING)
        probes = np.frombuffer(table_of(data, head, PROBES)[: head[PROBES] * probing], PROBE)
        row_of, all_row_of = all_row_of[: len(contexts)], all_row_of[len(contexts) :]
        scores, all_scores = all_scores[: len(events)], all_scores[len(events) :]
        start_ns, end_ns = head[START_NS], head[END_NS]
        thread, sampled, start = threads[slot], waits[slot]["sampled_until_ns"] > 0, start_ns * 1e-9
        score_events(events, readings, row_of, rows, shedding, scores)
        classify_events(
            contexts, events, readings, row_of, rows, windows[slot], sampled, start, window_seconds,
            start_ns >= warm_from_ns, shedding, scores,
        )  # fmt: skip
        note_regions(contexts, events, readings, row_of, timings[slot], regions[slot], (end_ns - start_ns) * 1e-9)
        if sender["cycles_at"] >= 0:
            note_counts(
                contexts, events, readings, row_of, regions[slot], sender["instructions_at"], sender["cycles_at"]
            )
        note_probes(probes, readings, speeds[slot])
        note_progress(contexts, events, readings, progress[slot], start_ns, end_ns)
        init = head[INIT_NS] * 1e-9
        note_time_use(contexts, events, readings, probes, roles, time_use[slot], start, init, clock_offset)
        roles = roles[head[TOTALS] // _TOTAL_BYTES :]
        thread["events_until_ns"] = max(thread["events_until_ns"], end_ns)  # a batch may come after a later one
        thread["cpu"], thread["ending"] = head[CPU], sender["last"]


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
