"""Finds the scored events that were preempted, and books what they lost on the windows.

An event is a victim when the kernel took the core from it, and its context does not usually lose that much. A rank
that waits for a victim has abnormally long events too, but it spins or sleeps by its own choice. The label rests on
that rank's own readings, so it is the same whether or not the victim is on this node.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.kernels import kernel
from rankwatch.observe.abnormality import MISSING, buckets_of, is_known, preempted_seconds
from rankwatch.observe.constants import COMPARISON_SECONDS, FEW_READINGS, LEAST_ABNORMALITY, LEAST_SHARE, MIN_EVENTS
from rankwatch.observe.histograms import BUCKETS, bucket_of
from rankwatch.observe.state.baseline import (
    DURATION,
    OBSERVABLES,
    POOLED,
    PREEMPTED_SHARE,
    rebuild,
)
from rankwatch.observe.windows import ABNORMALITY, EVENT_LOSS, spread

_COARSE_SECONDS = 0.1  # two samples of /proc


@kernel()
def classify_events(
    contexts: NDArray[Any],
    events: NDArray[Any],
    readings: NDArray[Any],
    row_of: NDArray[np.int32],
    rows: NDArray[Any],
    windows: Any,
    sampled: bool,
    start: float,
    window_seconds: float,
    warm: bool,
    shedding: bool,
    scores: NDArray[Any],
) -> None:
    """Fills in the lost time of a scored batch, which begins at `start` seconds, and learns all but the victims."""
    first, windows["peak"] = np.int64(0), 0.0
    for number in range(len(readings) + 1):
        index = np.int64(readings[number]["event"] if number < len(readings) else len(events))
        end, peak = start, np.float32(0)
        for short in range(np.uint64(first), np.uint64(index)):
            seconds = events[short]["seconds"]
            end += seconds
            if not shedding:
                peak = scores[short]["abnormality"] if scores[short]["abnormality"] > peak else peak
                _learn_duration(rows[np.uint32(row_of[events[short]["context"]])], seconds)
        if index < len(events):
            reading, context, seconds = readings[number], events[index]["context"], events[index]["seconds"]
            history, end, peak = rows[row_of[context]], end + seconds, max(peak, scores[index]["abnormality"])
            span, preempted = float(reading["span_seconds"]), preempted_seconds(reading)
            buckets = buckets_of(events[index], reading)
            settled = is_known(history, row_of[context]) and history["seconds"] >= FEW_READINGS * COMPARISON_SECONDS
            judge = history if settled else rows[POOLED]
            if warm and preempted > LEAST_SHARE * span and _is_rare(judge, buckets[PREEMPTED_SHARE]):
                scores[index]["lost_seconds"] = preempted
                _vote(windows, contexts[context], preempted)
                # Samples, where there are any, tell better than a long event does when it was hit.
                if not (sampled and span > _COARSE_SECONDS):
                    spread(windows, EVENT_LOSS, end - span, end, preempted, window_seconds)
            else:
                _learn_reading(history, buckets, span, seconds)
                _learn_reading(rows[POOLED], buckets, span, seconds)
        spread(windows, ABNORMALITY, start, end, float(peak), window_seconds)
        first, start, windows["peak"] = index + 1, end, max(windows["peak"], peak)


@kernel()
def _vote(windows: Any, context: Any, seconds: float) -> None:
    """Boyer and Moore's majority vote, weighted by lost time."""
    windows["hit_seconds"] += seconds if windows["hit"]["id"] == context["id"] else -seconds
    if windows["hit_seconds"] < 0:
        windows["hit"], windows["hit_seconds"] = context, -windows["hit_seconds"]


@kernel()
def _is_rare(history: Any, share_bucket: int) -> bool:
    """Whether little of the context's time goes by with about this much preemption or more."""
    total = as_bad = 0.0
    for bucket in range(BUCKETS):
        weight = history["weights"][PREEMPTED_SHARE, bucket]
        total += weight
        if bucket >= share_bucket - 2:
            as_bad += weight
    return as_bad <= math.exp(-LEAST_ABNORMALITY) * total


@kernel()
def _learn_reading(history: Any, buckets: tuple[int, ...], span: float, seconds: float) -> None:
    """Weighted by time, because where cores are shared a few short events hold all the preemptions."""
    for observable in range(PREEMPTED_SHARE, OBSERVABLES):
        if buckets[observable] != MISSING:
            history["weights"][observable, buckets[observable]] += span
    _learn_duration(history, seconds)


@kernel(forceinline=True)
def _learn_duration(history: Any, seconds: float) -> None:
    history["weights"][DURATION, np.uint64(bucket_of(seconds))] += np.float32(1)
    history["events"] += 1
    history["seconds"] += seconds
    if history["events"] >= history["rebuild_at"] and history["events"] >= MIN_EVENTS:
        rebuild(history)
