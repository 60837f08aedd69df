"""Gives the job's snapshots to `rankwatch top`, for the user who started `run` and no one else."""

import math
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from rankwatch.records.snapshot import SOCKET_NAME, Snapshot
from rankwatch.sources.users import peer_uid

_WATCHED_SECONDS = 3.0  # after a question, snapshots are taken for this long
_FIRST_SECONDS = 2.0
_STALL_SECONDS = 2.0
_LINGER_SECONDS = 1.5
_PAUSE_SECONDS = 0.05


class TopServer:
    """Whoever connects is sent the latest snapshot, as MessagePack. Nothing is read from them."""

    def __init__(self, folder: Path) -> None:
        self._latest: Snapshot | None = None
        self._asked = -math.inf
        self._renewed, self._has_last = threading.Event(), threading.Event()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(folder / SOCKET_NAME))
        self._listener.listen()
        self._closed = False
        threading.Thread(target=self._serve, name="top", daemon=True).start()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._asked < _WATCHED_SECONDS

    def update(self, snapshot: Snapshot) -> None:
        self._latest = snapshot
        self._renewed.set()

    def close(self) -> None:
        """If a `top` is attached, it gets a moment to fetch the job's last snapshot."""
        if self.is_due and self._latest and self._latest.command[0].exit:
            self._has_last.wait(_LINGER_SECONDS)
        self._closed = True
        self._listener.shutdown(socket.SHUT_RDWR)  # which wakes its thread

    def _serve(self) -> None:
        with self._listener:
            while not self._closed:
                with suppress(OSError), self._listener.accept()[0] as connection:
                    if peer_uid(connection) == os.geteuid():
                        self._answer(connection)
                time.sleep(_PAUSE_SECONDS)

    def _answer(self, connection: socket.socket) -> None:
        if not self.is_due:
            self._renewed.clear()
        self._asked = time.monotonic()
        self._renewed.wait(_FIRST_SECONDS)
        if snapshot := self._latest:
            connection.settimeout(_STALL_SECONDS)
            connection.sendall(msgspec.msgpack.encode(snapshot), socket.MSG_NOSIGNAL)
            if snapshot.command[0].exit:
                self._has_last.set()
