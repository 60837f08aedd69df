"""Observations of the time in which a thread did not run: it waited for its core, or for a disk."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.kernels import kernel
from rankwatch.observe.constants import NOTABLE_SHARE
from rankwatch.observe.observables import ASLEEP, BLOCKED_TIME, COUNT, RUN_QUEUE_DELAY, SECONDS
from rankwatch.observe.windows import (
    ABNORMALITY,
    BLOCKED,
    EVENT_LOSS,
    EXCUSED,
    FIELDS,
    RING,
    SAMPLE_LOSS,
    SLEEP,
    spread,
)
from rankwatch.records.inputs import ROAMING

_EVENTS_DUE_SECONDS = 0.15  # the shims flush every 0.1 s after a preemption
_HIT_FADING = 0.8  # for each window without a loss; an old preemption must not name the region of the next fault


@kernel()
def book_samples(
    threads: NDArray[Any],
    waits: NDArray[Any],
    all_windows: NDArray[Any],
    crowded: NDArray[np.bool_],
    daemon_seconds: NDArray[np.float64],
    before: float,
    now: float,
    window_seconds: float,
) -> None:
    """Books this tick's samples on the open windows, and the time that is no other task's fault."""
    for slot in range(len(threads)):
        wait, windows = waits[slot], all_windows[slot]
        start, end, lost = wait["start"], wait["end"], wait["lost"]
        wait["contended"] = False
        if wait["fresh"] and lost > 0:
            spread(windows, SAMPLE_LOSS, start, end, lost, window_seconds)
        if wait["fresh"] and wait["blocked_share"] >= NOTABLE_SHARE:
            spread(windows, BLOCKED, start, end, wait["asleep"], window_seconds)
        if wait["fresh"] and lost >= NOTABLE_SHARE * (end - start):
            # A rank's own threads are named as culprits, until it is plain that they are there to stay.
            shared = wait["by_ranks"] + (wait["by_threads"] if crowded[slot] else 0.0)
            if wait["flags"] & ROAMING:  # something has driven them together
                shared = 0.0
            spread(windows, EXCUSED, start, end, shared, window_seconds)
            spread(windows, SLEEP, start, end, wait["asleep"], window_seconds)
            wait["contended"] = lost - shared - daemon_seconds[slot] >= NOTABLE_SHARE * (end - start)
        if threads[slot]["job"] and daemon_seconds[slot]:
            spread(windows, EXCUSED, before, now, daemon_seconds[slot], window_seconds)


@kernel()
def close_windows(
    threads: NDArray[Any],
    waits: NDArray[Any],
    all_windows: NDArray[Any],
    now_ns: int,
    window_seconds: float,
    observations: NDArray[Any],
) -> int:
    """Makes an observation of each window whose inputs have come, while there is room. Returns how many it made."""
    count = 0
    for slot in range(len(threads)):
        windows = all_windows[slot]
        horizon = _first_window_to_keep(threads[slot], waits[slot], now_ns, window_seconds)
        ring_end = windows["next"] + RING
        while threads[slot]["job"] and windows["next"] < horizon and count < len(observations):
            window, observation = windows["next"], observations[count]
            sums = windows["ring"][window % RING]
            windows["next"], count = horizon if window >= ring_end else window + 1, count + 1
            start, end = window * window_seconds, windows["next"] * window_seconds
            clear_observation(observation, slot, start, end, sums[ABNORMALITY])
            # Events and samples measure the same loss, and either can miss it, so the larger figure counts.
            lost = max(max(sums[EVENT_LOSS], sums[SAMPLE_LOSS]) - sums[EXCUSED], 0.0)
            observation["values"][RUN_QUEUE_DELAY] = lost / window_seconds
            observation["values"][BLOCKED_TIME] = sums[BLOCKED] / window_seconds
            observation["amounts"][ASLEEP] = sums[SLEEP]
            if lost < NOTABLE_SHARE * window_seconds:
                windows["hit_seconds"] *= _HIT_FADING if windows["hit_seconds"] > 1e-3 else 0.0
            for field in range(FIELDS):
                sums[field] = 0
    return count


@kernel()
def clear_observation(observation: Any, slot: int, start: float, end: float, event_abnormality: float) -> None:
    observation["slot"], observation["start"], observation["end"] = slot, start, end
    observation["of_speed"], observation["circumstances"] = False, 0
    observation["event_abnormality"] = event_abnormality
    for at in range(COUNT):
        observation["values"][at] = np.nan
    for at in range(len(observation["amounts"])):
        observation["amounts"][at] = end - start if at == SECONDS else 0.0


@kernel()
def _first_window_to_keep(thread: Any, wait: Any, now_ns: int, window_seconds: float) -> int:
    """A window waits for its events: briefly if a sample covers it, and otherwise for most of the ring."""
    if thread["ending"]:
        return int(now_ns * 1e-9 / window_seconds) + 1
    sampled = wait["sampled_until_ns"] == now_ns
    wait_ns = int(1e9 * _EVENTS_DUE_SECONDS if sampled else 0.8e9 * RING * window_seconds)
    return int(min(max(thread["events_until_ns"], now_ns - wait_ns), now_ns) * 1e-9 / window_seconds)
