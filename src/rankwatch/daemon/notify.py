"""Tells systemd how the service is doing, as sd_notify(3) does."""

import os
import socket
from contextlib import suppress


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
            systemd.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
