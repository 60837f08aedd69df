"""The first sense: score each event against its context's history, classify it, and book it on the windows.

An event is a victim when the kernel took the core from it, and its context does not usually lose that much. A rank
that waits for a victim has abnormally long events too, but it spins or sleeps by its own choice. The label rests on
that rank's own readings, so it is the same whether or not the victim is on this node.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.histograms import (
    BUCKETS,
    DURATION,
    FAULT_RATE,
    FIRST_COUNTER,
    MIN_EVENTS,
    OBSERVABLES,
    POOLED,
    PREEMPTED_SHARE,
    SWITCH_RATE,
    bucket_of,
    rebuild,
)
from rankwatch.detect.kernels import kernel
from rankwatch.detect.windows import ABNORMALITY, EVENT_LOSS, spread
from rankwatch.records.wire import MAX_COUNTERS

WARM_UP_SECONDS = 3.0

SCORE = np.dtype([("abnormality", "f4"), ("lost_seconds", "f4")])
"""Abnormality is 0 until a context has a history. Only a victim has lost time."""

_TIME_SLICE_SECONDS = 0.006
_MIN_VICTIM_SHARE = 0.05
_MIN_HISTORY_SECONDS = 0.5
_USUAL_TIME_SHARE = 0.3
_COARSE_SECONDS = 0.1
_MISSING = -1


@kernel(allocates=True)
def score_events(
    contexts: NDArray[Any],
    events: NDArray[Any],
    readings: NDArray[Any],
    row_of: NDArray[np.int32],
    rows: NDArray[Any],
    lanes: NDArray[Any],
    rings: NDArray[np.float32],
    lane_index: int,
    start: float,
    window_seconds: float,
    warm: bool,
    shedding: bool,
    scores: NDArray[Any],
) -> None:
    """Fills `scores` for one validated batch, which begins at `start` seconds.

    Shedding skips the events without a reading.
    """
    lane, ring = lanes[lane_index], rings[lane_index]
    buckets = np.empty(OBSERVABLES, np.int64)
    end = stretch_start = start
    peak = lane["peak"] = 0.0
    next_reading = 0
    for index in range(len(events)):
        seconds = float(events[index]["seconds"])
        end += seconds
        has_reading = next_reading < len(readings) and readings[next_reading]["event"] == index
        if shedding and not has_reading:
            continue
        row = row_of[events[index]["context"]]
        history = rows[row]
        known = row != POOLED and history["events"] > MIN_EVENTS
        bucket = bucket_of(seconds)
        abnormality = float(history["surprise"][DURATION, bucket])
        victim = False

        if has_reading:
            reading = readings[next_reading]
            next_reading += 1
            span, preempted = float(reading["span_seconds"]), preempted_seconds(reading)
            buckets[DURATION] = bucket
            _observe(reading, preempted, buckets)
            abnormality = _abnormality(history, buckets)
            judge = history if known and history["seconds"] >= _MIN_HISTORY_SECONDS else rows[POOLED]
            victim = warm and preempted > _MIN_VICTIM_SHARE * span and _is_rare(judge, buckets[PREEMPTED_SHARE])
            # Samples, where there are any, tell better than a long event does when it was hit.
            if victim and not (lane["sampled_until_ns"] and span > _COARSE_SECONDS):
                spread(lane, ring, EVENT_LOSS, end - span, end, preempted, window_seconds)
            if victim:
                scores[index]["lost_seconds"] = preempted
                _vote(lane, contexts[events[index]["context"]], preempted)
            else:
                _learn_reading(history, buckets, span)
                _learn_reading(rows[POOLED], buckets, span)
                _learn_duration(rows[POOLED], bucket, seconds)

        if known:
            scores[index]["abnormality"] = abnormality
            peak = max(peak, abnormality)
        if not victim:
            _learn_duration(history, bucket, seconds)
        if has_reading or index == len(events) - 1:
            spread(lane, ring, ABNORMALITY, stretch_start, end, peak, window_seconds)
            lane["peak"], stretch_start, peak = max(lane["peak"], peak), end, 0.0


@kernel()
def _vote(lane: Any, context: Any, seconds: float) -> None:
    """Boyer and Moore's majority vote, weighted by lost time."""
    lane["hit_seconds"] += seconds if lane["hit"]["id"] == context["id"] else -seconds
    if lane["hit_seconds"] < 0:
        lane["hit"], lane["hit_seconds"] = context, -lane["hit_seconds"]


@kernel()
def preempted_seconds(reading: Any) -> float:
    """The time off the CPU that the thread did not choose. Where it also slept, only what is certain."""
    off_cpu = float(min(reading["off_cpu_seconds"], reading["span_seconds"]))
    forced, chosen = int(reading["involuntary_switches"]), int(reading["voluntary_switches"])
    if forced <= chosen:
        return 0.0
    return off_cpu if chosen == 0 else min(off_cpu, (forced - chosen) * _TIME_SLICE_SECONDS)


@kernel()
def _observe(reading: Any, preempted: float, buckets: NDArray[np.int64]) -> None:
    """Counts become rates, the paper's relative observations, in units that fit the buckets."""
    span = max(float(reading["span_seconds"]), 1e-9)
    buckets[PREEMPTED_SHARE] = bucket_of(preempted / span)
    buckets[SWITCH_RATE] = bucket_of(1e-6 * (reading["voluntary_switches"] + reading["involuntary_switches"]) / span)
    buckets[FAULT_RATE] = bucket_of(1e-6 * (reading["minor_faults"] + reading["major_faults"]) / span)
    for counter in range(MAX_COUNTERS):
        per_ns = 1e-9 * reading["counters"][counter] / span
        # PAPI sometimes returns garbage. No thread counts a thousand of anything in a nanosecond.
        buckets[FIRST_COUNTER + counter] = bucket_of(per_ns) if 0 <= per_ns < 1000 else _MISSING


@kernel()
def _abnormality(history: Any, buckets: NDArray[np.int64]) -> float:
    """The root mean square of -log p over the observables that are present."""
    squares, present = 0.0, 0
    for observable in range(OBSERVABLES):
        if buckets[observable] != _MISSING:
            squares += history["surprise"][observable, buckets[observable]] ** 2
            present += 1
    return math.sqrt(squares / present)


@kernel()
def _is_rare(history: Any, share_bucket: int) -> bool:
    """Whether little of the context's time goes by with about this much preemption or more."""
    total = as_bad = 0.0
    for bucket in range(BUCKETS):
        weight = history["weights"][PREEMPTED_SHARE, bucket]
        total += weight
        if bucket >= share_bucket - 2:
            as_bad += weight
    return as_bad <= _USUAL_TIME_SHARE * total


@kernel()
def _learn_reading(history: Any, buckets: NDArray[np.int64], span: float) -> None:
    """Weighted by time, because where cores are shared a few short events hold all the preemptions."""
    for observable in range(PREEMPTED_SHARE, OBSERVABLES):
        if buckets[observable] != _MISSING:
            history["weights"][observable, buckets[observable]] += span


@kernel(inline="always")
def _learn_duration(history: Any, bucket: int, seconds: float) -> None:
    history["weights"][DURATION, bucket] += 1
    history["events"] += 1
    history["seconds"] += seconds
    if history["events"] >= max(history["rebuild_at"], MIN_EVENTS):
        rebuild(history)
