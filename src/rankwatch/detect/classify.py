"""Gives each observation a probability for each label, from its abnormalities alone, and what each label would cost."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.forest import add_leaves
from rankwatch.detect.labels import (
    ALONE_OF,
    COUNT,
    LATE,
    NONE,
    NORMAL,
    POWER_OF,
    SHARED_CORE,
    SIGN_OF,
    UNSEEN_NEIGHBOUR,
)
from rankwatch.kernels import kernel
from rankwatch.observe.constants import LEAST_ABNORMALITY, UNITS_POWER
from rankwatch.observe.observables import BUSY_SIBLING, COMPUTED, REGION_TIME, SECONDS


@kernel()
def classify(
    observation: Any, roots: NDArray[np.int32], nodes: NDArray[Any], leaves: NDArray[np.float32], chances: NDArray[Any]
) -> None:
    """Fills in `chances`, by label. Some trees give the log-odds of `normal`, and the others share out the rest."""
    abnormal = False
    for abnormality in observation["abnormality"]:
        abnormal |= abnormality >= LEAST_ABNORMALITY
    for label in range(COUNT):
        chances[label] = label == NORMAL and not abnormal
    if abnormal:
        add_leaves(roots, nodes, leaves, observation["abnormality"], chances)
        faulty = 1 / (1 + math.exp(chances[NORMAL]))
        for label in range(COUNT):
            chances[label] = 1 - faulty if label == NORMAL else faulty * chances[label]
        if not observation["circumstances"] & BUSY_SIBLING:
            chances[UNSEEN_NEIGHBOUR], chances[SHARED_CORE] = chances[SHARED_CORE], 0.0


@kernel()
def slowdown_of(observation: Any, label: int) -> tuple[float, bool]:
    """How many times slower the label's cause has made the thread, and whether its regions show that."""
    values, alone = observation["values"], 1.0
    if not observation["of_speed"]:
        return 1.0, False
    if ALONE_OF[label] != NONE and observation["abnormality"][ALONE_OF[label]] >= LEAST_ABNORMALITY:
        alone = 1.0 + values[ALONE_OF[label]]
        if label == SHARED_CORE:
            alone **= UNITS_POWER
    explained, regions = (1.0 + values[SIGN_OF[label]]) ** POWER_OF[label], 1.0 + values[REGION_TIME]
    # Where instructions are counted, the regions' figure leaves out the change of work that makes a rank late.
    shown = explained if label == LATE else min(regions, explained)
    return (shown, True) if not math.isnan(regions) and shown >= math.sqrt(alone) else (alone, False)


@kernel()
def lost_seconds(observation: Any, label: int, slowdown: float) -> float:
    if not observation["of_speed"]:
        return float(observation["values"][SIGN_OF[label]] * observation["amounts"][SECONDS])
    return float(observation["amounts"][COMPUTED] * (1 - 1 / slowdown))
