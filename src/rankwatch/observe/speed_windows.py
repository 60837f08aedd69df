"""Observations of how fast a thread computed while it had its core: against its past, its peers and earlier jobs."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.kernels import kernel
from rankwatch.observe.constants import (
    COMPARISON_SECONDS,
    FEW_READINGS,
    GREAT_SLOWDOWN,
    NOTABLE_SHARE,
    SUBSTANTIAL_SHARE,
    WARM_UP_SECONDS,
)
from rankwatch.observe.observables import (
    CACHE_PROBE,
    CLOCK_AGAINST_OTHERS,
    CLOCK_PROBE,
    COMPUTED,
    COUNTED,
    CYCLE_TIME,
    GAP_SECONDS,
    GAP_TIME,
    GAPS,
    LATENESS,
    MEMORY_PROBE,
    PAGE_FAULT_RATE,
    PAGE_FAULTS,
    REGION_TIME,
    SPUN,
    STORES_PROBE,
    UNEXPLAINED_TIME,
    UNITS_AGAINST_OTHERS,
    UNITS_PROBE,
)
from rankwatch.observe.speed import FAULT_RATE, core_slowdown, gap_time, unexplained_ratio
from rankwatch.observe.waiting_windows import clear_observation
from rankwatch.records.wire import CACHE, CLOCK, MEMORY, STORES, UNITS

_RATIO, _CLOCK, _UNITS = range(3)


@kernel(allocates=True)
def observe_speeds(
    by_job: NDArray[np.int64],
    threads: NDArray[Any],
    timings: NDArray[Any],
    waits: NDArray[Any],
    speeds: NDArray[Any],
    circumstances: NDArray[np.int64],
    windows: NDArray[Any],
    earlier_clock: float,
    earlier_units: float,
    observations: NDArray[Any],
) -> int:
    """Makes an observation of each thread that has sent a batch since the last. `by_job` has the slots, job by job.

    The earlier jobs' probes are logarithms, and infinite if there are none. Returns how many observations it made.
    """
    logs, count, first = np.empty((3, len(by_job))), 0, 0
    while first < len(by_job):
        last, callers, disturbed = first, 0, False
        while last < len(by_job) and threads[by_job[last]]["job"] == threads[by_job[first]]["job"]:
            timing, speed = timings[by_job[last]], speeds[by_job[last]]
            logs[_RATIO, last] = math.log(timing["ratio"]) if timing["ratio"] > 0 else math.nan
            logs[_CLOCK, last] = speed["value"][CLOCK] if speed["seen"][CLOCK] else math.nan
            logs[_UNITS, last] = speed["value"][UNITS] if speed["seen"][UNITS] else math.nan
            callers += threads[by_job[last]]["events_until_ns"] > 0
            disturbed |= _is_disturbed(timing, waits[by_job[last]])
            last += 1
        peers = 1.0 if callers == 1 else math.exp(_median(logs[_RATIO, first:last], 2))
        clock = min(_median(logs[_CLOCK, first:last], 1), earlier_clock)
        units = min(_median(logs[_UNITS, first:last], 1), earlier_units)
        for slot in by_job[first:last]:
            timing, speed, until = timings[slot], speeds[slot], threads[slot]["events_until_ns"] * 1e-9
            if timing["span"] and not _is_disturbed(timing, waits[slot]):
                observation, count = observations[count], count + 1
                clear_observation(observation, slot, until - timing["span"], until, windows[slot]["peak"])
                observation["of_speed"], observation["circumstances"] = True, circumstances[slot]
                _fill_in(observation, timing, speed, clock, units)
                # A code that balances its load gives work to the peers of a disturbed rank.
                if timing["took"] and (timing["late"] or not disturbed):
                    observation["values"][LATENESS] = _lateness(timing, speed, peers) - 1
                timing["alone"] = callers == 1
        first = last
    return count


@kernel()
def _fill_in(observation: Any, timing: Any, speed: Any, others_clock: float, others_units: float) -> None:
    values, amounts, ratios = observation["values"], observation["amounts"], speed["ratio"]
    amounts[COMPUTED], amounts[PAGE_FAULTS] = timing["took"] or timing["computed"], speed["page_faults"]
    amounts[SPUN], amounts[GAP_SECONDS], amounts[GAPS] = speed["spin"], speed["gap_seconds"], speed["gaps"]
    values[GAP_TIME] = gap_time(speed)
    if timing["took"]:
        # Counted instructions take a change of work out of the comparison.
        values[REGION_TIME] = (timing["instruction_ratio"] or timing["ratio"]) - 1
        amounts[COUNTED] = timing["span"] if timing["instruction_ratio"] else 0.0
        values[UNEXPLAINED_TIME] = unexplained_ratio(speed, timing) - 1
        values[PAGE_FAULT_RATE] = ratios[FAULT_RATE] - 1
    if timing["cycle_ratio"] and not speed["seen"][CLOCK]:
        values[CYCLE_TIME] = timing["cycle_ratio"] - 1
    if speed["seen"][CLOCK]:
        values[CLOCK_PROBE], values[UNITS_PROBE] = ratios[CLOCK] - 1, ratios[UNITS] - 1
        values[STORES_PROBE], values[MEMORY_PROBE] = ratios[STORES] - 1, ratios[MEMORY] - 1
        values[CACHE_PROBE] = ratios[CACHE] - 1
        if timing["computed"] >= SUBSTANTIAL_SHARE * timing["span"]:  # a core that mostly rests may well be slow
            values[CLOCK_AGAINST_OTHERS] = math.exp(speed["value"][CLOCK] - others_clock) - 1
            values[UNITS_AGAINST_OTHERS] = math.exp(speed["value"][UNITS] - others_units) - 1


@kernel()
def _lateness(timing: Any, speed: Any, peers: float) -> float:
    """Its regions' ratio, less what its peers share and what its core explains. `peers` is NaN if they have none."""
    unknown = math.isnan(peers) or timing["comparisons"] < 2 * FEW_READINGS  # ranks differ while they set up
    # The peers of a far slower rank hardly compute, and it may have computed too little to be compared before.
    if unknown and (timing["ratio"] < GREAT_SLOWDOWN or speed["comparisons"] * COMPARISON_SECONDS < WARM_UP_SECONDS):
        return math.nan
    peers, own = 1.0 if math.isnan(peers) else peers, timing["ratio"] / core_slowdown(speed)
    if timing["late"]:  # it stays so through a change that all ranks share
        return float(min(timing["ratio"] / peers, own / min(peers, 1.0)))
    handed_over = peers < 1 - SUBSTANTIAL_SHARE  # peers that have become so quick have given it their work
    return 1.0 if handed_over else float(min(timing["ratio"] / peers, own))


@kernel()
def _is_disturbed(timing: Any, wait: Any) -> bool:
    """A task that takes the core empties its caches too, and file I/O takes CPU time. Each has an alert of its own."""
    return bool(timing["preempted"] > NOTABLE_SHARE * timing["span"] or wait["blocked_share"] >= NOTABLE_SHARE)


@kernel()
def _median(values: NDArray[np.float64], least: int) -> float:
    """Or the lower of the middle two. NaN is left out, and is the answer for fewer than `least` values."""
    low, high, count = math.inf, -math.inf, 0
    for value in values:
        if not math.isnan(value):
            low, high, count = min(low, value), max(high, value), count + 1
    while high - low > 1e-3:
        middle, below = (low + high) / 2, 0
        for value in values:
            below += value <= middle
        low, high = (low, middle) if 2 * below >= count else (middle, high)
    return low if count >= least else math.nan
