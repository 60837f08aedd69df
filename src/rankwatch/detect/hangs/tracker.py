"""Follows a time in which one job makes no progress, as one finding."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from msgspec import structs

from rankwatch.detect.hangs.graph import WaitGraph
from rankwatch.detect.hangs.verdict import Verdict, endless, likely
from rankwatch.detect.hangs.wording import grouped
from rankwatch.records.alert import ENDLESS, Cause, Kind, Reason
from rankwatch.records.finding import Finding, Victim
from rankwatch.records.node_summary import Activity, RankPosition


@dataclass(frozen=True, slots=True)
class HangRule:
    look_after_seconds: float = 2.0  # without a move; reading the beacons of every job all the time would cost too much
    endless_seconds: float = 4.0  # for one that is proven, so that a job which is about to abort can do so
    min_seconds: float = 5.0  # longer than a step of most codes
    min_steps: float = 5.0  # times the longest step that has come twice lately, for the codes whose steps are longer
    again_ratio: float = 2.0  # times the longest that the job has stopped in the same place, and then gone on
    polling_seconds: float = 2.5  # a rank that polled so lately is waiting; positions are read once a second

    def patience_seconds(self, repeated_seconds: float) -> float:
        return max(self.min_seconds, self.min_steps * repeated_seconds)


RULE = HangRule()

_MAX_PLACES = 64
_ANY_NUMBER = 2**31


class HangTracker:
    def __init__(self) -> None:
        self.finding: Finding | None = None
        self._if_it_ends: Kind | None = None  # its kind if the job goes on; None if it stays a hang even then
        self._survived: dict[object, float] = {}  # by place: how long the job stopped there, and then went on
        self._seen: tuple[tuple[Mapping[int, RankPosition], bool], WaitGraph] | None = None

    def examine(
        self,
        positions: Mapping[int, RankPosition],
        size: int,
        since: float,
        until: float,
        repeated_seconds: float,
        no_stall: bool = False,
    ) -> None:
        """No rank finished a call from `since` to `until`. `no_stall` is as for `WaitGraph`."""
        if until - since < RULE.endless_seconds or (self.finding and self.finding.reason in ENDLESS):
            return
        if not self._seen or self._seen[0] != (positions, no_stall):
            self._seen = (positions, no_stall), WaitGraph(with_known_order(positions), size, no_stall)
        graph = self._seen[1]
        verdict = endless(positions, graph)
        if not verdict and not self.finding and until - since >= RULE.patience_seconds(repeated_seconds):
            verdict = likely(positions, graph, size)
        if not verdict:
            return
        finding = _finding(verdict, positions, graph, self.finding.start if self.finding else since)
        if verdict.reason in ENDLESS or until - since >= RULE.again_ratio * self._survived.get(_place(finding), 0.0):
            self.finding = replace(finding, key=self.finding.key) if self.finding else finding
            self._if_it_ends = _kind_if_it_ends(verdict, positions)

    def going_on(self, now: float) -> list[Finding]:
        if not (hang := self.finding):
            return []
        self.finding = replace(hang, end=now, lost_seconds=(now - hang.start) * len(hang.victims))
        return [self.finding]

    def end(self, moved_on: bool) -> list[Finding]:
        """A long step or a slow transfer, after which the job went on by itself, was no hang."""
        hang, self.finding, self._seen = self.finding, None, None
        if hang and moved_on and len(self._survived) < _MAX_PLACES:
            self._survived[_place(hang)] = hang.end - hang.start
        if hang and moved_on and (kind := self._if_it_ends):
            cause = Cause.OWN_JOB if kind is Kind.LONG_TASK else Cause.UNKNOWN
            hang = replace(hang, kind=kind, cause=cause, reason=Reason.CAME_BACK, verdict=None)
        return [replace(hang, ended=True)] if hang else []


def _kind_if_it_ends(verdict: Verdict, positions: Mapping[int, RankPosition]) -> Kind | None:
    blamed = {positions[rank].activity for rank in verdict.ranks}
    if verdict.reason in ENDLESS or blamed & {Activity.STOPPED, Activity.DIED}:
        return None
    return Kind.LONG_TASK if blamed == {Activity.AWAY} else Kind.LONG_CALL


def _place(hang: Finding) -> object:
    return tuple((region.call, region.module, region.offset) for region in hang.regions[:1])


def _finding(verdict: Verdict, positions: Mapping[int, RankPosition], graph: WaitGraph, start: float) -> Finding:
    blamed = set(verdict.ranks)
    shown = positions.values() if verdict.kind is Kind.DEADLOCK else (positions[rank] for rank in verdict.ranks)
    waiting = (position for rank, position in positions.items() if verdict.kind is Kind.STUCK and rank not in blamed)
    return Finding(
        kind=verdict.kind,
        key=(verdict.kind.value, round(start * 1e9)),
        victims=tuple(Victim(rank, positions[rank].pid, positions[rank].pid) for rank in verdict.ranks),
        start=start,
        end=start,
        lost_seconds=0.0,
        cause=Cause.OWN_JOB if verdict.reason in ENDLESS else Cause.UNKNOWN,
        reason=verdict.reason,
        verdict=verdict.words,
        regions=tuple(grouped(shown, graph)),
        others=tuple(grouped(waiting, graph)),
    )


def with_known_order(positions: Mapping[int, RankPosition]) -> dict[int, RankPosition]:
    """Stored traffic of format 1 lacks the order of posting, but MPI_Recv waits for the receive posted last."""

    def completed(position: RankPosition) -> RankPosition:
        receives = position.activity is Activity.WAITING and position.region and position.region.call == "MPI_Recv"
        if not (receives and position.traffic and position.traffic.is_format_1):
            return position
        return structs.replace(position, traffic=structs.replace(position.traffic, blocks=True, unlisted=_ANY_NUMBER))

    return {rank: completed(position) for rank, position in positions.items()}
