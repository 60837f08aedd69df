"""How long each thread computes in its code regions, against its own history there. Only time on the CPU counts.

A region is the computation between two MPI calls.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.kernels import kernel
from rankwatch.records.wire import COMPUTE, CONTEXT

COMPARISON_NS = 200_000_000
REGIONS = 256

REGION = np.dtype(
    [
        ("context", CONTEXT),
        ("seen", "i4"),  # in so many comparisons
        ("claim", "f4"),  # on this row, against the contexts that would share it
        ("seconds", "f4"),  # these two fade, and give the usual time
        ("count", "f4"),
        ("new_seconds", "f4"),  # since the last comparison
        ("new_count", "f4"),
        ("excess", "f4"),  # over the usual time, while the thread has been slow
    ],
    align=True,
)
TIMING = np.dtype(
    [
        ("span", "f8"),  # these four are seconds since the last comparison
        ("preempted", "f8"),
        ("took", "f8"),  # in the known regions
        ("usual", "f8"),
        ("ratio", "f8"),  # the latest took / usual; 0 once it is too old to compare with
        ("ratio_until", "f8"),
        ("regions", "i8"),  # none past these is in use
    ],
    align=True,
)

_KNOWN_AFTER = 3  # comparisons
_FADING = 0.96  # for each comparison, so that the history is about five seconds long
_MIN_KNOWN_SHARE = 0.05  # of the time


@kernel(allocates=True)
def note_regions(
    contexts: NDArray[Any],
    events: NDArray[Any],
    readings: NDArray[Any],
    row_of: NDArray[np.int32],
    timing: Any,
    regions: NDArray[Any],
    span: float,
) -> None:
    sums = np.zeros(2 * len(contexts))
    for event in events:
        sums[2 * event["context"]] += event["seconds"]
        sums[2 * event["context"] + 1] += 1
    for reading in readings:
        event = events[reading["event"]]
        off_cpu = min(reading["off_cpu_seconds"], event["seconds"])
        sums[2 * event["context"]] -= off_cpu
        timing["preempted"] += off_cpu if reading["involuntary_switches"] > reading["voluntary_switches"] else 0.0
    timing["span"] += span
    for index in range(len(contexts)):
        if contexts[index]["kind"] == COMPUTE:
            row = (row_of[index] or np.int64(contexts[index]["id"] >> np.uint64(32))) % REGIONS
            timing["regions"] = max(timing["regions"], row + 1)
            _add(regions[row], contexts[index], sums[2 * index], sums[2 * index + 1])


@kernel()
def _add(region: Any, context: Any, seconds: float, count: float) -> None:
    if region["context"]["id"] != context["id"]:
        region["claim"] -= seconds
        if region["claim"] > 0:
            return
        region["context"], region["seen"], region["claim"], region["excess"] = context, 0, 0.0, 0.0
        region["seconds"] = region["count"] = region["new_seconds"] = region["new_count"] = 0.0
    region["claim"] += seconds
    region["new_seconds"] += seconds
    region["new_count"] += count


@kernel()
def compare_regions(timings: NDArray[Any], regions: NDArray[Any], progress: NDArray[Any], now: float) -> None:
    for slot in range(len(timings)):
        timing = timings[slot]
        took = usual = unknown = 0.0
        for row in range(timing["regions"] if timing["span"] else 0):
            region = regions[slot, row]
            if region["seen"] >= _KNOWN_AFTER and region["new_count"]:
                took += region["new_seconds"]
                usual += region["new_count"] * region["seconds"] / region["count"]
            else:
                unknown += region["new_seconds"]
        comparable = usual > 0 and took > unknown and took >= _MIN_KNOWN_SHARE * timing["span"]
        timing["took"], timing["usual"] = took if comparable else 0.0, usual
        if comparable:
            timing["ratio"], timing["ratio_until"] = took / usual, now + 0.5 + 2 * progress[slot]["step_seconds"]
        elif now > timing["ratio_until"]:
            timing["ratio"] = 0.0


@kernel()
def learn_regions(timing: Any, regions: NDArray[Any], slowdown: float, calm: bool) -> None:
    """Unless `calm`, the slowdown is divided out, so the history follows the job and never takes a fault for normal."""
    for row in range(timing["regions"]):
        region = regions[row]
        if calm:
            region["excess"] = 0.0
        if region["new_count"]:
            seconds = region["new_seconds"]
            if region["seen"] >= _KNOWN_AFTER and not calm:
                region["excess"] += seconds - region["new_count"] * region["seconds"] / region["count"]
                seconds /= slowdown
            region["seconds"] = _FADING * region["seconds"] + seconds
            region["count"] = _FADING * region["count"] + region["new_count"]
            region["seen"] = min(region["seen"] + 1, 1000)
            region["new_seconds"] = region["new_count"] = 0.0
        region["claim"] = _FADING * region["claim"] if region["claim"] > 1e-9 else 0.0
    timing["span"] = timing["preempted"] = 0.0
