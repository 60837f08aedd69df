"""The ZeroMQ socket for subscribers. Every message is two frames: a topic and a msgpack map."""

import os
import secrets
import socket
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import msgspec
import zmq
from zmq.auth.thread import ThreadAuthenticator

from rankwatch.client.keys import read_key_pair, read_public_key
from rankwatch.daemon.publishing.relay import Relay
from rankwatch.daemon.publishing.relay.allowance import MAX_FRAME_BYTES, MAX_SUBSCRIPTIONS
from rankwatch.records.alert import Alert
from rankwatch.records.errors import RankwatchError
from rankwatch.records.heartbeat import Heartbeat
from rankwatch.records.profile import JobEnd

_MAX_QUEUED_MESSAGES = 1000
_MAX_LISTED_BYTES = 32 << 10
_SUBSCRIBING_SECONDS = 0.05


class Publisher:
    def __init__(self, endpoint: str, key: Path | None = None, clients: Path | None = None) -> None:
        if clients and not key:
            raise RankwatchError("`curve_clients` needs `curve_key`: without it, anyone could subscribe")
        self._start_id = secrets.token_hex(8)
        self._alerts_sent = self._job_ends_sent = self._next_listed = 0
        self._subscriptions: dict[int, tuple[int, int]] = {}  # by descriptor: its inode, and a count
        with ExitStack() as stack:
            closed_last = stack.enter_context(ExitStack())
            context = zmq.Context()
            stack.callback(context.destroy, linger=500)
            if relayed := endpoint.startswith("tcp://"):
                self._socket = context.socket(zmq.PUB)
                # libzmq aborts if a peer resets its connection with a PING behind a full queue. The relay bounds it.
                self._socket.rcvhwm = 0
            else:
                # A PUB socket would keep any number of subscriptions, and show us none.
                self._socket = context.socket(zmq.XPUB)
                self._socket.setsockopt(zmq.XPUB_VERBOSER, 1)
                # libzmq does not return while a subscription waits, so a flood must keep running dry.
                # An authenticated peer's credential takes one place in the queue for good.
                self._socket.rcvhwm = 2 if clients else 1
            self._socket.maxmsgsize = MAX_FRAME_BYTES
            self._socket.sndhwm = _MAX_QUEUED_MESSAGES
            if key:
                self._socket.curve_secretkey = read_key_pair(key)[1]
                self._socket.curve_server = True
            if clients:
                authenticator = ThreadAuthenticator(context)
                authenticator.certs["*"] = dict.fromkeys(_client_keys(clients), True)
                authenticator.start()
                stack.callback(authenticator.stop)
                # Without its authenticator, libzmq would let everyone in while we close.
                stack.callback(self._socket.close, linger=500)
            try:
                if relayed:
                    relay = closed_last.enter_context(closing(Relay(endpoint, self._socket, curve=bool(key))))
                    self.endpoint = relay.endpoint
                else:
                    self._socket.bind(endpoint)
                    self.endpoint = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
            except (zmq.ZMQError, OSError) as error:
                raise RankwatchError(
                    f"cannot publish on {endpoint}: {zmq.strerror(error.errno or 0)}; "
                    "choose another --publish, in the form tcp://127.0.0.1:PORT"
                ) from None
            self._resources = stack.pop_all()

    def alert(self, alert: Alert) -> None:
        self._alerts_sent += 1
        self._send(f"fault.{alert.type}", alert)

    def job_end(self, end: JobEnd) -> None:
        self._job_ends_sent += 1
        self._send("job.end", end)

    def heartbeat(self, host: str, jobs: int, open_alerts: list[Alert]) -> None:
        listed = self._next_few(open_alerts)
        beat = Heartbeat(
            host=host,
            time=round(time.time(), 3),
            jobs=jobs,
            open_alerts=listed,
            open_alerts_omitted=len(open_alerts) - len(listed),
            start_id=self._start_id,
            alerts_sent=self._alerts_sent,
            job_ends_sent=self._job_ends_sent,
        )
        self._send("heartbeat", beat)

    def close(self) -> None:
        self._resources.close()

    def _next_few(self, alerts: list[Alert]) -> list[Alert]:
        """A subscriber that never reads makes us keep a whole queue of heartbeats, so each must be small."""
        listed, size = [], 0
        for alert in alerts[self._next_listed :] + alerts[: self._next_listed]:
            if size >= _MAX_LISTED_BYTES:
                break
            listed.append(alert)
            size += len(msgspec.msgpack.encode(alert))
        self._next_listed = (self._next_listed + len(listed)) % len(alerts) if len(listed) < len(alerts) else 0
        return listed

    def _send(self, topic: str, message: msgspec.Struct) -> None:
        self._take_subscriptions()  # a PUB socket shows none, but asking makes libzmq apply those that wait
        self._socket.send_multipart([topic.encode(), msgspec.msgpack.encode(message)])

    def _take_subscriptions(self) -> None:
        deadline = time.monotonic() + _SUBSCRIBING_SECONDS
        wait_ms = 0
        while self._socket.poll(wait_ms):
            # There is no descriptor if the subscriber has left.
            with suppress(zmq.ZMQError, OSError):
                self._count_subscription(int(self._socket.recv(copy=False).get(zmq.SRCFD)))
            # They come one at a time, and a newcomer's next one should not have to wait for the next heartbeat.
            wait_ms = 5 if time.monotonic() < deadline else 0

    def _count_subscription(self, descriptor: int) -> None:
        inode = os.fstat(descriptor).st_ino
        known_inode, count = self._subscriptions.get(descriptor, (inode, 0))
        count = count + 1 if inode == known_inode else 1
        self._subscriptions[descriptor] = inode, count
        if count > MAX_SUBSCRIPTIONS:
            # libzmq has no call that drops one peer. It frees the subscriptions when it sees the connection end.
            with socket.socket(fileno=os.dup(descriptor)) as connection:
                connection.shutdown(socket.SHUT_RDWR)


def _client_keys(folder: Path) -> list[bytes]:
    if keys := [read_public_key(path) for path in sorted(folder.glob("*.key"))]:
        return keys
    raise RankwatchError(f"cannot find a NAME.key file in {folder}; put each subscriber's public key there")
