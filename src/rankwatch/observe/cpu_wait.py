"""Run-queue waits from `schedstat`, which show a loss even while a rank makes no MPI call."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.kernels import kernel
from rankwatch.observe.constants import FEW_READINGS, NOTABLE_SHARE
from rankwatch.records.inputs import BLOCKED, STARVED

CPU_WAIT = np.dtype(
    [
        ("sampled_until_ns", "i8"),  # these four are as the latest sample gave them
        ("run_ns", "i8"),
        ("wait_ns", "i8"),
        ("flags", "i8"),
        ("blocked_share", "f8"),  # of the recent samples that found it in the kernel, waiting for a disk
        ("fresh", "?"),  # whether this tick measured what follows, which is in seconds
        ("contended", "?"),  # it lost a notable share to something other than its own job and the daemon
        ("start", "f8"),
        ("end", "f8"),
        ("ran", "f8"),
        ("lost", "f8"),  # it waited for its core
        ("asleep", "f8"),
        ("by_ranks", "f8"),  # what the job's other ranks ran on its core
        ("by_threads", "f8"),  # and its rank's other threads
    ],
    align=True,
)

_MAX_INTERVAL_NS = 2_000_000_000  # after a longer pause of the daemon, a difference says nothing about when


@kernel()
def measure_waits(
    samples: NDArray[Any], slot_of: NDArray[np.int64], threads: NDArray[Any], waits: NDArray[Any], now_ns: int
) -> None:
    """`slot_of` gives each sample's slot, or -1."""
    for wait in waits:
        wait["fresh"] = False
    for index in range(len(samples)):
        slot = slot_of[index]
        if slot >= 0:
            if samples[index]["cpu"] >= 0:
                threads[slot]["cpu"] = samples[index]["cpu"]
            _take(samples[index], waits[slot], now_ns)
    for index in range(len(waits)):
        wait = waits[index]
        wait["by_ranks"] = wait["by_threads"] = 0.0
        if wait["fresh"] and wait["lost"] >= NOTABLE_SHARE * (wait["end"] - wait["start"]):
            _add_neighbours(index, threads, waits)


@kernel()
def _take(sample: Any, wait: Any, now_ns: int) -> None:
    wait["blocked_share"] += ((1.0 if sample["flags"] & BLOCKED else 0.0) - wait["blocked_share"]) / FEW_READINGS
    if 0 < now_ns - wait["sampled_until_ns"] <= _MAX_INTERVAL_NS:
        start, end = wait["sampled_until_ns"] * 1e-9, now_ns * 1e-9
        ran = (sample["run_ns"] - wait["run_ns"]) * 1e-9
        # The kernel books a wait only when it ends: nothing while a thread starves, then all of it at once.
        waited = end - start if sample["flags"] & STARVED else (sample["wait_ns"] - wait["wait_ns"]) * 1e-9
        wait["fresh"], wait["start"], wait["end"], wait["ran"] = True, start, end, ran
        wait["lost"] = min(waited, end - start - ran)
        wait["asleep"] = end - start - ran - wait["lost"]
    wait["sampled_until_ns"], wait["flags"] = now_ns, sample["flags"]
    wait["run_ns"], wait["wait_ns"] = sample["run_ns"], sample["wait_ns"]


@kernel()
def _add_neighbours(slot: int, threads: NDArray[Any], waits: NDArray[Any]) -> None:
    thread, wait = threads[slot], waits[slot]
    for other in range(len(threads)):
        neighbour = threads[other]
        if neighbour["job"] == thread["job"] and neighbour["cpu"] == thread["cpu"] and other != slot:
            ran = waits[other]["ran"] if waits[other]["fresh"] else 0.0
            wait["by_ranks"] += ran if neighbour["pid"] != thread["pid"] else 0.0
            wait["by_threads"] += ran if neighbour["pid"] == thread["pid"] else 0.0
