"""Scores each event against its context's history: a histogram lookup for each observable."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.kernels import kernel
from rankwatch.observe.constants import MIN_EVENTS, TIME_SLICE_SECONDS
from rankwatch.observe.histograms import bucket_of
from rankwatch.observe.state.baseline import (
    DURATION,
    OBSERVABLES,
    POOLED,
)

SCORE = np.dtype([("abnormality", "f4"), ("lost_seconds", "f4")])
"""Abnormality is 0 until a context has a history. Only a victim has lost time."""

MISSING = -1


@kernel()
def score_events(
    events: NDArray[Any],
    readings: NDArray[Any],
    row_of: NDArray[np.int32],
    rows: NDArray[Any],
    shedding: bool,
    scores: NDArray[Any],
) -> None:
    """The root mean square of -log p over the observables that are present. Shedding skips events without a reading."""
    # numba's unsigned indexes are the quicker.
    for index in range(np.uint64(0 if shedding else len(events))):
        row = np.uint32(row_of[events[index]["context"]])
        surprise = rows[row]["surprise"][DURATION, np.uint64(bucket_of(events[index]["seconds"]))]
        scores[index]["abnormality"] = surprise if is_known(rows[row], row) else np.float32(0)
    for reading in readings:
        event = events[reading["event"]]
        row, squares, present = np.uint32(row_of[event["context"]]), np.float32(0), 0
        buckets = buckets_of(event, reading)
        for observable in range(OBSERVABLES):
            if buckets[observable] != MISSING:
                surprise = rows[row]["surprise"][observable, np.uint64(buckets[observable])]
                squares, present = squares + surprise * surprise, present + 1
        scores[reading["event"]]["abnormality"] = math.sqrt(squares / present) if is_known(rows[row], row) else 0.0


@kernel(forceinline=True)
def is_known(history: Any, row: Any) -> bool:
    return bool((row != POOLED) & (history["events"] > MIN_EVENTS))


@kernel()
def preempted_seconds(reading: Any) -> float:
    """The time off the CPU that the thread did not choose. Where it also slept, only what is certain."""
    off_cpu = float(min(reading["off_cpu_seconds"], reading["span_seconds"]))
    forced, chosen = int(reading["involuntary_switches"]), int(reading["voluntary_switches"])
    if forced <= chosen:
        return 0.0
    return off_cpu if chosen == 0 else min(off_cpu, (forced - chosen) * TIME_SLICE_SECONDS)


@kernel(forceinline=True)
def buckets_of(event: Any, reading: Any) -> tuple[int, ...]:
    """By observable. Counts become rates, the paper's relative observations, in units that fit the buckets."""
    per_second, counters = 1 / max(float(reading["span_seconds"]), 1e-9), reading["counters"]
    return (
        bucket_of(event["seconds"]),
        bucket_of(preempted_seconds(reading) * per_second),
        bucket_of(1e-6 * (reading["voluntary_switches"] + reading["involuntary_switches"]) * per_second),
        bucket_of(1e-6 * (reading["minor_faults"] + reading["major_faults"]) * per_second),
        _counter_bucket(1e-9 * counters[0] * per_second),
        _counter_bucket(1e-9 * counters[1] * per_second),
        _counter_bucket(1e-9 * counters[2] * per_second),
        _counter_bucket(1e-9 * counters[3] * per_second),
    )


@kernel(forceinline=True)
def _counter_bucket(per_ns: float) -> int:
    """PAPI sometimes returns garbage. No thread counts a thousand of anything in a nanosecond."""
    return bucket_of(per_ns) if 0 <= per_ns < 1000 else MISSING
