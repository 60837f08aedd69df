"""Which threads seem slow enough for extended probes, and for a reading of their core's hardware.

An ordinary probe is so brief that interrupts seldom hit it. In extended probes a thread spins for 2% of its time, so
those are limited: the more that it has lately had in vain, the more abnormal it must be to get the next.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.clustering import OPEN
from rankwatch.detect.labels import HOST, PROBED, SPEED
from rankwatch.kernels import kernel
from rankwatch.observe.constants import (
    ABNORMALITY_A_REQUEST,
    FEW_READINGS,
    HIT_SECONDS,
    LEAST_ABNORMALITY,
    LONG_GAP_SECONDS,
    RARE,
    RECENT_SECONDS,
    REQUESTS_A_SECOND,
    SUBSTANTIAL_SHARE,
)
from rankwatch.observe.observables import GAP_SECONDS, OWN, SECONDS, SPUN, UNEXPLAINED_TIME, UNITS_AGAINST_OTHERS
from rankwatch.observe.speed import EXTENDED_SPIN_SECONDS, REQUEST_SPIN_SECONDS

SUSPICION = np.dtype(
    [
        ("observations", "i8"),
        ("in_vain", "f8"),
        ("in_a_row", "f8"),
        ("probe", "?"),  # at this tick
        ("hardware_until", "f8"),
    ],
    align=True,
)


@kernel()
def suspect(observations: NDArray[Any], tracks: NDArray[Any], suspicions: NDArray[Any]) -> None:
    for own in suspicions:
        own["probe"] = False
    for observation in observations:
        if not observation["of_speed"]:
            continue
        own, amounts = suspicions[observation["slot"]], observation["amounts"]
        track, extended = tracks[observation["slot"], SPEED], amounts[SPUN] >= EXTENDED_SPIN_SECONDS
        count, interval = own["observations"] + 1, track["interval"]
        own["observations"], own["in_vain"] = count, max(own["in_vain"] - REQUESTS_A_SECOND * amounts[SECONDS], 0)
        hit = amounts[GAP_SECONDS] >= HIT_SECONDS and not extended
        abnormality = max(observation["abnormality"][OWN + UNEXPLAINED_TIME], 2 * RARE * hit)
        abnormal = abnormality >= LEAST_ABNORMALITY + ABNORMALITY_A_REQUEST * own["in_vain"]
        own["in_a_row"] = own["in_a_row"] + 1 if abnormal else 0
        # A core that is slow from the start shows no change, so each thread is probed at ever longer intervals.
        routine = count & (count - 1) == 0
        following = interval["state"] == OPEN and PROBED[track["label"]]
        undiagnosed = interval["state"] == OPEN and interval["labels"] >= FEW_READINGS
        undiagnosed &= track["amounts"][SPUN] < REQUEST_SPIN_SECONDS
        if following and interval["confirmed"]:
            own["in_vain"] = 0.0
            # The size of a fault is known after a while, so then it is probed less.
            resting = track["amounts"][SECONDS] > RECENT_SECONDS and interval["end"] == observation["end"]
            own["probe"] = not resting or count % FEW_READINGS == 0
        else:
            own["probe"] = routine or following or undiagnosed or 0 < own["in_a_row"] <= 2 * FEW_READINGS
            own["in_vain"] += own["probe"] and not routine
        slow = interval["labels"] > 1 and interval["state"] == OPEN
        slow |= tracks[observation["slot"], HOST]["interval"]["state"] == OPEN
        slow |= routine and observation["values"][UNITS_AGAINST_OTHERS] > SUBSTANTIAL_SHARE
        if slow or own["in_a_row"] == 2:  # one abnormal observation is common
            own["hardware_until"] = observation["end"] + LONG_GAP_SECONDS
