"""Follows one job's stillness from its start to its end, as one finding."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from rankwatch.hangs.graph import WaitGraph
from rankwatch.hangs.verdict import Verdict, endless, likely
from rankwatch.hangs.wording import grouped
from rankwatch.records.finding import Finding, Victim
from rankwatch.records.kinds import Cause, Kind
from rankwatch.records.reasons import ENDLESS, Reason
from rankwatch.records.summary import Activity, Stand


@dataclass(frozen=True, slots=True)
class HangRule:
    look_after_seconds: float = 2.0  # without a move; reading the beacons of every job all the time would cost too much
    endless_seconds: float = 4.0  # for one that is proven; positions from several nodes are then of one moment
    min_seconds: float = 5.0  # longer than a step of most codes
    min_steps: float = 5.0  # times the longest step that has come twice lately, for the codes whose steps are longer
    again_ratio: float = 2.0  # times the longest that the job has stood in the same place, and then gone on
    polling_seconds: float = 2.5  # a rank that polled so lately is waiting; positions are read once a second

    def patience_seconds(self, repeated_seconds: float) -> float:
        return max(self.min_seconds, self.min_steps * repeated_seconds)


RULE = HangRule()

_MAX_PLACES = 64


class HangTracker:
    def __init__(self) -> None:
        self.finding: Finding | None = None
        self._only_away = False  # those that it blames may be at work
        self._farm = False  # and the others wait as a master does for a task's result
        self._survived: dict[object, float] = {}
        self._seen: tuple[Mapping[int, Stand], WaitGraph] | None = None

    def look(self, stands: Mapping[int, Stand], size: int, since: float, until: float, repeated_seconds: float) -> None:
        """All of `stands` held from `since` to `until`."""
        if until - since < RULE.endless_seconds or (self.finding and self.finding.reason in ENDLESS):
            return
        if not self._seen or self._seen[0] != stands:
            self._seen = stands, WaitGraph(stands, size)
        graph = self._seen[1]
        verdict = endless(stands, graph)
        if not verdict and not self.finding and until - since >= RULE.patience_seconds(repeated_seconds):
            verdict = likely(stands, graph, size)
        if not verdict:
            return
        finding = _finding(verdict, stands, graph, self.finding.start if self.finding else since)
        if verdict.reason in ENDLESS or until - since >= RULE.again_ratio * self._survived.get(_place(finding), 0.0):
            self.finding = replace(finding, key=self.finding.key) if self.finding else finding
            self._only_away = all(stands[rank].activity is Activity.AWAY for rank in verdict.ranks)
            self._farm = _is_farm(stands, graph)

    def going_on(self, now: float) -> list[Finding]:
        if not (hang := self.finding):
            return []
        self.finding = replace(hang, end=now, lost_seconds=(now - hang.start) * len(hang.victims))
        return [self.finding]

    def end(self, moved_on: bool) -> list[Finding]:
        """A task that took long was no hang. A stall in lockstep keeps its type, by which subscribers await its end."""
        hang, self.finding, self._seen = self.finding, None, None
        if hang and moved_on and len(self._survived) < _MAX_PLACES:
            self._survived[_place(hang)] = hang.end - hang.start
        if hang and moved_on and self._only_away:
            hang = replace(hang, reason=Reason.CAME_BACK)
            hang = replace(hang, kind=Kind.LONG_TASK, cause=Cause.OWN_JOB) if self._farm else hang
        return [replace(hang, ended=True)] if hang else []


def _is_farm(stands: Mapping[int, Stand], graph: WaitGraph) -> bool:
    """Some rank waits for whatever message comes."""
    calls = [stand.region.call for stand in stands.values() if stand.region and stand.activity <= Activity.POLLING]
    anyone = any(need.any_peer for needs in graph.needs.values() for need in needs)
    return anyone or any(call.lower().endswith("probe") for call in calls)


def _place(hang: Finding) -> object:
    return tuple((region.call, region.module, region.offset) for region in hang.regions[:1])


def _finding(verdict: Verdict, stands: Mapping[int, Stand], graph: WaitGraph, start: float) -> Finding:
    blamed = set(verdict.ranks)
    shown = stands.values() if verdict.kind is Kind.DEADLOCK else (stands[rank] for rank in verdict.ranks)
    waiting = (stand for rank, stand in stands.items() if verdict.kind is Kind.STUCK and rank not in blamed)
    return Finding(
        kind=verdict.kind,
        key=(verdict.kind.value, round(start * 1e9)),
        victims=tuple(Victim(rank, stands[rank].pid, stands[rank].pid) for rank in verdict.ranks),
        start=start,
        end=start,
        lost_seconds=0.0,
        cause=Cause.OWN_JOB if verdict.reason in ENDLESS else Cause.UNKNOWN,
        reason=verdict.reason,
        verdict=verdict.words,
        regions=tuple(grouped(shown, graph)),
        others=tuple(grouped(waiting, graph)),
    )
