"""Closes windows, labels them, and joins each lane's labels into periods in one pass.

As in the paper, labels no more than τ apart are one fault. In addition a label has to pay for the gap before it: a
period reaches only as far as it loses more than a tenth of its time. So a system daemon that wakes briefly twice a
second neither adds up to a fault, nor stretches one, nor joins two.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.kernels import kernel
from rankwatch.detect.windows import ABNORMALITY, EVENT_LOSS, EXCUSED, FIELDS, RING, SAMPLE_LOSS

LABEL_SHARE = 0.15
NONE, GROWING, ENDED = range(3)

_UPKEEP_SHARE = 0.1
_HIT_FADING = 0.7
_WAIT_FOR_EVENTS_NS = 150_000_000

PERIOD = np.dtype(
    [
        ("state", "i8"),
        ("first", "i8"),
        ("last", "i8"),
        ("sums", "f8", (FIELDS,)),  # of the labelled windows from `first` to `last`
        ("pending", "f8", (FIELDS,)),  # of those after `last`, which have not yet paid for their gap
    ],
    align=True,
)


@kernel()
def lost_seconds(sums: NDArray[Any]) -> float:
    """The two senses see the same loss, so the larger stands."""
    return max(float(max(sums[EVENT_LOSS], sums[SAMPLE_LOSS]) - sums[EXCUSED]), 0.0)


@kernel()
def close_windows(
    lanes: NDArray[Any],
    rings: NDArray[np.float32],
    periods: NDArray[Any],
    now_ns: int,
    window_seconds: float,
    max_gap_seconds: float,
    min_lost_seconds: float,
) -> None:
    """Takes each lane as far as its inputs allow, or until its period has ENDED; the caller resets that to NONE."""
    for index in range(len(lanes)):
        lane, period = lanes[index], periods[index]
        if not lane["job"]:
            continue
        horizon = _first_window_to_keep(lane, now_ns, window_seconds)
        ring_end = lane["next_window"] + RING
        while lane["next_window"] < horizon and period["state"] != ENDED:
            window = lane["next_window"]
            sums = rings[index, window % RING]
            _advance(period, window, sums, window_seconds, max_gap_seconds, min_lost_seconds)
            for field in range(FIELDS):
                sums[field] = 0
            lane["next_window"] = horizon if window >= ring_end and period["state"] == NONE else window + 1
        if period["state"] == NONE:
            lane["hit_seconds"] = _HIT_FADING * lane["hit_seconds"] if lane["hit_seconds"] > 1e-3 else 0.0
        if lane["ending"] and period["state"] == GROWING:
            period["state"] = ENDED


@kernel()
def _first_window_to_keep(lane: Any, now_ns: int, window_seconds: float) -> int:
    """A window waits for its events: briefly if a sample covers it, and otherwise for most of the ring."""
    if lane["ending"]:
        return int(now_ns * 1e-9 / window_seconds) + 1
    wait_ns = _WAIT_FOR_EVENTS_NS if lane["sampled_until_ns"] == now_ns else int(0.8e9 * RING * window_seconds)
    return int(min(max(lane["events_until_ns"], now_ns - wait_ns), now_ns) * 1e-9 / window_seconds)


@kernel()
def _advance(
    period: Any,
    window: int,
    sums: NDArray[np.float32],
    window_seconds: float,
    max_gap_seconds: float,
    min_lost_seconds: float,
) -> None:
    upkeep = _UPKEEP_SHARE * window_seconds
    if lost_seconds(sums) >= LABEL_SHARE * window_seconds:
        if period["state"] == NONE:
            period["state"], period["first"], period["last"] = GROWING, window, window - 1
            for field in range(FIELDS):
                period["sums"][field] = period["pending"][field] = 0
        _add(period["pending"], sums)
        if lost_seconds(period["pending"]) > upkeep * (window - period["last"]):
            period["last"] = window
            _add(period["sums"], period["pending"])
            for field in range(FIELDS):
                period["pending"][field] = 0
    elif period["state"] == GROWING:
        lost = lost_seconds(period["sums"])
        if (window - period["last"]) * window_seconds > max_gap_seconds + 1e-9:
            period["state"] = ENDED
        elif lost < min_lost_seconds and lost + lost_seconds(period["pending"]) < upkeep * (window - period["first"]):
            period["state"] = NONE


@kernel()
def _add(total: NDArray[np.float64], sums: NDArray[Any]) -> None:
    for field in range(FIELDS):
        total[field] = max(total[field], sums[field]) if field == ABNORMALITY else total[field] + sums[field]
