"""Tells, when none of a job's ranks gets on, whether it hangs and on whom."""

from collections.abc import Mapping

from rankwatch.detect.episodes import Episode
from rankwatch.detect.evidence import Blame
from rankwatch.detect.jobs import Job, Rank
from rankwatch.detect.lanes import Lanes
from rankwatch.records.inputs import Place

MIN_PATIENCE_SECONDS, PATIENCE_STEPS = 5.0, 5.0

_LOOK_AFTER_NS = 2_000_000_000
_POLLING_NS = 2_500_000_000  # a rank that polled so lately is waiting


class Standstill:
    """Of one job. `still` and `waiting` hold for all its ranks on this node, once that has lasted too long."""

    def __init__(self, job: Job, lanes: Lanes) -> None:
        self.still = self.waiting = False
        self._job = job
        self._lanes = lanes
        self._hang: Episode | None = None
        self._moved_ns = self._excused_ns = 0
        self._present = 0

    def is_due(self, now_ns: int) -> bool:
        """Whether to look where the ranks are."""
        return bool(self._job.lanes) and now_ns - self._latest_move_ns() >= _LOOK_AFTER_NS

    def advance(self, now_ns: int, stopping: bool) -> None:
        if not self.still:
            return
        moved_ns = self._latest_move_ns()
        if stopping or len(self._ranks()) != self._present or moved_ns > self._moved_ns:
            self._reset()
        elif self._hang:
            self._hang.end = now_ns * 1e-9
            self._hang.lost_seconds = (self._hang.end - self._hang.start) * len(self._hang.ranks)

    def look(self, places: Mapping[int, Place], now_ns: int) -> Episode | None:
        """Returns a hang that has begun."""
        ranks = self._ranks()
        if not ranks or any(rank.pid not in places for rank in ranks):
            return None
        seen = [(rank, places[rank.pid]) for rank in ranks]
        # A suspended job does not hang, and a rank that is kept from its core has another alert.
        if all(place.stopped for _, place in seen) or (not self._hang and self._is_kept_waiting()):
            self._reset()
            self._excused_ns = now_ns
            return None
        moved_ns = max(self._latest_move_ns(), self._excused_ns, *(min(place.moved_ns, now_ns) for _, place in seen))
        step_seconds = self._lanes.states["step_seconds"][self._job.lanes].max()
        if (now_ns - moved_ns) * 1e-9 < max(MIN_PATIENCE_SECONDS, PATIENCE_STEPS * step_seconds):
            self._reset()
            return None
        stuck = [(rank, place) for rank, place in seen if not _is_waiting(place, now_ns)]
        self.still, self.waiting, self._moved_ns, self._present = True, not stuck, moved_ns, len(ranks)
        if self._hang:
            return None
        if stuck and 2 * len(stuck) <= len(seen):  # else the few wait for the many, as a master does for its workers
            self._hang = _hang("stuck", stuck, moved_ns)
        elif not stuck and len(self._job.ranks) >= self._job.size:
            self._hang = _hang("deadlock", seen, moved_ns)
        return self._hang

    def _is_kept_waiting(self) -> bool:
        """Whether a thread has hardly run, although it would."""
        return bool(self._lanes.states["starved"][self._job.lanes].any())

    def _reset(self) -> None:
        if self._hang:
            self._hang.ended = True
        self._hang, self.still, self.waiting = None, False, False

    def _ranks(self) -> list[Rank]:
        return [rank for rank in self._job.ranks.values() if not rank.left]

    def _latest_move_ns(self) -> int:
        return int(self._lanes.states["moved_ns"][self._job.lanes].max(initial=0))


def _is_waiting(place: Place, now_ns: int) -> bool:
    return not place.stopped and (place.inside or now_ns - place.polled_ns < _POLLING_NS)


def _hang(finding: str, seen: list[tuple[Rank, Place]], start_ns: int) -> Episode:
    hang = Episode(finding, (finding, start_ns), [rank for rank, _ in seen], start_ns * 1e-9)
    hang.blame = Blame("unknown")
    for rank, place in seen:
        where = "in" if place.inside or place.polled_ns > place.moved_ns else "after"
        hang.regions.append(rank.region(where, place.thread, place.call, place.module, place.offset))
    return hang
