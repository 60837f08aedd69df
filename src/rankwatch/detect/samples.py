"""The second sense: run-queue waits from `schedstat`, which show a loss even while a rank makes no MPI call."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.clustering import LABEL_SHARE
from rankwatch.detect.kernels import kernel
from rankwatch.detect.spells import CERTAIN, CROWDED, NONE, STALLED, extend
from rankwatch.detect.windows import ASLEEP, EXCUSED, SAMPLE_LOSS, spread
from rankwatch.records.inputs import BLOCKED, CONFINED, ROAMING, STARVED

_MAX_INTERVAL_NS = 2_000_000_000  # after a longer pause of the daemon, a difference says nothing about when
_SPELL_SHARE, _SPELL_GAP_SECONDS = 0.2, 1.5
_STALLED_SECONDS, _CROWDED_SECONDS = 0.8, 1.5
_BLOCKED_SHARE = 0.1  # a sample often comes just as the thread is woken


@kernel(allocates=True)
def book_samples(
    samples: NDArray[Any],
    lane_of: NDArray[np.int64],
    lanes: NDArray[Any],
    rings: NDArray[np.float32],
    spells: NDArray[Any],
    now_ns: int,
    window_seconds: float,
) -> None:
    """`lane_of` gives each sample's lane, or -1."""
    ran = np.zeros(len(samples))
    for index in range(len(samples)):
        if lane_of[index] >= 0:
            sample, lane = samples[index], lanes[lane_of[index]]
            if sample["cpu"] >= 0:
                lane["cpu"] = sample["cpu"]
            if 0 < now_ns - lane["sampled_until_ns"] <= _MAX_INTERVAL_NS:
                ran[index] = (sample["run_ns"] - lane["run_ns"]) * 1e-9

    for index in range(len(samples)):
        at = lane_of[index]
        if at < 0:
            continue
        sample, lane, ring = samples[index], lanes[at], rings[at]
        lane["contended"], lane["starved"] = False, sample["flags"] & STARVED != 0
        lane["roaming"] = sample["flags"] & ROAMING != 0
        lane["blocked_share"] += ((1.0 if sample["flags"] & BLOCKED else 0.0) - lane["blocked_share"]) / 5
        if 0 < now_ns - lane["sampled_until_ns"] <= _MAX_INTERVAL_NS:
            start, end = lane["sampled_until_ns"] * 1e-9, now_ns * 1e-9
            # The kernel books a wait only when it ends: nothing while a thread starves, then all of it at once.
            waited = end - start if sample["flags"] & STARVED else (sample["wait_ns"] - lane["wait_ns"]) * 1e-9
            lost = min(waited, end - start - ran[index])
            asleep = end - start - ran[index] - lost
            if lost > 0:
                spread(lane, ring, SAMPLE_LOSS, start, end, lost, window_seconds)
            if lost >= LABEL_SHARE * (end - start):
                shared, by_own_threads = _run_by_neighbours(index, lane_of, lanes, ran)
                if lane["roaming"]:  # something has driven them together
                    shared = by_own_threads = 0.0
                # A rank's own threads are named as culprits, until it is plain that they are there to stay.
                shared += by_own_threads if spells[at, CROWDED]["state"] == CERTAIN else 0.0
                if sample["flags"] & CONFINED and min(lost, shared + by_own_threads) >= _SPELL_SHARE * (end - start):
                    _extend(spells[at, CROWDED], start, end, min(lost, shared), _CROWDED_SECONDS)
                spread(lane, ring, EXCUSED, start, end, shared, window_seconds)
                spread(lane, ring, ASLEEP, start, end, asleep, window_seconds)
                lane["contended"] = lost - shared >= LABEL_SHARE * (end - start)
            if lane["blocked_share"] >= _BLOCKED_SHARE and asleep >= _SPELL_SHARE * (end - start):
                _extend(spells[at, STALLED], start, end, asleep, _STALLED_SECONDS)
        for kind in (STALLED, CROWDED):
            if now_ns * 1e-9 - spells[at, kind]["end"] > _SPELL_GAP_SECONDS:
                spells[at, kind]["state"] = NONE
        lane["sampled_until_ns"], lane["run_ns"], lane["wait_ns"] = now_ns, sample["run_ns"], sample["wait_ns"]


@kernel()
def _extend(spell: Any, start: float, end: float, lost: float, enough_seconds: float) -> None:
    extend(spell, start, end, lost)
    if spell["labelled"] >= max(enough_seconds, _SPELL_SHARE * (end - spell["start"])):
        spell["state"] = CERTAIN
    elif spell["state"] != CERTAIN and spell["labelled"] < _SPELL_SHARE * (end - spell["start"]):
        spell["state"] = NONE


@kernel()
def _run_by_neighbours(
    index: int, lane_of: NDArray[np.int64], lanes: NDArray[Any], ran: NDArray[np.float64]
) -> tuple[float, float]:
    """What the job's other ranks, and the rank's other threads, ran on its core. An outside process shows on top."""
    lane, by_ranks, by_threads = lanes[lane_of[index]], 0.0, 0.0
    for other in range(len(lane_of)):
        if other != index and lane_of[other] >= 0:
            neighbour = lanes[lane_of[other]]
            if neighbour["job"] == lane["job"] and neighbour["cpu"] == lane["cpu"]:
                by_ranks += ran[other] if neighbour["pid"] != lane["pid"] else 0.0
                by_threads += ran[other] if neighbour["pid"] == lane["pid"] else 0.0
    return by_ranks, by_threads


@kernel()
def excuse_daemon(
    lanes: NDArray[Any], rings: NDArray[np.float32], start: float, end: float, seconds: float, window_seconds: float
) -> None:
    """The daemon does not know which cores it ran on, so every lane is excused all of its time."""
    for index in range(len(lanes)):
        if lanes[index]["job"]:
            spread(lanes[index], rings[index], EXCUSED, start, end, seconds, window_seconds)
