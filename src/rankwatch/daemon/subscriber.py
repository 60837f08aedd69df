"""Follows the alerts of one or more daemons."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import zmq

from rankwatch.records.alert import Alert
from rankwatch.records.errors import UsageError
from rankwatch.records.heartbeat import HEARTBEAT_SECONDS, Heartbeat

_SILENT_SECONDS = 3 * HEARTBEAT_SECONDS
_MAX_MESSAGE_BYTES = 4 << 20


def follow(endpoints: Sequence[str], warn: Callable[[str], None]) -> Iterator[tuple[Alert, dict[str, Any]]]:
    """Each alert message once, those already open too, with its whole map, which may have keys that we do not know."""
    with zmq.Context() as context:
        context.linger = 0
        nodes = {_connect(context, endpoint): _Node(endpoint, warn) for endpoint in endpoints}
        poller = zmq.Poller()
        for socket in nodes:
            poller.register(socket, zmq.POLLIN)
        while True:
            for socket, _ in poller.poll(1000):
                yield from nodes[socket].read(socket.recv_multipart())
            for node in nodes.values():
                node.check_silence()


def _connect(context: "zmq.Context[zmq.Socket[bytes]]", endpoint: str) -> "zmq.Socket[bytes]":
    socket = context.socket(zmq.SUB)
    socket.maxmsgsize = _MAX_MESSAGE_BYTES
    socket.ipv6 = "[" in endpoint
    socket.subscribe("fault.")
    socket.subscribe("heartbeat")
    try:
        socket.connect(endpoint)
    except zmq.ZMQError:
        raise UsageError(f"{endpoint!r} is not an endpoint; write it as tcp://HOST:PORT") from None
    return socket


class _Node:
    def __init__(self, endpoint: str, warn: Callable[[str], None]) -> None:
        self._endpoint = endpoint
        self._warn = warn
        self._heard: float | None = time.monotonic()  # None once its silence has been reported
        self._open: set[str] = set()

    def read(self, frames: list[bytes]) -> list[tuple[Alert, dict[str, Any]]]:
        if self._heard is None:
            self._warn(f"{self._endpoint} answers now")
        self._heard = time.monotonic()
        try:
            topic, body = frames
            fields = msgspec.msgpack.decode(body)
            if topic != b"heartbeat":
                alert = msgspec.convert(fields, Alert)
                (self._open.add if alert.state == "open" else self._open.discard)(alert.id)
                return [(alert, fields)]
            listed = list(zip(msgspec.convert(fields, Heartbeat).open_alerts, fields["open_alerts"], strict=True))
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            self._warn(f"{self._endpoint} sent something that is not an alert: {error}")
            return []
        known, self._open = self._open, {alert.id for alert, _ in listed}
        if lost := known - self._open:
            self._warn(f"{len(lost)} alerts of {self._endpoint} ended unseen; its daemon or the connection restarted")
        return [(alert, fields) for alert, fields in listed if alert.id not in known]

    def check_silence(self) -> None:
        if self._heard is not None and time.monotonic() - self._heard > _SILENT_SECONDS:
            self._heard = None
            self._warn(f"nothing from {self._endpoint} for {_SILENT_SECONDS:g} s; is its daemon running?")
