"""Asks the daemon for what only it may read. The kernel tells it who asks.

A query is one line of JSON. The answer is lines of JSON, of which the last says that it is whole, or what went wrong.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec

from rankwatch.records.entries import KINDS, RUNNING_KINDS, Accounted
from rankwatch.records.errors import RankwatchError
from rankwatch.records.job_list import Grouping, JobFilter, JobRow, JobTotal
from rankwatch.records.status import Status

QUERY_VERSION = 1
MAX_QUERY_BYTES = 4096

_PATIENCE_SECONDS = {"status": 10.0, "running": 10.0, "history": 60.0, "jobs": 60.0}
_KINDS: dict[str, type] = {**KINDS, **RUNNING_KINDS, "status": Status, "job": JobRow, "total": JobTotal}


class Query(msgspec.Struct, frozen=True, kw_only=True):
    version: int = QUERY_VERSION
    about: Literal["status", "running", "history", "jobs"]
    job_id: str | None = None  # narrows the running launches, and with the next the history
    alerts_since: float | None = None
    wanted: JobFilter = JobFilter()  # these two are for `jobs`
    by: Grouping | None = None


class Line(msgspec.Struct, frozen=True):
    topic: str  # one of `_KINDS`, or `error` or `end`
    message: msgspec.Raw = msgspec.Raw(b"null")

    @classmethod
    def of(cls, topic: str, message: object) -> "Line":
        return cls(topic, msgspec.Raw(msgspec.json.encode(message)))


def query_path(events_socket: str) -> Path:
    return Path(f"{events_socket}.query")


@contextmanager
def short_address(path: Path) -> Iterator[str]:
    """The shims' socket may already have the longest path that an address can hold."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def ask_so_far(events_socket: str, job_id: str | None = None) -> list[Accounted]:
    """The accounts so far of the node's running jobs that the caller may see."""
    return ask(events_socket, Query(about="running", job_id=job_id))


def ask(events_socket: str, query: Query, patience_seconds: float | None = None) -> list[Any]:
    path, messages = query_path(events_socket), list[Any]()
    try:
        with socket.socket(socket.AF_UNIX) as connection, short_address(path) as address:
            connection.settimeout(patience_seconds or _PATIENCE_SECONDS[query.about])
            connection.connect(address)
            connection.sendall(msgspec.json.encode(query) + b"\n", socket.MSG_NOSIGNAL)
            with connection.makefile("rb") as answer:
                for line in map(msgspec.json.Decoder(Line).decode, answer):
                    if line.topic == "end":
                        return messages
                    if line.topic == "error":
                        raise RankwatchError(msgspec.json.decode(line.message, type=str))
                    if kind := _KINDS.get(line.topic):
                        messages.append(msgspec.json.decode(line.message, type=kind))
        reason = "it hung up; try again"
    except (OSError, msgspec.DecodeError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    raise RankwatchError(f"the daemon does not answer at {path}: {reason}")
