"""Four software counters that stand in for the paper's hardware counters.

They describe the displacer: the thread that ran on a rank's core while the rank was preempted. They are read from the
scans of /proc, so they are shares and sizes over a scan, and not counts within one event.
"""

import math
from collections.abc import Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.diagnose.culprit import IndexedScan, SuspectTotals
from rankwatch.observe.constants import NOTABLE_SHARE

DISPLACER_COUNTERS = (
    "displacer_system_percent",
    "displacer_sockets",
    "displacer_working_set_bytes",
    "displacer_core_percent",
)
SCAN_DELAY_SECONDS = 0.3
"""How long after an event its scan may end. Scans start at the first tick that shows a loss, and take 0.1 s each."""

_UNKNOWN = (math.nan,) * len(DISPLACER_COUNTERS)


class Displacers:
    def __init__(self, scans: Sequence[IndexedScan], tids: Set[int]) -> None:
        """`scans` are in order of time. `tids` are the job's threads that call MPI, which are never displacers."""
        self._scans, self._tids = scans, tids
        self._by_cpu: dict[int, NDArray[np.float64]] = {}

    def counters(self, cpus: NDArray[Any], ends: NDArray[np.float64]) -> NDArray[np.float64]:
        """A row for each preempted event, from the first scan of its core that ends after it. NaN is unknown."""
        counters = np.full((len(ends), len(DISPLACER_COUNTERS)), np.nan)
        for cpu in set(cpus.tolist()):
            table, events = self._table(cpu), np.flatnonzero(cpus == cpu)
            found = table[np.searchsorted(table[:, 0], ends[events])]
            in_time = found[:, 0] - ends[events] <= SCAN_DELAY_SECONDS
            counters[events[in_time]] = found[in_time, 1:]
        return counters

    def _table(self, cpu: int) -> NDArray[np.float64]:
        """Each scan's end, and then its counters. The last row is for events after every scan."""
        if cpu not in self._by_cpu:
            rows, totals = [], dict[int, SuspectTotals]()
            for indexed in self._scans:
                seconds = (indexed.scan.end_ns - indexed.scan.start_ns) * 1e-9
                others = [one for one in indexed.on_cpu.get(cpu, ()) if one.tid not in self._tids]
                busiest = max(others, key=lambda one: one.run_seconds, default=None)
                if busiest and (share := busiest.run_seconds / seconds) >= NOTABLE_SHARE:
                    totals.setdefault(busiest.tid, SuspectTotals(busiest)).add(busiest)
                    rows.append((indexed.scan.end_ns * 1e-9, *_describe(totals[busiest.tid]), 100 * share))
                elif cpu in indexed.cores:
                    rows.append((indexed.scan.end_ns * 1e-9, *_UNKNOWN))
            self._by_cpu[cpu] = np.array([*rows, (math.inf, *_UNKNOWN)])
        return self._by_cpu[cpu]


def _describe(displacer: SuspectTotals) -> tuple[float, ...]:
    # Until a working set is measured, and inside a rank, where it never is, the pages brought in stand for it.
    measured, latest = [one.anonymous_bytes for one in displacer.working_sets], displacer.latest
    ticked = latest.user_seconds + latest.system_seconds
    return (
        100 * latest.system_seconds / ticked if ticked else math.nan,
        math.nan if displacer.sockets is None else displacer.sockets,
        max(measured, default=math.nan if latest.faulted_bytes is None else latest.faulted_bytes),
    )
