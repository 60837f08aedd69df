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

from rankwatch.records.errors import RankwatchError
from rankwatch.records.heartbeat import HEARTBEAT_SECONDS
from rankwatch.records.summary import MAX_REPORT_BYTES, SUMMARY_VERSION, NodeSummary, Order, Report, encode_report

REPORT = b"report"

_QUEUED_REPORTS = 256
_BYTES_A_SECOND = 1800  # which leaves room for CURVE's and TCP's headers within 2 KiB
_SAVED_BYTES = 4096
_MAX_ORDER_BYTES = 4096
_LINGER_MS = 500


@dataclass(frozen=True, slots=True)
class Keys:
    public: bytes
    secret: bytes
    judge: bytes  # its public one

    def prove_on(self, socket: "zmq.Socket[bytes]") -> None:
        socket.curve_publickey, socket.curve_secretkey, socket.curve_serverkey = self.public, self.secret, self.judge


class Uplink:
    """It never waits. While the judge is away, reports queue up to a limit, and then are dropped."""

    def __init__(self, endpoint: str, keys: Keys, host: str, obey: Callable[[Order], None]) -> None:
        self._host, self._obey, self._sender = host, obey, secrets.token_hex(8)
        self._sequence = 0
        self._sent_at, self._allowance = 0.0, float(_SAVED_BYTES)
        self._context = zmq.Context()
        self.socket = self._context.socket(zmq.DEALER)
        self.socket.routing_id = self._sender.encode()
        keys.prove_on(self.socket)
        self.socket.sndhwm, self.socket.maxmsgsize, self.socket.ipv6 = (
            _QUEUED_REPORTS,
            _MAX_ORDER_BYTES,
            "[" in endpoint,
        )
        self.socket.reconnect_ivl_max = 5000
        self.socket.tcp_keepalive, self.socket.tcp_keepalive_idle = 1, 60
        self._monitor = self.socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
        self.connected = self.was_connected = False
        try:
            self.socket.connect(endpoint)
        except (zmq.ZMQError, UnicodeError):
            self.close()
            raise RankwatchError(f"{endpoint!r} is not the endpoint of a judge; write it as tcp://HOST:PORT") from None

    def exchange(self, outputs: Iterable[object]) -> None:
        """Sends the summaries among them, or now and then a sign of life, and obeys the judge's orders."""
        for output in outputs:
            if isinstance(output, NodeSummary):
                self._send(output)
        if time.monotonic() - self._sent_at >= HEARTBEAT_SECONDS - 0.1 and self.connected:
            self._send(None)
        while self._monitor.poll(0):
            self.connected = parse_monitor_message(self._monitor.recv_multipart())["event"] != zmq.EVENT_DISCONNECTED
            self.was_connected |= self.connected
        while self.socket.poll(0):
            with suppress(msgspec.DecodeError):
                self._obey(msgspec.msgpack.decode(self.socket.recv(), type=Order))

    def close(self) -> None:
        self.socket.disable_monitor()
        self._context.destroy(linger=_LINGER_MS)

    def _send(self, summary: NodeSummary | None) -> None:
        now = time.monotonic()
        self._allowance = min(self._allowance + _BYTES_A_SECOND * (now - self._sent_at), _SAVED_BYTES)
        self._sent_at, self._sequence = now, self._sequence + 1
        if summary and summary.stands and self._allowance < 0:  # they are offered again in a few seconds
            summary = replace(summary, stands=None)
        payload = self._encode(summary)
        if summary and summary.stands and len(payload) > MAX_REPORT_BYTES:
            payload = self._encode(replace(summary, stands=[replace(stand, traffic=None) for stand in summary.stands]))
        with suppress(zmq.Again):
            self.socket.send_multipart([REPORT, payload], zmq.NOBLOCK)
            self._allowance -= len(payload)

    def _encode(self, summary: NodeSummary | None) -> bytes:
        report = Report(
            version=SUMMARY_VERSION, host=self._host, sender=self._sender, sequence=self._sequence,
            now_ns=time.monotonic_ns(), unix_ns=time.time_ns(), summary=summary,
        )  # fmt: skip
        return encode_report(report)
