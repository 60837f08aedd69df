"""The judge's view of one launch."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from rankwatch.detect.alerting.alerts import JobAlerts
from rankwatch.detect.hangs.tracker import HangTracker
from rankwatch.judge.core import straggler
from rankwatch.judge.core.deduplication import AlertDeduplication
from rankwatch.judge.core.ending import whole_end
from rankwatch.judge.core.lateness import Lateness
from rankwatch.judge.core.node_state import NodeState
from rankwatch.judge.core.senders import without_skew
from rankwatch.judge.core.slow_link import SlowLink
from rankwatch.records.alert import Alert, AlertState, Cause, FaultType, Kind, Reason
from rankwatch.records.finding import Finding
from rankwatch.records.node_summary import Activity, NodeRequest, NodeSummary, RankPosition
from rankwatch.records.profile import JobEnd
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.status import RunningJob

_LATE_NODE_SECONDS = 10.0  # for which a job whose known parts have ended waits for the others
_GIVE_UP_SECONDS = 60.0  # after the last word from any of its nodes
_MAX_STEP_SECONDS = 2.0
_HANGS = (Kind.STUCK, Kind.DEADLOCK, Kind.LONG_TASK, Kind.LONG_CALL)


class WholeJob:
    def __init__(self, first: NodeSummary, settings: DetectionSettings, now: float) -> None:
        self.uid, self.run, self.size = first.uid, first.launch, first.size
        self.job_id, self.step, self.account = first.job_id, first.step, first.account
        self.held_cores = first.held_cores
        self.parts: dict[tuple[str, int], NodeState] = {}  # by sender and its number for the part
        self.part_of: dict[int, NodeState] = {}  # by rank
        self._ends: dict[NodeState, JobEnd] = {}
        self._closed_faults, self._closed_seconds = 0, 0.0
        self._alerts = JobAlerts(self, settings, lambda _: (FaultType.UNKNOWN, 0.0))
        self._deduplication, self._straggler, self._link, self._hang = (
            AlertDeduplication(settings),
            straggler.Straggler(),
            SlowLink(),
            HangTracker(),
        )
        self._no_progress_since: float | None = None
        self._program, self._began = first.program, now
        self._stepped = self._heard = now

    def open_alerts(self) -> list[Alert]:
        return [*self._deduplication.open_alerts(), *self.own_alerts()]

    def own_alerts(self) -> list[Alert]:
        """The open alerts that no node has raised."""
        return [alert for alert in self._alerts.open_alerts() if not self._deduplication.hides(alert)]

    def as_running(self, now: float, user: str | None) -> RunningJob:
        return RunningJob(
            job_id=self.job_id, step=self.step, account=self.account, run=self.run, uid=self.uid, user=user,
            program=self._program, ranks=self.size, ranks_here=len(self.part_of), seconds=now - self._began,
            faults=self._closed_faults, lost_seconds=self._closed_seconds,
        )  # fmt: skip

    def has_had(self, summary: NodeSummary) -> bool:
        """Whether these ranks have ended here already, so that they are of the launcher's next program."""
        known = self.part_of.get(summary.ranks[0][0])
        return bool(known and known.summary.end)

    def join(self, part: NodeState) -> None:
        """After a daemon's restart, its new state replaces the one from before."""
        if (former := self.part_of.get(part.summary.ranks[0][0])) and former.host == part.host:
            self.parts.pop((former.sender, former.summary.part), None)
        self.parts[part.sender, part.summary.part] = part
        self._place(part)

    def hear(
        self,
        part: NodeState,
        summary: NodeSummary,
        at: float,
        clock_offset: float,
        skew: float,
        unix_at: float,
        late: bool,
    ) -> list[Alert]:
        """If a later summary has overtaken this one, only its alerts are used.

        A `late` summary is of a time that the judge did not see, so none of its alerts is left to the judge to find.
        """
        if fresh := part.summary is summary or (at >= part.at and not part.summary.end):
            grown, self._heard = summary.ranks != part.summary.ranks, max(self._heard, at)
            part.update(summary, at, clock_offset)
            if grown:
                self._place(part)
        if summary.end:
            self._ends[part] = without_skew(summary.end, skew)
        alerts = []
        for alert in summary.alerts:
            if late or not self._is_ours_to_find(alert):
                alerts += self._deduplication.from_node(
                    part, replace(alert, job_id=self.job_id), skew, self._open_straggler()
                )
        if fresh:
            alerts += self._deduplication.close_missing(part, summary.open_ids, unix_at)
        return self._counted(alerts)

    def judge(self, now: float, unix_offset: float, lateness: Lateness) -> list[Alert | NodeRequest]:
        seconds, self._stepped = min(now - self._stepped, _MAX_STEP_SECONDS), now
        parts = list(self.parts.values())
        if len(parts) < 2 or seconds <= 0:
            return []
        self.held_cores = sum(part.summary.held_cores * part.rank_count for part in parts) // len(self.part_of)
        # Without every node, the one that the others wait for may be among the unheard.
        whole = len(self.part_of) >= self.size and all(part.is_moving(now) for part in parts)
        moving = [part for part in parts if part.is_moving(now)]
        label = straggler.label(moving, self.size, lateness)
        step_seconds = max(part.summary.repeated_seconds for part in parts)
        if label and label.faulty and self._deduplication.add_cost(label, seconds):
            findings = self._straggler.end()
        else:
            findings = self._straggler.step(label, now, seconds, step_seconds)
        findings += self._link.step(parts if whole else [], self.part_of, now, seconds)
        findings += self._find_hang(parts, now, step_seconds)
        return [*self._advance(findings, unix_offset), *self._link.requests(parts if whole else [], now)]

    def is_over(self, now: float) -> bool:
        if now - self._heard > _GIVE_UP_SECONDS:
            return True
        if len(self._ends) == len(self.parts) and len(self.part_of) >= self.size:
            return True
        done = self._ends and all(part.summary.end or part.is_silent(now) for part in self.parts.values())
        return bool(done) and now - self._heard > _LATE_NODE_SECONDS

    def forget_alert(self, alert_id: str) -> None:
        """A node's alert, which was closed without a summary."""
        self._deduplication.forget(alert_id)

    def close_alerts(self, now: float, unix_offset: float, nodes_too: bool) -> Iterator[Alert]:
        yield from self._advance(
            [*self._straggler.end(), *self._link.end(), *self._hang.end(self._has_moved_on())], unix_offset
        )
        staying = [] if nodes_too else self._deduplication.nodes_own_ids()
        yield from self._counted(list(self._deduplication.close_missing(None, staying, now + unix_offset)))

    def finish(self, now: float, unix_offset: float) -> Iterator[Alert | JobEnd]:
        yield from self.close_alerts(now, unix_offset, nodes_too=True)
        parts = sorted(self.parts.values(), key=lambda part: part.summary.ranks)
        ends = [self._ends[part] for part in parts if part in self._ends]
        if len(parts) == len(ends) == 1 and len(self.part_of) >= self.size:
            yield ends[0]
        elif ends:
            whole = whole_end(parts, ends, self.size)
            yield replace(whole, run=self.run, faults=self._closed_faults, lost_seconds=round(self._closed_seconds, 3))

    def _place(self, part: NodeState) -> None:
        self.part_of.update(dict.fromkeys(part.ranks(), part))
        self.size = max(self.size, part.summary.size)
        if part.summary.ranks[0][0] == 0:  # without a scheduler, each node has another
            self.job_id = part.summary.job_id

    def _open_straggler(self) -> Alert | None:
        return next((one for one in self.own_alerts() if one.evidence and one.evidence.finding == Kind.STRAGGLER), None)

    def _is_ours_to_find(self, alert: Alert) -> bool:
        """A node sees only a piece of a hang, and cannot tell whether anyone waits for a rank whose work has grown."""
        finding = alert.evidence.finding if alert.evidence else None
        has_reason = alert.evidence and alert.evidence.reason not in (None, Reason.UNKNOWN)
        more_work = finding in (Kind.SLOW, Kind.OWN_WORK) and (alert.cause == Cause.OWN_JOB or not has_reason)
        whole = len(self.parts) > 1 and len(self.part_of) >= self.size
        return whole and (finding in _HANGS or more_work) and not self._deduplication.has_passed(alert)

    def _find_hang(self, parts: list[NodeState], now: float, repeated_seconds: float) -> list[Finding]:
        live = [part for part in parts if not part.summary.end and not part.is_silent(now)]
        if not live and not all(part.summary.end for part in parts):  # nothing says that it has ended, or how
            return list(map(self._located, self._hang.going_on(now)))
        moments = [part.no_progress_since for part in live if part.no_progress_since is not None]
        gone = [part.at for part in parts if part.summary.end]
        since = max(moments + gone) if live and len(moments) == len(live) else None
        ended = []
        if self._no_progress_since is not None and (since is None or since > self._no_progress_since):
            ended = self._hang.end(self._has_moved_on())
        self._no_progress_since = since if since is None else max(since, self._no_progress_since or since)
        if since is not None and all(part.positions for part in live) and len(self.part_of) >= self.size:
            positions = {position.rank: position for part in parts for position in _positions_of(part, now)}
            self._hang.examine(positions, self.size, since, min(part.at for part in live), repeated_seconds)
        return [*ended, *map(self._located, self._hang.going_on(now))]

    def _has_moved_on(self) -> bool:
        died = any(part.summary.end and not part.summary.end.finalized for part in self.parts.values())
        return not died and max(part.moved for part in self.parts.values()) > (self._no_progress_since or 0.0) + 1

    def _located(self, finding: Finding) -> Finding:
        parts = (self.part_of.get(victim.rank) for victim in finding.victims)
        self._hang.finding = dataclasses.replace(
            finding, hosts=tuple(dict.fromkeys(part.host for part in parts if part))
        )
        return self._hang.finding

    def _advance(self, findings: list[Finding], unix_offset: float) -> list[Alert]:
        if not findings and self._alerts.idle:
            return []
        return self._counted(
            [alert for alert in self._alerts.advance(findings, unix_offset) if not self._deduplication.hides(alert)]
        )

    def _counted(self, alerts: list[Alert]) -> list[Alert]:
        closed = [alert for alert in alerts if alert.state == AlertState.CLOSED]
        self._closed_faults += len(closed)
        self._closed_seconds += sum(alert.lost_seconds for alert in closed)
        return alerts


def _positions_of(part: NodeState, now: float) -> list[RankPosition]:
    if part.is_silent(now):
        return [RankPosition(rank, 0, Activity.UNHEARD) for rank in part.ranks()]
    left = Activity.FINALIZED if part.summary.end and part.summary.end.finalized else Activity.DIED
    return part.positions or [RankPosition(rank, 0, left) for rank in part.ranks()]
