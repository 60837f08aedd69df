"""An observation's abnormality: for each value, -log of the share of time in which it is at least as high.

Each value is scored twice. The model's histograms from clean runs say whether it is rare on such nodes. The thread's
own past says whether it is rare for this job, which may be noisier than most. At first the clean runs stand in for it.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.kernels import kernel
from rankwatch.observe.constants import LEAST_SHARE, MEMORY_SECONDS, RECENT_SECONDS
from rankwatch.observe.histograms import bucket_of, fill_surprise
from rankwatch.observe.observables import COUNT, DISCARD, EXCUSED_BY, LEARN, NEEDS, OWN

BUCKETS = 32

HISTORY = np.dtype(
    [
        ("seconds", "f8"),
        ("rebuild_at", "f8"),
        ("held_seconds", "f8"),
        ("weights", "f4", (COUNT, BUCKETS)),
        ("held", "f4", (COUNT, BUCKETS)),  # from an interval that may yet turn out to be a fault
        ("surprise", "f4", (COUNT, BUCKETS)),
    ],
    align=True,
)


@kernel()
def value_bucket(value: float) -> int:
    """What is too little to matter shares the first. Squaring makes the buckets a quarter of an octave wide."""
    return min(bucket_of(max(value, LEAST_SHARE) ** 2) - bucket_of(LEAST_SHARE**2), BUCKETS - 1)


@kernel(allocates=True)
def value_buckets(values: NDArray[np.float32]) -> NDArray[np.int64]:
    """For a table of values."""
    buckets = np.empty(values.shape, np.int64)
    for row in range(len(values)):
        for at in range(COUNT):
            buckets[row, at] = value_bucket(values[row, at])
    return buckets


@kernel(allocates=True)
def surprise_of(clean: NDArray[np.float32]) -> NDArray[np.float32]:
    surprise = np.empty_like(clean)
    for at in range(COUNT):
        fill_surprise(clean[at], surprise[at], True)
    return surprise


@kernel(allocates=True)
def score(
    observations: NDArray[Any], histories: NDArray[Any], clean: NDArray[np.float32], clean_surprise: NDArray[np.float32]
) -> None:
    """Fills in their abnormality. Each row of `clean` sums to 1, or to 0 for an observable that is not to be scored."""
    for observation in observations:
        history, shown = histories[observation["slot"]], observation["circumstances"]
        if history["seconds"] >= history["rebuild_at"]:
            _rebuild(history, clean)
        for at in range(COUNT):
            value = observation["values"][at]
            counts = not math.isnan(value) and shown & NEEDS[at] == NEEDS[at] and not shown & EXCUSED_BY[at]
            bucket = value_bucket(value) if counts else 0  # whose surprise is 0
            observation["abnormality"][at] = clean_surprise[at, bucket]
            observation["abnormality"][OWN + at] = history["surprise"][at, bucket]


@kernel()
def learn_observation(observation: Any, history: Any, learning: int) -> None:
    if learning != DISCARD:
        seconds, weights = observation["end"] - observation["start"], history["held"]
        if learning == LEARN:
            history["seconds"], weights = history["seconds"] + seconds, history["weights"]
        else:
            history["held_seconds"] += seconds
        for at in range(COUNT):
            if not math.isnan(observation["values"][at]):
                weights[at, value_bucket(observation["values"][at])] += seconds
    # The brief windows between two observations of speed say nothing of whether the thread is still slow.
    if history["held_seconds"] and (learning == DISCARD or (learning == LEARN and observation["of_speed"])):
        kept = learning == LEARN
        history["seconds"], history["held_seconds"] = history["seconds"] + kept * history["held_seconds"], 0.0
        for at in range(COUNT):
            for bucket in range(BUCKETS):
                history["weights"][at, bucket] += kept * history["held"][at, bucket]
                history["held"][at, bucket] = 0.0


@kernel(allocates=True)
def _rebuild(history: Any, clean: NDArray[np.float32]) -> None:
    fading, both = 0.5 if history["seconds"] >= MEMORY_SECONDS else 1.0, np.empty(BUCKETS, np.float32)
    history["seconds"] *= fading
    history["rebuild_at"] = history["seconds"] * 1.125 + 1
    for at in range(COUNT):
        for bucket in range(BUCKETS):
            history["weights"][at, bucket] *= fading
            own = history["weights"][at, bucket] if clean[at, 0] else 0.0
            both[bucket] = own + RECENT_SECONDS * clean[at, bucket]
        fill_surprise(both, history["surprise"][at], True)
