"""The second sense: run-queue waits from `schedstat`, which show a loss even while a rank makes no MPI call."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.clustering import LABEL_SHARE
from rankwatch.detect.kernels import kernel
from rankwatch.detect.windows import ASLEEP, EXCUSED, SAMPLE_LOSS, spread

_MAX_INTERVAL_NS = 2_000_000_000  # after a longer pause of the daemon, a difference says nothing about when


@kernel()
def book_samples(
    samples: NDArray[Any],
    lane_of: NDArray[np.int64],
    lanes: NDArray[Any],
    rings: NDArray[np.float32],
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
        if lane_of[index] < 0:
            continue
        sample, lane, ring = samples[index], lanes[lane_of[index]], rings[lane_of[index]]
        lane["contended"] = False
        if 0 < now_ns - lane["sampled_until_ns"] <= _MAX_INTERVAL_NS:
            start, end = lane["sampled_until_ns"] * 1e-9, now_ns * 1e-9
            # The kernel books a wait only when it ends: nothing while a thread starves, then all of it at once.
            waited = end - start if sample["starved"] else (sample["wait_ns"] - lane["wait_ns"]) * 1e-9
            lost = min(waited, end - start - ran[index])
            if lost > 0:
                spread(lane, ring, SAMPLE_LOSS, start, end, lost, window_seconds)
            if lost >= LABEL_SHARE * (end - start):
                shared = _run_by_other_ranks(index, lane_of, lanes, ran)
                spread(lane, ring, EXCUSED, start, end, shared, window_seconds)
                spread(lane, ring, ASLEEP, start, end, end - start - ran[index] - lost, window_seconds)
                lane["contended"] = lost - shared >= LABEL_SHARE * (end - start)
        lane["sampled_until_ns"], lane["run_ns"], lane["wait_ns"] = now_ns, sample["run_ns"], sample["wait_ns"]


@kernel()
def _run_by_other_ranks(index: int, lane_of: NDArray[np.int64], lanes: NDArray[Any], ran: NDArray[np.float64]) -> float:
    """Ranks of one job that share a core take turns by design, and an outside process shows on top of that."""
    lane, seconds = lanes[lane_of[index]], 0.0
    for other in range(len(lane_of)):
        if other != index and lane_of[other] >= 0:
            neighbour = lanes[lane_of[other]]
            if neighbour["job"] == lane["job"] and neighbour["cpu"] == lane["cpu"]:
                seconds += ran[other]
    return seconds


@kernel()
def excuse_daemon(
    lanes: NDArray[Any], rings: NDArray[np.float32], start: float, end: float, seconds: float, window_seconds: float
) -> None:
    """The daemon does not know which cores it ran on, so every lane is excused all of its time."""
    for index in range(len(lanes)):
        if lanes[index]["job"]:
            spread(lanes[index], rings[index], EXCUSED, start, end, seconds, window_seconds)
