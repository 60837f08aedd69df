"""Gathers the time use of a job's ranks as their threads end, and sums it up when the job does."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.state.jobs import Rank
from rankwatch.detect.state.threads import Thread
from rankwatch.records.times import COLUMNS, FULL, UNSEEN, NodeTime, RegionTime, Row, Times, joined_regions, pooled

_ROWS_A_NODE = 16
_SITES_A_RANK = 24


@dataclass(frozen=True, slots=True)
class _RankUse:
    rank: Rank
    cpu: int
    use: Any  # a TIME_USE row
    regions: list[RegionTime]

    @property
    def waited(self) -> float:
        return float(self.use["seen"] - self.use["useful"])


class JobTimes:
    def __init__(self) -> None:
        self._by_rank: dict[int, _RankUse] = {}

    def take(self, thread: Thread, cpu: int, use: Any) -> None:
        """Of a rank's threads, the one that has waited longest in MPI stands for it."""
        known = self._by_rank.get(thread.rank.rank)
        entered = use["column_seconds"] > 0  # a rank that hangs in its first call has been seen no further
        if entered and (not known or (use["seen"] - use["useful"], use["seen"]) > (known.waited, known.use["seen"])):
            sites = np.sort(use["sites"][use["sites"]["passes"] > 0], order="seconds")[-_SITES_A_RANK:]
            regions = [
                RegionTime(thread.region(site["context"]), seconds, float(site["passes"]), seconds, seconds, 1)
                for site in sites
                if (seconds := round(float(site["seconds"]), 4))
            ]
            self._by_rank[thread.rank.rank] = _RankUse(thread.rank, cpu, use.copy(), regions)

    def of(self, host: str, clock_offset: float) -> Times | None:
        if not (ranks := list(self._by_rank.values())):
            return None
        began = min(float(one.use["began"]) for one in ranks)
        ends = [max(one.use["until"], 0.0 if one.rank.finalized else one.rank.end_ns * 1e-9) for one in ranks]
        spans = [float(end - one.use["began"]) for one, end in zip(ranks, ends, strict=True)]
        width = max(float(one.use["column_seconds"]) for one in ranks)
        while max(spans) > width * COLUMNS:
            width *= 2
        used = min(math.ceil(max(spans) / width), COLUMNS)
        columns = np.array([_widened(one.use["columns"], round(width / one.use["column_seconds"])) for one in ranks])
        useful = [_useful(one) for one in ranks]
        busiest = ranks[int(np.argmax(useful))]
        node = NodeTime(
            host, len(ranks), round(sum(useful), 4), round(max(useful), 4), busiest.rank.rank,
            len({one.cpu for one in ranks}), _core_slowness(busiest.use),
        )  # fmt: skip
        rows = [
            Row(one.rank.rank, one.rank.rank, _cells(own[:, :used])) for one, own in zip(ranks, columns, strict=True)
        ]
        return Times(
            start=round(began + clock_offset, 3),
            run_seconds=round(max(spans), 4),
            unseen_seconds=round(max(sum(spans) - sum(float(one.use["seen"]) for one in ranks), 0.0), 3),
            nodes=[node],
            regions=joined_regions([region for one in ranks for region in one.regions]),
            column_seconds=width,
            mean_cells=_cells(columns.sum(axis=0)[:, :used], len(ranks)),
            rows=pooled(rows, _ROWS_A_NODE),
        )


def _useful(one: _RankUse) -> float:
    """Batches that were dropped are taken to be like the others."""
    whole = (one.use["until"] - one.use["began"]) / max(one.use["seen"], 1e-9)
    return max(float(one.use["useful"] * max(whole, 1.0)), 0.0)


def _core_slowness(use: Any) -> float | None:
    if use["probed"] <= 0:
        return None
    # A few gaps in the short spins of ordinary probes are chance, so only closer looks count.
    gap_share = use["gaps"] / (use["spin"] + 5e6)
    return round(math.exp(min(use["units"] / use["probed"], 12.0)) * float(1 + gap_share), 1)


def _widened(columns: NDArray[np.float32], factor: int) -> NDArray[np.float64]:
    return np.array([np.bincount(np.arange(COLUMNS) // min(factor, COLUMNS), row, COLUMNS) for row in columns])


def _cells(columns: NDArray[np.float64], ranks: int = 1) -> bytes:
    seen, useful = columns
    shares = np.clip(useful / np.maximum(seen, 1e-9), 0, 1)
    return np.where(seen > 1e-4 * ranks, np.rint(FULL * shares), UNSEEN).astype(np.uint8).tobytes()
