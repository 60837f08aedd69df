"""Reads the shared memory in which a shim keeps where its rank is. The rank's owner can write anything there."""

import os
import re
import struct
from collections.abc import Iterable
from contextlib import suppress

import sysv_ipc

from rankwatch.records.finding import Requests
from rankwatch.records.inputs import Position, Positions
from rankwatch.records.wire import MAX_THREADS
from rankwatch.sensors import cgroups, procfs
from rankwatch.sensors.sensor import Sensor

_SLOT = struct.Struct("<Qqq40x")
_NAMES_AT, _NAME_BYTES = MAX_THREADS * _SLOT.size, 36
_MAX_BYTES = 65_536
_READ_EVERY_NS = 950_000_000
_NAME = re.compile(rb"MPI_\w{1,31}")


class Beacons(Sensor):
    def __init__(self) -> None:
        self._read_ns = 0

    def poll(self, now_ns: int, wanted: Requests) -> list[Positions]:
        if not wanted.beacons or now_ns - self._read_ns < _READ_EVERY_NS:
            return []
        self._read_ns = now_ns
        return [read_positions(wanted.beacons)]


def read_positions(beacons: Iterable[tuple[int, int]]) -> Positions:
    """`beacons` are pairs of a pid and its segment's id. A rank whose beacon cannot be read is left out."""
    positions = []
    for pid, segment in beacons:
        with suppress(OSError, ValueError, struct.error, sysv_ipc.Error):
            positions.append(_position(pid, _copy(pid, segment)))
    return Positions(positions)


def _copy(pid: int, segment: int) -> bytes:
    """Through the kernel, which gives an error where touching the memory would give a signal."""
    memory = sysv_ipc.attach(segment, None, sysv_ipc.SHM_RDONLY)
    try:
        if memory.creator_pid != pid or memory.size > _MAX_BYTES:  # in a container, the id means another segment
            raise ValueError("it is no beacon of that process")
        with os.fdopen(os.memfd_create("beacon"), "r+b", buffering=0) as copy, memoryview(memory) as view:
            return os.pread(copy.fileno(), copy.write(view), 0)
    finally:
        memory.detach()


def _position(pid: int, beacon: bytes) -> Position:
    slots = enumerate(_SLOT.iter_unpack(beacon[:_NAMES_AT]))
    thread, (position, moved_ns, polled_ns) = max(slots, key=lambda slot: (slot[1][1], slot[1][0]))
    name = _NAME.match(beacon, _NAMES_AT + _NAME_BYTES * (position >> 8 & 0xFFFF))
    if not position or not name:
        raise ValueError("it names no call")
    state = procfs.task_stat(pid, pid).state
    stopped = state in "Tt" or (state != "R" and cgroups.is_frozen(pid))
    module, offset, inside = position >> 1 & 0x7F, position >> 24, bool(position & 1)
    return Position(pid, thread, name[0].decode(), module, offset, inside, moved_ns, polled_ns, stopped)
