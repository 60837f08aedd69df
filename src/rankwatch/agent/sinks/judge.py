"""Sends the node's summaries to the site's judge."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rankwatch.agent.settings.config import Config
from rankwatch.agent.sinks.dispatch import Message
from rankwatch.agent.upkeep.folders import StateFolder
from rankwatch.boundary import Boundary
from rankwatch.client.keys import read_key_pair, read_public_key
from rankwatch.judge.transport.outbox import Outbox
from rankwatch.judge.transport.uplink import Keys, Uplink
from rankwatch.records.alert import Alert
from rankwatch.records.entries import identity
from rankwatch.records.heartbeat import Beat
from rankwatch.records.node_summary import NodeRequest, NodeSummary
from rankwatch.records.profile import JobEnd
from rankwatch.records.scheduled import ScheduledJob
from rankwatch.records.unwatched import Unwatched
from rankwatch.store.outbox import OutboxFile, ReportKey
from rankwatch.store.write_behind import WriteBehind
from rankwatch.wording.text import counted


def node_keys(config: Config) -> Keys:
    return Keys(*read_key_pair(Path(str(config.node_key))), read_public_key(Path(str(config.judge_key))))


class JudgeSink:
    """Without a state folder, the reports that wait for the judge are only in memory."""

    def __init__(
        self,
        config: Config,
        handle_request: Callable[[NodeRequest], None],
        state: StateFolder | None,
        boundary: Boundary,
    ) -> None:
        self._endpoint, self._state = str(config.judge), state
        self._file = OutboxFile(state.path, partial(state.repairs.note, "outbox")) if state else None
        self.store, stored = WriteBehind[ReportKey]("outbox", self._write, boundary), []
        if state and self._file:
            with self.store.attempt():
                state.keep()
                stored = self._file.load()
        self._outbox = Outbox(self.store if state else None, stored)
        self._uplink = Uplink(self._endpoint, node_keys(config), config.host, handle_request, self._outbox)
        self._latest_end: JobEnd | None = None
        self._beats = 0

    @property
    def problem(self) -> str | None:
        problems = [f"{counted(self._outbox.lost, 'report')} could not be kept"] if self._outbox.lost else []
        if not self._uplink.answered and self._beats >= 3:
            waiting = f"; {counted(len(self._outbox), 'report')} kept for it" if len(self._outbox) else ""
            cause = "does not answer, does not know this node's key, or is of an older release"
            problems.insert(0, f"the judge at {self._endpoint} {cause}{waiting}")
        return "; ".join(problems) or None

    def close_left_open(self, alerts: list[Alert]) -> None:
        """Call this before `emit`, so that the alerts reach the judge before the end of their job."""
        if alerts:
            self._uplink.send_left_open(alerts)

    def emit(self, message: Message) -> None:
        match message:
            case JobEnd():
                self._latest_end = message
            case NodeSummary():
                self._uplink.exchange([self._with_earlier_faults(message)])
            case ScheduledJob() | Unwatched():
                self._uplink.send_entry(message)
            case Beat():
                self._beats += 1
                self._uplink.exchange([])
                self.store.change({})  # tries again what could not be written
        self.store.dropped = self._outbox.lost

    def note_so_far(self, job: ScheduledJob) -> None:
        self._uplink.send_entry(job)

    def listen(self) -> None:
        self._uplink.listen()

    def close(self) -> None:
        self._uplink.close()
        self.store.close()

    def _with_earlier_faults(self, summary: NodeSummary) -> NodeSummary:
        """The engine's end lacks the faults that earlier daemons found. The completed one has come just before."""
        end, completed = summary.end, self._latest_end
        if not (end and completed and identity(end) == identity(completed)):
            return summary
        return replace(summary, end=replace(end, faults=completed.faults, lost_seconds=completed.lost_seconds))

    def _write(self, changes: dict[ReportKey, bytes | None]) -> None:
        if self._state and self._file:
            self._state.keep()
            self._file.change(changes)
