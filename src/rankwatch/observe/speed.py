"""What shows how fast a thread's core is, whatever the job computes: probes and page faults, against their past."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.kernels import kernel
from rankwatch.observe.constants import FEW_READINGS, GREAT_SLOWDOWN, QUIET_FAULTS_A_SECOND, UNITS_POWER
from rankwatch.observe.region_time import FADING
from rankwatch.records.wire import CLOCK, PIECES, STORES, UNITS

FAULT_RATE = PIECES
_MEASURES = PIECES + 1
"""The probes' pieces come first. UNITS and STORES are in units of CLOCK, so that a slower clock moves only that one."""

EXTENDED_SPIN_SECONDS = 5e-4  # the shim's ordinary probes spin far less, and one extended probe for longer
REQUEST_SPIN_SECONDS = 0.005  # for which the shim spins in all, at one request for extended probes

SPEED = np.dtype(
    [
        ("comparisons", "i8"),
        ("probes", "f8"),  # these six are since the last comparison
        ("piece_sums", "f8", (PIECES,)),
        ("spin", "f8"),
        ("gap_seconds", "f8"),
        ("gaps", "f8"),
        ("page_faults", "f8"),
        ("recent_spin", "f8"),  # these two are of its latest extended probes
        ("recent_gap_seconds", "f8"),
        ("rested", "i8"),  # comparisons since the last of those
        ("seen", "f8", (_MEASURES,)),  # in so many comparisons
        ("fresh", "u1", (_MEASURES,)),  # and in the latest
        ("value", "f8", (_MEASURES,)),  # these two are logarithms
        ("usual", "f8", (_MEASURES,)),
        ("ratio", "f8", (_MEASURES,)),  # of the value to the usual one
    ],
    align=True,
)


@kernel()
def note_probes(probes: NDArray[Any], readings: NDArray[Any], speed: Any) -> None:
    for reading in readings:
        speed["page_faults"] += float(reading["minor_faults"]) + float(reading["major_faults"])
    for probe in probes:
        speed["spin"] += probe["spin"] * 1e-9
        speed["gap_seconds"] += probe["gap_time"] * 1e-9
        speed["gaps"] += probe["gaps"]
    speed["probes"] += len(probes)
    for piece in range(PIECES):
        quickest = math.inf
        for probe in probes:
            quickest = min(quickest, float(probe["pieces"][piece]))
        for probe in probes:  # an interrupt in one probe must not move the mean
            speed["piece_sums"][piece] += min(float(probe["pieces"][piece]), GREAT_SLOWDOWN * quickest)


@kernel()
def compare_speeds(speeds: NDArray[Any], timings: NDArray[Any]) -> None:
    for slot in range(len(speeds)):
        speed, timing = speeds[slot], timings[slot]
        if not timing["span"]:
            continue
        sums, probes = speed["piece_sums"], speed["probes"]
        speed["comparisons"] += 1
        for piece in range(PIECES):
            if sums[piece] > 0 and sums[CLOCK] > 0:
                base = sums[CLOCK] if piece in (UNITS, STORES) else probes
                _measure(speed, piece, math.log(sums[piece] / base), probes / (probes + FEW_READINGS))
        if timing["took"]:  # new code, as at the start, touches new memory
            _measure(speed, FAULT_RATE, math.log(QUIET_FAULTS_A_SECOND + speed["page_faults"] / timing["span"]), 1.0)
        extended = speed["spin"] >= EXTENDED_SPIN_SECONDS
        speed["rested"] = 0 if extended else speed["rested"] + 1
        if extended or speed["rested"] > FEW_READINGS:
            kept = max(1 - speed["spin"] / (FEW_READINGS * REQUEST_SPIN_SECONDS), 0.0) * extended
            speed["recent_spin"] = kept * speed["recent_spin"] + speed["spin"] * extended
            speed["recent_gap_seconds"] = kept * speed["recent_gap_seconds"] + speed["gap_seconds"] * extended


@kernel()
def _measure(speed: Any, at: int, value: float, weight: float) -> None:
    if not speed["seen"][at]:
        speed["value"][at] = speed["usual"][at] = value
    speed["value"][at] += weight * (value - speed["value"][at])
    speed["fresh"][at] = True
    speed["ratio"][at] = math.exp(speed["value"][at] - speed["usual"][at]) if speed["seen"][at] >= FEW_READINGS else 1.0


@kernel()
def learn_speed(speed: Any, slow_core: bool) -> None:
    for at in range(_MEASURES):
        if speed["fresh"][at]:
            speed["seen"][at], speed["fresh"][at] = speed["seen"][at] + 1, False
            weight = 0.0 if slow_core else max(1 - FADING, 1 / speed["seen"][at])
            speed["usual"][at] += weight * (speed["value"][at] - speed["usual"][at])
    for piece in range(PIECES):
        speed["piece_sums"][piece] = 0.0
    speed["probes"] = speed["spin"] = speed["gap_seconds"] = speed["gaps"] = speed["page_faults"] = 0.0


@kernel()
def gap_time(speed: Any) -> float:
    """For each second that its latest extended probes spun. NaN if it has had none lately."""
    return float(speed["recent_gap_seconds"] / speed["recent_spin"]) if speed["recent_spin"] else math.nan


@kernel()
def core_slowdown(speed: Any) -> float:
    """The most that a slower clock and a busy sibling thread can explain, against the thread's recent past."""
    return max(float(speed["ratio"][CLOCK] * speed["ratio"][UNITS]), 1.0)


@kernel()
def unexplained_ratio(speed: Any, timing: Any) -> float:
    """How much slower its regions are than the clock and the sibling thread usually make them."""
    if not speed["ratio"][CLOCK]:
        return float(timing["ratio"])
    return float(timing["ratio"] / speed["ratio"][CLOCK] / speed["ratio"][UNITS] ** UNITS_POWER)
