"""How long each thread computes in its code regions, against its own history there. Only time on the CPU counts.

A region is the computation between two MPI calls.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.kernels import kernel
from rankwatch.observe.constants import (
    COMPARISON_SECONDS,
    FEW_READINGS,
    LASTING_SECONDS,
    LEAST_SHARE,
    RECENT_SECONDS,
    SUBSTANTIAL_SHARE,
)
from rankwatch.records.wire import COMPUTE, CONTEXT

COMPARISON_NS = round(COMPARISON_SECONDS * 1e9)
REGIONS = 176
SECONDS, INSTRUCTIONS, CYCLES = range(3)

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
        ("counted", "f4", (3,)),  # seconds, instructions and cycles, of the passes that the PMU counted; they fade
        ("new_counted", "f4", (3,)),
    ],
    align=True,
)
TIMING = np.dtype(
    [
        ("span", "f8"),  # these five are seconds since the last comparison
        ("preempted", "f8"),
        ("computed", "f8"),
        ("took", "f8"),  # in the known regions
        ("usual", "f8"),
        ("ratio", "f8"),  # the latest took / usual; 0 once it is too old to compare with
        ("ratio_until", "f8"),
        ("instruction_ratio", "f8"),  # the time of an instruction against the usual one; 0 without a PMU
        ("cycle_ratio", "f8"),  # and that of a cycle
        ("regions", "i8"),  # none past these is in use
        ("comparisons", "i8"),
        ("alone", "?"),  # its job has no other thread on this node that calls MPI
        ("late", "f8"),  # the seconds for which it has been confirmed to be slower than its peers
    ],
    align=True,
)

FADING = 1 - COMPARISON_SECONDS / RECENT_SECONDS  # at each comparison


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
            row = _row(contexts[index], row_of[index])
            timing["computed"] += sums[2 * index]
            timing["regions"] = max(timing["regions"], row + 1)
            _add(regions[row], contexts[index], sums[2 * index], sums[2 * index + 1])


@kernel()
def note_counts(
    contexts: NDArray[Any],
    events: NDArray[Any],
    readings: NDArray[Any],
    row_of: NDArray[np.int32],
    regions: NDArray[Any],
    instructions_at: int,
    cycles_at: int,
) -> None:
    """The last two say which of a reading's counters those are."""
    for reading in readings:
        event, counters = events[reading["event"]], reading["counters"]
        region = regions[_row(contexts[event["context"]], row_of[event["context"]])]
        seconds = reading["span_seconds"] - reading["off_cpu_seconds"]
        own = event["seconds"] >= (1 - SUBSTANTIAL_SHARE) * reading["span_seconds"]  # the counts are this event's
        sound = 0 < counters[instructions_at] < 1e12 * seconds and 0 < counters[cycles_at] < 1e12 * seconds
        if own and sound and region["context"]["id"] == contexts[event["context"]]["id"]:
            region["new_counted"][SECONDS] += seconds
            region["new_counted"][INSTRUCTIONS] += counters[instructions_at]
            region["new_counted"][CYCLES] += counters[cycles_at]


@kernel()
def _row(context: Any, baseline_row: int) -> int:
    return int(baseline_row or np.int64(context["id"] >> np.uint64(32))) % REGIONS


@kernel()
def _add(region: Any, context: Any, seconds: float, count: float) -> None:
    if region["context"]["id"] != context["id"]:
        region["claim"] -= seconds
        if region["claim"] > 0:
            return
        region["context"], region["seen"], region["claim"], region["excess"] = context, 0, 0.0, 0.0
        region["seconds"] = region["count"] = region["new_seconds"] = region["new_count"] = 0.0
        for count_of in range(3):
            region["counted"][count_of] = region["new_counted"][count_of] = 0.0
    region["claim"] += seconds
    region["new_seconds"] += seconds
    region["new_count"] += count


@kernel()
def compare_regions(timings: NDArray[Any], regions: NDArray[Any], progress: NDArray[Any], now: float) -> None:
    for slot in range(len(timings)):
        timing = timings[slot]
        took = usual = unknown = counted = by_instructions = by_cycles = 0.0
        for row in range(timing["regions"] if timing["span"] else 0):
            region = regions[slot, row]
            if region["seen"] >= FEW_READINGS and region["new_count"]:
                took += region["new_seconds"]
                usual += region["new_count"] * region["seconds"] / region["count"]
                new, past = region["new_counted"], region["counted"]
                if new[SECONDS] and past[SECONDS]:
                    counted += new[SECONDS]
                    by_instructions += new[INSTRUCTIONS] * past[SECONDS] / past[INSTRUCTIONS]
                    by_cycles += new[CYCLES] * past[SECONDS] / past[CYCLES]
            else:
                unknown += region["new_seconds"]
        comparable = usual > 0 and took > unknown and took >= LEAST_SHARE * timing["span"]
        timing["took"], timing["usual"] = took if comparable else 0.0, usual
        has_counts = comparable and counted > took / 2
        timing["instruction_ratio"] = counted / by_instructions if has_counts else 0.0
        timing["cycle_ratio"] = counted / by_cycles if has_counts else 0.0
        if comparable:
            timing["comparisons"] += 1
            timing["ratio"] = took / usual
            timing["ratio_until"] = now + FEW_READINGS * max(COMPARISON_SECONDS, progress[slot]["step_seconds"])
        elif now > timing["ratio_until"]:
            timing["ratio"] = 0.0


@kernel()
def learn_regions(timing: Any, regions: NDArray[Any], slowdown: float, late: bool) -> None:
    """A slowdown is divided out, so that the history follows the job and yet never takes a fault for normal."""
    timing["late"] = timing["late"] + timing["span"] if late else 0.0
    # A late rank with no peer here is at last taken to have changed its work.
    calm = slowdown == 1 or (timing["alone"] and timing["late"] > LASTING_SECONDS)
    for row in range(timing["regions"]):
        region = regions[row]
        if calm:
            region["excess"] = 0.0
        if region["new_count"]:
            seconds = region["new_seconds"]
            if region["seen"] >= FEW_READINGS and not calm:
                region["excess"] += seconds - region["new_count"] * region["seconds"] / region["count"]
                seconds /= slowdown
            region["seconds"] = FADING * region["seconds"] + seconds
            region["count"] = FADING * region["count"] + region["new_count"]
            region["seen"] = min(region["seen"] + 1, 1000)
            region["new_seconds"] = region["new_count"] = 0.0
            for count_of in range(3 if region["new_counted"][SECONDS] else 0):
                if calm:
                    region["counted"][count_of] = FADING * region["counted"][count_of] + region["new_counted"][count_of]
                region["new_counted"][count_of] = 0.0
        region["claim"] = FADING * region["claim"] if region["claim"] > 1e-9 else 0.0
    timing["span"] = timing["preempted"] = timing["computed"] = 0.0
