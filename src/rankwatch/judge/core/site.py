"""A site's judge, which unlike that of one `run` must outlast outages: its own, a node's and the network's."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from rankwatch.boundary import Boundary, Component
from rankwatch.judge.core.checkpoint import Checkpoint
from rankwatch.judge.core.deliveries import Deliveries
from rankwatch.judge.core.job import WholeJob
from rankwatch.judge.core.judge import Judge, JudgeOutput
from rankwatch.judge.core.node_alerts import UNLISTED_SECONDS, NodeAlerts, closed_when_last_listed
from rankwatch.judge.core.node_ends import CATCH_UP_SECONDS, PROMPT_SECONDS, Launch, NodeEnds
from rankwatch.judge.core.node_state import NodeState
from rankwatch.judge.core.senders import SILENT_NODE_SECONDS, Sender, without_skew
from rankwatch.records.alert import Alert, AlertState
from rankwatch.records.model import Model
from rankwatch.records.node_summary import NodeMessage, NodeSummary
from rankwatch.records.settings import DetectionSettings

_RECONNECT_SECONDS = 30.0  # within which every node that is up has found a judge that has just started
_REVIEW_SECONDS = 1.0


class SiteJudge(Judge):
    def __init__(
        self,
        settings: DetectionSettings,
        model: Model,
        checkpoint: Checkpoint,
        now: float,
        unix_offset: float,
        boundary: Boundary,
    ) -> None:
        super().__init__(settings, model, boundary)
        self.deliveries = Deliveries(checkpoint)
        self.node_alerts = NodeAlerts(checkpoint)
        self.node_ends = NodeEnds(checkpoint, now + unix_offset)
        self.lost: Counter[str] = Counter()  # kept reports that their nodes had to drop, by host
        self._began = self._reviewed = now

    def step(self, now: float, unix_offset: float) -> list[JudgeOutput]:
        outputs = super().step(now, unix_offset)
        if now - self._reviewed >= _REVIEW_SECONDS:
            self._reviewed = now
            with self._boundary.around(Component.JOB, "review"):
                caught_up = {
                    sender.host
                    for sender in self.senders.values()
                    if now - sender.heard < SILENT_NODE_SECONDS and now - sender.caught_up > UNLISTED_SECONDS
                }
                outputs.extend(map(self._closed, self.node_alerts.abandoned(now + unix_offset, caught_up.__contains__)))
                outputs.extend(self.node_ends.overdue(now + unix_offset))
        return outputs

    def give_up(self) -> list[JudgeOutput]:
        """After `stop`, for a judge that cannot leave a checkpoint to the next."""
        alerts = [self._closed(closed_when_last_listed(known)) for known in list(self.node_alerts.open.values())]
        return [*alerts, *self.node_ends.unsent()]

    def open_alerts(self) -> list[Alert]:
        alerts = {key: known.alert for key, known in self.node_alerts.open.items()}
        return list((alerts | {alert.id: alert for alert in super().open_alerts()}).values())

    def _take(self, sender: Sender, report: NodeMessage, now: float, unix_offset: float) -> Iterator[JudgeOutput]:
        if delivery := report.delivery:
            if not self.deliveries.is_next(delivery):
                self.dropped["double" if delivery.number <= self.deliveries.taken(delivery.origin) else "early"] += 1
                return
            if lost := self.deliveries.take(delivery, now + unix_offset):
                self.lost[report.host] += lost
        for alert in report.left_open:
            if known := self.node_alerts.open.get(alert.id):
                # The node's clock gives its length, and the known start is already in the judge's time.
                start, seconds = known.alert.start, (alert.end or alert.start) - alert.start
                yield self._closed(
                    replace(alert, job_id=known.alert.job_id, start=start, end=round(start + seconds, 3))
                )
        if summary := report.summary:
            yield from self._hear(sender, report, summary, now, unix_offset)
            self.node_alerts.note_listed(summary.open_ids, sender.made_at(report) + unix_offset)
            yield from self._take_end(sender, report, summary, now, unix_offset)

    def _take_end(
        self, sender: Sender, report: NodeMessage, summary: NodeSummary, now: float, unix_offset: float
    ) -> Iterator[JudgeOutput]:
        if not summary.end:
            return
        launch, late = (summary.uid, summary.launch), sender.is_late(report, now)
        patience = CATCH_UP_SECONDS if late or now - self._began < _RECONNECT_SECONDS else PROMPT_SECONDS
        end = without_skew(summary.end, sender.skew(report, unix_offset))
        part = NodeState(report.host, report.sender, replace(summary, end=end))
        whole = self.node_ends.add(part, now + unix_offset, patience, running=launch in self.jobs)
        job = self.jobs.get(launch)
        # A backlog of jobs that waited for their other nodes here would use up the sender's quota.
        if job and (whole or late) and all(one.summary.end for one in job.parts.values()):
            yield from self._finish(launch, now, unix_offset)
        if whole:
            yield from self.node_ends.collect(launch)

    def _closing(self, job: WholeJob, now: float, unix_offset: float) -> Iterator[JudgeOutput]:
        """A node that has gone silent may only be cut off, so its alerts stay open and its end is still awaited."""
        yield from job.close_alerts(now, unix_offset, nodes_too=False)
        self.node_alerts.save(job.open_alerts())
        self.node_ends.note_over((job.uid, job.run), {part.host for part in job.parts.values()})

    def _passed_on(
        self, job: WholeJob, outputs: Iterable[JudgeOutput], from_node: bool = False
    ) -> Iterator[JudgeOutput]:
        spans_nodes = len(job.parts) > 1 or len(job.part_of) < job.size
        launch: Launch | None = (job.uid, job.run) if spans_nodes else None
        for output in outputs:
            if isinstance(output, Alert) and output.state == AlertState.CLOSED:
                self.node_alerts.remove(output.id)
                if launch:
                    self.node_ends.count_fault(launch, output)
            elif isinstance(output, Alert) and from_node and not self.node_alerts.is_news(output, launch):
                continue
            yield output

    def _closed(self, alert: Alert) -> Alert:
        """Counts and forgets a node's alert that is closed without a summary from that node."""
        if launch := self.node_alerts.open[alert.id].launch:
            self.node_ends.count_fault(launch, alert)
        self.node_alerts.remove(alert.id)
        for job in self.jobs.values():
            if job.uid == alert.uid:
                job.forget_alert(alert.id)
        return alert
