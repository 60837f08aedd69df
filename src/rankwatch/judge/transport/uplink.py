"""A node's connection to its judge."""

import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import zmq
from msgspec.structs import replace
from zmq.utils.monitor import parse_monitor_message

from rankwatch.judge.transport.outbox import Outbox
from rankwatch.records.alert import Alert, AlertState
from rankwatch.records.errors import RankwatchError
from rankwatch.records.heartbeat import HEARTBEAT_SECONDS
from rankwatch.records.node_summary import (
    MAX_REPORT_BYTES,
    SUMMARY_VERSION,
    NodeMessage,
    NodeRequest,
    NodeSummary,
    Receipt,
    encode_report,
)
from rankwatch.records.scheduled import ScheduledJob
from rankwatch.records.unwatched import Unwatched

REPORT, RECEIPT = b"report", b"receipt"

_QUEUED_REPORTS = 256
_BYTES_A_SECOND = 1800  # which leaves room for CURVE's and TCP's headers within 2 KiB
_SAVED_BYTES = 4096
_MAX_REQUEST_BYTES = 4096
_LINGER_MS = 500
_DEAD_LINK_MS = 30_000  # by itself, TCP would try for a quarter of an hour, and ever more rarely


@dataclass(frozen=True, slots=True)
class Keys:
    public: bytes
    secret: bytes
    judge: bytes  # its public one

    def prove_on(self, socket: "zmq.Socket[bytes]") -> None:
        socket.curve_publickey, socket.curve_secretkey, socket.curve_serverkey = self.public, self.secret, self.judge


