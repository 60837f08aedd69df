"""Keeps snapshots of a launch's ranks over its whole run, and makes the node's trends from them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np

from rankwatch.accounting.calls import Calls
from rankwatch.accounting.growth import MIN_HELD
from rankwatch.accounting.step_times import Site, Snapshot, slowing_with_denormals, steady_slowing, telling
from rankwatch.records.alert import Region
from rankwatch.records.trends import HELD, POINTS, Held, Pile, Trends

TIMED_THREADS = 4  # of a launch on this node; the others keep their pace

_FIRST_STEP_NS = 250_000_000
_MAX_SNAPSHOTS = 24
_MAX_SITES = 48
_MAKERS = dict(
    zip(HELD, (Calls.NEW_COMMUNICATORS, Calls.NEW_DATATYPES, Calls.NEW_REQUESTS, Calls.NEW_MESSAGES), strict=True)
)

_Counts = tuple[float, tuple[int, ...]]  # a time, and a rank's `held`


class RankView(Protocol):
    """One thread of a rank, as it is now. Times are seconds on the monotonic clock."""

    @property
    def pid(self) -> int: ...
    @property
    def held(self) -> tuple[int, ...]: ...
    @property
    def began(self) -> float: ...
    @property
    def until(self) -> float: ...
    def snapshot(self, most_sites: int = ...) -> Snapshot: ...
    def region_of(self, site: Site) -> Region: ...


class Snapshots:
    """They are evenly spaced. When there are too many, every other one is dropped."""

    def __init__(self) -> None:
        self.due_ns = 0
        self._step_ns, self._taken = _FIRST_STEP_NS, 0
        self._counts: dict[int, list[_Counts]] = defaultdict(list)  # by pid
        self._timed: dict[int, list[Snapshot]] = defaultdict(list)

    def take(self, now_ns: int, counts: Mapping[int, _Counts], timed: Iterable[RankView]) -> None:
        for pid, (time, held) in counts.items():
            if held and not ((own := self._counts[pid]) and own[-1][0] >= time):
                self._counts[pid].append((time, held))
        for use in timed:
            if use.pid in self._timed or len(self._timed) < TIMED_THREADS:
                snapshots, new = self._timed[use.pid], use.snapshot(_MAX_SITES)
                if new.sites and not (snapshots and snapshots[-1].time >= new.time):
                    snapshots.append(new)
        self._taken += 1
        if self._taken >= _MAX_SNAPSHOTS:
            self._step_ns, self._taken = 2 * self._step_ns, self._taken // 2
            for points in self._counts.values():
                del points[1::2]
            for snapshots in self._timed.values():
                del snapshots[1::2]
        self.due_ns = now_ns + self._step_ns

    def trends(self, uses: Sequence[RankView]) -> Trends:
        timed = [(self._timed[use.pid], use.region_of) for use in uses if use.pid in self._timed]
        piles = {what: pile for what in HELD if (pile := self._pile(what, uses))}
        return Trends(
            piles=piles,
            counts_messages=all(len(use.held) == len(HELD) for use in uses),
            slowing=telling([one for own in timed if (one := steady_slowing(*own))]),
            with_denormals=telling([one for own in timed if (one := slowing_with_denormals(*own))]),
        )

    def _pile(self, what: Held, uses: Sequence[RankView]) -> Pile | None:
        at = HELD.index(what)
        if not (known := [use for use in uses if at < len(use.held)]):
            return None
        moments = np.linspace(min(use.began for use in uses), max(use.until for use in uses), POINTS)
        courses = []
        for use in known:
            earlier = [(time, held[at]) for time, held in self._counts.get(use.pid, ()) if at < len(held)]
            points = [(use.began, 0), *(one for one in earlier if use.began < one[0] < use.until)]
            times, counts = zip(*points, (use.until, use.held[at]), strict=True)
            courses.append(np.interp(moments, times, np.array(counts, float)))
        if np.abs(courses).sum(axis=0).max() < MIN_HELD[what] / 10:
            return None
        most = int(np.argmax(np.max(courses, axis=1)))
        return Pile(
            np.sum(courses, axis=0).round().tolist(),
            float(sum(abs(course[-1]) for course in courses)),
            _maker(known[most], what, float(courses[most].max())),
        )


def _maker(use: RankView, what: Held, count: float) -> Region | None:
    """The call that was made about as often as there are left. Of two alike, a send is easier to forget."""
    sites = {
        site: passes
        for site, (_, passes) in use.snapshot().sites.items()
        if not site.computes and _MAKERS[what].has(site.call) and passes >= 0.5 * count > 0
    }
    likeliest = min(
        sites,
        key=lambda site: (round(abs(math.log(sites[site] / count)), 1), not Calls.SENDS.has(site.call)),
        default=None,
    )
    return likeliest and use.region_of(likeliest)
