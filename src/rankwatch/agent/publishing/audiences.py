"""A ZeroMQ socket for each user who subscribes, since all subscribers of one socket get the same messages."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec
import zmq

from rankwatch.agent.access import Access
from rankwatch.agent.publishing.allowance import MAX_FRAME_BYTES
from rankwatch.policy.privacy import ADMINISTRATOR, Viewer

_MAX_QUEUED_MESSAGES = 1000
_LOOKUP_SECONDS = 0.05
_LINGER_MS = 500


@dataclass(slots=True)
class _Audience:
    socket: "zmq.Socket[bytes]"
    descriptor: int  # of the socket file, which is unlinked so that no one else can use or delete it
    subscribers: int = 0


class Audiences:
    """The relay's thread lets subscribers join and leave, and the main loop sends."""

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", secret: bytes | None, access: Access | None) -> None:
        """Without `access`, only listed keys get in, and they see all."""
        self._context, self._secret, self._access = context, secret, access
        self._by_uid: dict[int | None, _Audience] = {}
        self._closed = False
        self._lock = threading.Lock()

    @contextmanager
    def joined(self, uid: int | None) -> Iterator[str]:
        """Gives the address to which this subscriber's bytes go. The uid of one on another host is None."""
        self._viewer(uid, _LOOKUP_SECONDS)
        with self._lock:
            if self._closed:
                raise ConnectionRefusedError
            key = uid if self._access else None
            audience = self._by_uid[key] = self._by_uid.get(key) or self._open()
            audience.subscribers += 1
        try:
            yield f"/proc/self/fd/{audience.descriptor}"
        finally:
            with self._lock:
                audience.subscribers -= 1
                if not (audience.subscribers or self._closed):
                    _close(self._by_uid.pop(key), 0)

    def send(self, topic: str, shown_to: Callable[[Viewer], msgspec.Struct | None]) -> None:
        with self._lock:
            for uid, audience in self._by_uid.items():
                audience.socket.poll(0)  # makes libzmq apply the subscriptions that wait
                if (message := shown_to(self._viewer(uid))) is not None:
                    audience.socket.send_multipart([topic.encode(), msgspec.msgpack.encode(message)])

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._by_uid:
                _close(self._by_uid.popitem()[1], _LINGER_MS)

    def _viewer(self, uid: int | None, patience_seconds: float = 0.0) -> Viewer:
        return self._access.viewer(uid, patience_seconds) if self._access else ADMINISTRATOR

    def _open(self) -> _Audience:
        socket = self._context.socket(zmq.PUB)
        try:
            # libzmq aborts if a peer resets its connection with a PING behind a full queue. The relay bounds it.
            socket.rcvhwm = 0
            socket.maxmsgsize, socket.sndhwm = MAX_FRAME_BYTES, _MAX_QUEUED_MESSAGES
            if self._secret:
                socket.curve_secretkey, socket.curve_server = self._secret, True
            with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:  # a full disk must not shut subscribers out
                socket.bind(f"ipc://{folder}/publisher")
                return _Audience(socket, os.open(f"{folder}/publisher", os.O_PATH))
        except BaseException:
            socket.close(0)
            raise


def _close(audience: _Audience, linger_ms: int) -> None:
    audience.socket.close(linger_ms)
    os.close(audience.descriptor)