class Uplink:
    """No method blocks.

    With an outbox, reports that have an alert or an end are kept there until the judge has stored them, and the others
    are sent only while the judge answers. Without one, all queue up to a limit, and then are dropped.
    """

    def __init__(
        self,
        endpoint: str,
        keys: Keys,
        host: str,
        handle_request: Callable[[NodeRequest], None],
        outbox: Outbox | None = None,
    ) -> None:
        self._host, self._handle_request, self._outbox = host, handle_request, outbox
        self._sender = secrets.token_hex(8)
        self._sequence = 0
        self._sent_at, self._allowance = 0.0, float(_SAVED_BYTES)
        self._severities: dict[int, dict[str, str]] = {}  # of the open alerts that have been kept, by part and id
        self._context = zmq.Context()
        self.socket = self._context.socket(zmq.DEALER)
        self.socket.routing_id = self._sender.encode()
        keys.prove_on(self.socket)
        self.socket.sndhwm, self.socket.maxmsgsize = _QUEUED_REPORTS, _MAX_REQUEST_BYTES
        self.socket.ipv6 = "[" in endpoint
        self.socket.reconnect_ivl_max = 5000
        self.socket.tcp_keepalive, self.socket.tcp_keepalive_idle = 1, 60
        if outbox is not None:
            # A new judge would take the time that a report had waited in the socket for a slow clock.
            self.socket.immediate = 1
            self.socket.tcp_maxrt = self.socket.connect_timeout = _DEAD_LINK_MS
        self._monitor = self.socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
        self.connected = self.was_connected = False
        self.answered = False  # with a receipt, on this connection
        try:
            self.socket.connect(endpoint)
        except (zmq.ZMQError, UnicodeError):
            self.close()
            raise RankwatchError(f"{endpoint!r} is not the endpoint of a judge; write it as tcp://HOST:PORT") from None

    def exchange(self, outputs: Iterable[object]) -> None:
        """Sends the summaries among them, or now and then a sign of life, and handles the judge's requests."""
        self.listen()
        self._send_kept()
        for output in outputs:
            if isinstance(output, NodeSummary):
                self._offer(output)
        if time.monotonic() - self._sent_at >= HEARTBEAT_SECONDS - 0.1 and self.connected:
            self._send(self._report(None))

    def send_left_open(self, alerts: list[Alert]) -> None:
        assert self._outbox is not None
        self._outbox.put(replace(self._report(None), left_open=alerts))

    def send_entry(self, entry: ScheduledJob | Unwatched) -> None:
        """The account of a job that still runs is not kept, since another will follow."""
        assert self._outbox is not None
        self.listen()
        report = self._report(None)
        report = replace(report, unwatched=entry) if isinstance(entry, Unwatched) else replace(report, scheduled=entry)
        if not (report.scheduled and report.scheduled.is_running):
            self._outbox.put(report)
            self._send_kept()
        elif self.answered and not self._outbox.unsent:
            self._send(report)

    def close(self) -> None:
        self.socket.disable_monitor()
        self._context.destroy(linger=_LINGER_MS)

    def listen(self) -> None:
        """Takes in what the judge has sent."""
        while self.socket.poll(0):
            *verb, payload = self.socket.recv_multipart()
            with suppress(msgspec.DecodeError):
                if not verb:
                    self._handle_request(msgspec.msgpack.decode(payload, type=NodeRequest))
                elif verb == [RECEIPT] and self._outbox is not None:
                    self._outbox.settle(msgspec.msgpack.decode(payload, type=Receipt))
                    self.answered = True
        while self._monitor.poll(0):
            self.connected = parse_monitor_message(self._monitor.recv_multipart())["event"] != zmq.EVENT_DISCONNECTED
            self.was_connected |= self.connected
            if self._outbox is not None:
                self.answered, self._sent_at = False, 0.0
                self._outbox.rewind()

    def _offer(self, summary: NodeSummary) -> None:
        if summary.positions and self._allowance < 0:  # they are offered again in a few seconds
            summary = replace(summary, positions=None)
        if summary.positions and len(encode_report(self._report(summary))) > MAX_REPORT_BYTES - 1024:
            summary = replace(summary, positions=[replace(position, traffic=None) for position in summary.positions])
        if self._outbox is None:
            self._send(self._report(summary))
        elif self._has_news(summary):
            self._outbox.put(self._report(summary))
            self._send_kept()
        elif self.answered and not self._outbox.unsent:  # or it would close an alert whose own closing is still here
            self._send(self._report(summary))

    def _has_news(self, summary: NodeSummary) -> bool:
        """Whether it has an end, or an alert that has opened, risen or closed, and is not merely repeated."""
        known = self._severities.pop(summary.part, {})
        news = any(one.state != AlertState.OPEN or known.get(one.id) != one.severity for one in summary.alerts)
        known |= {alert.id: alert.severity for alert in summary.alerts}
        if still_open := {key: known[key] for key in summary.open_ids if key in known}:
            self._severities[summary.part] = still_open
        return news or bool(summary.end)

    def _send_kept(self) -> None:
        if self._outbox is not None and self.answered:
            backlog = self._outbox.unsent
            for report in self._outbox.due(self._sender):
                backlog = max(backlog - 1, 0)
                if not self._send(report, backlog):
                    break

    def _report(self, summary: NodeSummary | None) -> NodeMessage:
        return NodeMessage(
            version=SUMMARY_VERSION, host=self._host, sender=self._sender, sequence=0, now_ns=time.monotonic_ns(),
            unix_ns=time.time_ns(), summary=summary,
        )  # fmt: skip

    def _send(self, report: NodeMessage, backlog: int | None = None) -> bool:
        """Stamps it with the time of sending. Returns whether the socket took it."""
        now = time.monotonic()
        self._allowance = min(self._allowance + _BYTES_A_SECOND * (now - self._sent_at), _SAVED_BYTES)
        self._sent_at, self._sequence = now, self._sequence + 1
        if self._outbox is not None:
            backlog = self._outbox.unsent if backlog is None else backlog
            report = replace(report, backlog=backlog, wants_receipt=not self.answered)
        stamps = {"sequence": self._sequence, "now_ns": time.monotonic_ns(), "unix_ns": time.time_ns()}
        payload = encode_report(replace(report, sender=self._sender, **stamps))
        try:
            self.socket.send_multipart([REPORT, payload], zmq.NOBLOCK)
        except zmq.Again:
            return False
        # A day's backlog, or a user who keeps asking, would keep the positions of a hung job from being sent.
        if not (backlog or report.scheduled or (report.summary and report.summary.so_far)):
            self._allowance -= len(payload)
        return True
