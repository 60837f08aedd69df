"""Gathers the time use of a job's ranks, from the threads that have ended and those that go on."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.accounting.step_times import Site, Snapshot
from rankwatch.accounting.timelines import heaviest, joined_regions, pooled
from rankwatch.observe.state.jobs import Rank
from rankwatch.observe.state.threads import Thread
from rankwatch.observe.time_use import ENTERING, IN_FILE_CALL, IN_MPI, LEAVING, QUEUED, SECONDS, SITES, use_of
from rankwatch.records.alert import Region
from rankwatch.records.roles import Role
from rankwatch.records.times import COLUMNS, FULL, UNSEEN, NodeTime, RegionTime, Row, Times

_ROWS_A_NODE = 16


@dataclass(frozen=True)
class RankUse:
    """Of one of a rank's threads, at one moment."""

    thread: Thread
    cpu: int
    use: Any  # a TIME_USE row

    @property
    def rank(self) -> Rank:
        return self.thread.rank

    @cached_property
    def began(self) -> float:
        """When MPI_Init returned."""
        return min(float(self.use["began"]) + (0.0 if self.use["entered"] else self.totals[ENTERING]), self.until)

    @cached_property
    def until(self) -> float:
        """When MPI_Finalize began, or else the end of its latest event. The last events may have been dropped."""
        totals, until = self.rank.threads.get(self.thread.number or 0), float(self.use["until"])
        if self.rank.finalized and totals and totals.dropped and (leaving := self.totals[LEAVING]):
            return max(until, self.rank.end_ns * 1e-9 - leaving)
        return until

    @cached_property
    def missing(self) -> float:
        """The seconds of the batches that were dropped, or sent before the daemon started."""
        return max(self.until - self.began - float(self.use["seen"]), 0.0)

    @cached_property
    def totals(self) -> list[float]:
        """By role, the seconds that the shim has counted in calls, whether or not their events came."""
        seconds = [0.0] * (LEAVING + 1)
        if totals := self.rank.threads.get(self.thread.number or 0):
            for (_, total), role in zip(totals.by_call(), totals.roles, strict=True):
                seconds[use_of(role)] += total.seconds
        return seconds

    def missing_in(self, role: int) -> float:
        """The part of `missing` that was in such calls. Dropped batches are taken to be like the others."""
        seen = float(self.use["stretches"][role, SECONDS])
        if self.use["entered"]:
            return self.missing * seen / max(float(self.use["seen"]), 1e-9)
        return min(max(self.totals[role] - seen, 0.0), self.missing)

    @property
    def useful(self) -> float:
        return max(
            float(self.use["useful"]) + self.missing - self.missing_in(IN_MPI) - self.missing_in(IN_FILE_CALL), 0
        )

    @property
    def pid(self) -> int:
        return self.rank.pid

    @property
    def held(self) -> tuple[int, ...]:
        return self.rank.held

    def snapshot(self, most_sites: int = SITES) -> Snapshot:
        """Of its heaviest sites, which come first. Polls that find nothing are merged, so their passes say nothing."""
        names = self.rank.threads.get(self.thread.number or 0)
        calls, roles = (names.calls, names.roles) if names else ((), b"")
        rows = self.use["sites"].take(np.argsort(-self.use["sites"]["seconds"])[:most_sites])
        sites = {
            Site(calls[call], module, offset, computes): (seconds, passes * (roles[call] != Role.POLL))
            for offset, seconds, passes, _, call, module, computes in rows.tolist()
            if passes and call < len(calls)
        }
        # Passes are counted only in the batches that came, so the time must be too.
        queued = float(self.use["stretches"][:, QUEUED].sum())
        return Snapshot(self.until - self.missing, queued, self.rank.denormals, sites)

    def region_of(self, site: Site) -> Region:
        where = "before" if site.computes else "in"
        return self.rank.region(where, self.thread.number, site.call, site.module, site.offset)

    def regions(self) -> list[RegionTime]:
        sites = self.use["sites"][self.use["sites"]["passes"] > 0]
        sites = sites[np.argsort(-sites["seconds"], kind="stable")]
        regions = []
        for offset, exact, passes, _, call, module, computes in sites[: heaviest(sites["seconds"].tolist())].tolist():
            region = self.rank.region("before" if computes else "in", self.thread.number, call, module, offset)
            regions += (
                [RegionTime(region, seconds, passes, seconds, seconds, 1)] if (seconds := round(exact, 4)) else []
            )
        return regions


def standing_for_ranks(uses: Iterable[RankUse]) -> list[RankUse]:
    """Of a rank's threads, the one that has waited longest in MPI stands for it."""
    entered = (one for one in uses if one.use["column_seconds"] > 0)  # a rank may hang in its first call
    ordered = sorted(entered, key=lambda one: (one.use["seen"] - one.use["useful"], one.use["seen"]))
    return sorted({one.rank.pid: one for one in ordered}.values(), key=lambda one: one.rank.rank)


def times_of(ranks: list[RankUse], ends: list[float], host: str, clock_offset: float) -> Times:
    """`ends` has when each rank began MPI_Finalize or died, or else the present."""
    began = min(one.began for one in ranks)
    spans = [max(end - one.began, 0.0) for one, end in zip(ranks, ends, strict=True)]
    width = max(float(one.use["column_seconds"]) for one in ranks)
    while max(spans) > width * COLUMNS:
        width *= 2
    used = min(math.ceil(max(spans) / width), COLUMNS)
    columns = np.array([_widened(one.use["columns"], round(width / one.use["column_seconds"])) for one in ranks])
    useful = [one.useful for one in ranks]
    busiest = ranks[int(np.argmax(useful))]
    node = NodeTime(
        host, len(ranks), round(sum(useful), 4), round(max(useful), 4), busiest.rank.rank,
        len({one.cpu for one in ranks}), _core_slowness(busiest.use),
    )  # fmt: skip
    rows = [Row(one.rank.rank, one.rank.rank, _cells(own[:, :used])) for one, own in zip(ranks, columns, strict=True)]
    return Times(
        start=round(began + clock_offset, 3),
        run_seconds=round(max(spans), 4),
        unseen_seconds=round(max(sum(spans) - sum(one.until - one.began for one in ranks), 0.0), 3),
        nodes=[node],
        regions=joined_regions([region for one in ranks for region in one.regions()]),
        column_seconds=width,
        mean_cells=_cells(columns.sum(axis=0)[:, :used], len(ranks)),
        rows=pooled(rows, _ROWS_A_NODE),
    )


def _core_slowness(use: Any) -> float | None:
    if use["probed"] <= 0:
        return None
    # A few gaps in the short spins of ordinary probes are chance, so only extended probes count.
    gap_share = use["gaps"] / (use["spin"] + 5e6)
    return round(math.exp(min(use["units"] / use["probed"], 12.0)) * float(1 + gap_share), 1)


def _widened(columns: NDArray[np.float32], factor: int) -> NDArray[np.float64]:
    return np.array([np.bincount(np.arange(COLUMNS) // min(factor, COLUMNS), row, COLUMNS) for row in columns])


def _cells(columns: NDArray[np.float64], ranks: int = 1) -> bytes:
    seen, useful = columns
    shares = np.clip(useful / np.maximum(seen, 1e-9), 0, 1)
    return np.where(seen > 1e-4 * ranks, np.rint(FULL * shares), UNSEEN).astype(np.uint8).tobytes()
