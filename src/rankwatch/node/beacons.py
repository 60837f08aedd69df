"""Reads the shared memory in which a shim keeps where its rank is. The rank's owner can write anything there."""

import os
import re
import struct
from collections.abc import Iterable
from contextlib import suppress

import sysv_ipc

from rankwatch.node import cgroups, procfs
from rankwatch.records.inputs import Position, Positions
from rankwatch.records.wire import MAX_THREADS

_SLOT = struct.Struct("<Qqq40x")
_NAMES_AT, _NAME_BYTES = MAX_THREADS * _SLOT.size, 36
_MAX_BYTES = 65_536
_NAME = re.compile(rb"MPI_\w{1,31}")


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
    thread, (place, moved_ns, polled_ns) = max(slots, key=lambda slot: (slot[1][1], slot[1][0]))
    name = _NAME.match(beacon, _NAMES_AT + _NAME_BYTES * (place >> 8 & 0xFFFF))
    if not place or not name:
        raise ValueError("it names no call")
    state = procfs.task_stat(pid, pid).state
    stopped = state in "Tt" or (state != "R" and cgroups.is_frozen(pid))
    return Position(
        pid, thread, name[0].decode(), place >> 1 & 0x7F, place >> 24, bool(place & 1), moved_ns, polled_ns, stopped
    )
