"""Decodes a copy of a beacon, as docs/formats.md describes it. The rank's owner can write anything there."""

import re
import struct
from collections.abc import Iterator

import numpy as np

from rankwatch.records.inputs import Position
from rankwatch.records.traffic import (
    RECENT_COLLECTIVES,
    Action,
    Channel,
    Collective,
    Communicator,
    Operation,
    Traffic,
)
from rankwatch.records.wire import MAX_THREADS

_SLOT = np.dtype({"names": ["position", "moved_ns", "polled_ns"], "formats": ["<u8", "<i8", "<i8"], "itemsize": 64})
_NAMES_AT, _NAME_BYTES = MAX_THREADS * _SLOT.itemsize, 36
_NAME = re.compile(rb"MPI_\w{1,31}")

_TRAFFIC_AT, _TRAFFIC_VERSION = 28_672, 1
_MAX_AWAITED = 64
_UNCOUNTED, _THREADED, _AWAITS_ANY = 1, 2, 2
_OPERATION = np.dtype("<i4, <i4, <i4, <u4")
_CHANNEL = np.dtype(
    [(name, "<u4") for name in ("peer_plus_1", "sent", "received", "any_tags")]
    + [(name, "<u8") for name in ("sent_sum", "received_sum", "last_sent", "waited_ns")]
)
_COMMUNICATOR = struct.Struct(f"<8xIII4x{RECENT_COLLECTIVES}I")
_TRAFFIC = np.dtype(
    [
        ("header", "<u4", 6),
        ("blocking", _OPERATION, 2),
        ("awaited", "<u8", _MAX_AWAITED),
        ("requests", [("handle", "<u8"), ("operation", _OPERATION)], 512),
        ("communicators", f"V{64 * _COMMUNICATOR.size}"),
        ("channels", _CHANNEL, 256),
    ]
)
CHANNELS = slice(_TRAFFIC_AT + _TRAFFIC.itemsize - _TRAFFIC["channels"].itemsize, _TRAFFIC_AT + _TRAFFIC.itemsize)


def position_in(beacon: bytes, pid: int, threads: int) -> Position:
    """Raises ValueError if it is no beacon. `threads` is how many the process has."""
    slots = np.frombuffer(beacon, _SLOT, MAX_THREADS)
    thread = int(np.lexsort((slots["position"], slots["moved_ns"]))[-1])
    position, moved_ns, polled_ns = slots[thread].item()
    if not position:
        raise ValueError("it names no call")
    call, module, offset = _name(beacon, position >> 8 & 0xFFFF), position >> 1 & 0x7F, position >> 24
    traffic = _traffic(beacon, threads, thread == 0)
    return Position(pid, thread, call, module, offset, bool(position & 1), moved_ns, polled_ns, False, traffic=traffic)


def waits_in(channels: bytes) -> dict[int, int]:
    """Nanoseconds by peer."""
    rows = np.frombuffer(channels, _CHANNEL)
    rows = rows[rows["peer_plus_1"] > 0]
    return dict(zip((rows["peer_plus_1"] - 1).tolist(), (rows["waited_ns"] % 2**63).tolist(), strict=True))


def _name(beacon: bytes, number: int) -> str:
    if not (name := _NAME.match(beacon, _NAMES_AT + _NAME_BYTES * number)):
        raise ValueError("it names no call")
    return name[0].decode()


def _traffic(beacon: bytes, threads: int, own_call: bool) -> Traffic | None:
    """`own_call` says whether the latest call was made by the thread that keeps it."""
    if len(beacon) < CHANNELS.stop:
        return None
    table = np.frombuffer(beacon, _TRAFFIC, 1, _TRAFFIC_AT)[0]
    version, flags, safe_threads, from_anyone, awaits, request_count = table["header"].tolist()
    if version != _TRAFFIC_VERSION:
        return None
    rows = table["blocking"].tolist()
    if request_count:
        requests = dict(table["requests"].tolist())
        rows += [requests.get(one, (Action.UNKNOWN,)) for one in table["awaited"][:request_count].tolist() if one]
    rows += [(Action.UNKNOWN,)] * (request_count > _MAX_AWAITED)
    channels = table["channels"][table["channels"]["peer_plus_1"] > 0].tolist()
    return Traffic(
        counted=not flags & (_UNCOUNTED | _THREADED),
        alone=threads <= safe_threads,
        awaits_any=awaits == _AWAITS_ANY,
        operations=tuple(Operation(Action(row[0]), *row[1:]) for row in rows if row[0] and own_call),
        received_from_anyone=from_anyone,
        channels={row[0] - 1: Channel(row[1], row[2], bool(row[3]), *row[4:7]) for row in channels},
        communicators=dict(_communicators(beacon, table["communicators"].tobytes())),
    )


def _communicators(beacon: bytes, rows: bytes) -> Iterator[tuple[int, Communicator]]:
    for identity, size, count, *recent in _COMMUNICATOR.iter_unpack(rows):
        if identity:
            numbers = range(max(count - RECENT_COLLECTIVES, 0) + 1, count + 1)
            codes = (recent[number % RECENT_COLLECTIVES] for number in numbers)
            calls = (
                Collective(_name(beacon, code & 0x3FF), (code >> 10) - 1 if code >> 10 else None) for code in codes
            )
            yield identity, Communicator(size, count, tuple(calls))
