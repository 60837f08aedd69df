"""Keeps an episode for each period and each certain spell that the lanes hold."""

from collections import deque
from collections.abc import Mapping

from rankwatch.detect.alerts import JobAlerts
from rankwatch.detect.clustering import ENDED, NONE, close_windows
from rankwatch.detect.episodes import Loss, Spell
from rankwatch.detect.jobs import Job
from rankwatch.detect.lanes import Lanes
from rankwatch.detect.spells import CERTAIN
from rankwatch.records.inputs import Scan
from rankwatch.records.settings import DetectionSettings


class Follower:
    def __init__(self, lanes: Lanes, alerts: Mapping[Job, JobAlerts]) -> None:
        self.scans: deque[Scan] = deque(maxlen=32)
        self._lanes = lanes
        self._alerts = alerts
        self._losses: dict[int, Loss] = {}  # by lane
        self._spells: dict[tuple[int, int], Spell] = {}  # by lane and kind

    def follow(self, now_ns: int, settings: DetectionSettings) -> None:
        while self._follow_periods(now_ns, settings):
            pass
        self._follow_spells()

    def _follow_periods(self, now_ns: int, settings: DetectionSettings) -> bool:
        """Returns whether a period ended, in which case its lane may have more windows to close."""
        lanes = self._lanes
        close_windows(
            lanes.states, lanes.rings, lanes.periods, now_ns,
            settings.window_seconds, settings.max_gap_seconds, settings.min_lost_seconds,
        )  # fmt: skip
        for lane, loss in list(self._losses.items()):
            if lanes.periods[lane]["state"] == NONE or lanes.periods[lane]["first"] != loss.first_window:
                self._alerts[loss.thread.job].discard(self._losses.pop(lane))
        any_ended = False
        for lane in lanes.periods["state"].nonzero()[0].tolist():
            period, thread = lanes.periods[lane], lanes.by_lane[lane]
            if lane not in self._losses:
                self._losses[lane] = Loss(thread, int(period["first"]), settings.window_seconds)
                self._alerts[thread.job].add(self._losses[lane])
            self._losses[lane].update(period, lanes.states[lane], self.scans)
            if period["state"] == ENDED:
                period["state"], any_ended = NONE, True
                del self._losses[lane]
        return any_ended

    def _follow_spells(self) -> None:
        lanes = self._lanes
        for lane, kind in zip(*(axis.tolist() for axis in (lanes.spells["state"] == CERTAIN).nonzero()), strict=True):
            if (lane, kind) not in self._spells:
                spell = Spell(lanes.by_lane[lane], kind, float(lanes.spells[lane, kind]["start"]))
                self._spells[lane, kind] = spell
                self._alerts[spell.thread.job].add(spell)
        for (lane, kind), spell in list(self._spells.items()):
            spell.update(lanes.spells[lane, kind], lanes.states[lane], lanes.regions[lane])
            if spell.ended:
                del self._spells[lane, kind]
