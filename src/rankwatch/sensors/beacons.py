"""Reads the shared memory in which a shim keeps where its rank is."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import sysv_ipc
from msgspec.structs import replace

from rankwatch.records.finding import Requests
from rankwatch.records.inputs import PeerWaits, Position, Positions
from rankwatch.sensors import cgroups, procfs
from rankwatch.sensors.beacon_layout import CHANNELS, position_in, waits_in
from rankwatch.sensors.helper import PrivateReader
from rankwatch.sensors.python_stacks import PythonStacks
from rankwatch.sensors.sensor import Sensor

_MAX_BYTES = 65_536
_IN_A_FILE = 2**31 - 1  # in place of a segment's id
_READ_EVERY_NS = 950_000_000
_UNREADABLE = (OSError, ValueError, sysv_ipc.Error)


class _Beacon(ABC):
    """While it is held, it outlives its rank."""

    pid: int

    @abstractmethod
    def copy(self, part: slice = slice(None)) -> bytes:
        """Through the kernel, which gives an error where touching the memory would give a signal."""

    @abstractmethod
    def close(self) -> None: ...

    def position(self) -> Position:
        task = procfs.task_stat(self.pid, self.pid)
        at = position_in(self.copy(), self.pid, task.threads)
        asleep = task.state in "SD" and at.thread == 0
        return replace(
            at,
            stopped=task.state in "Tt" or (task.state != "R" and cgroups.is_frozen(self.pid)),
            kernel_state=task.state if asleep else None,
            kernel_function=procfs.kernel_function(self.pid) if asleep else None,
        )


class _Segment(_Beacon):
    def __init__(self, pid: int, segment: int) -> None:
        self.pid = pid
        self._memory = sysv_ipc.attach(segment, None, sysv_ipc.SHM_RDONLY)
        # In a container, the id means another segment.
        if self._memory.creator_pid != pid or self._memory.size > _MAX_BYTES:
            self.close()
            raise ValueError("it is no beacon of that process")

    def copy(self, part: slice = slice(None)) -> bytes:
        with os.fdopen(os.memfd_create("beacon"), "r+b", buffering=0) as copy, memoryview(self._memory) as view:
            return os.pread(copy.fileno(), copy.write(view[part]), 0)

    def close(self) -> None:
        self._memory.detach()


class _File(_Beacon):
    def __init__(self, pid: int, private: PrivateReader) -> None:
        self.pid, self._descriptor = pid, private.open_beacon(pid)

    def copy(self, part: slice = slice(None)) -> bytes:
        return os.pread(self._descriptor, _MAX_BYTES, 0)[part]

    def close(self) -> None:
        os.close(self._descriptor)


class Beacons(Sensor):
    def __init__(self, stacks: PythonStacks | None = None, helper: Path | None = None) -> None:
        self._stacks = stacks
        self._private = PrivateReader(helper)
        self._read_ns = self._waits_read_ns = 0
        self._segments: dict[int, int] = {}  # by pid
        self._held: dict[int, _Beacon] = {}

    def poll(self, now_ns: int, wanted: Requests) -> list[Positions | PeerWaits]:
        records: list[Positions | PeerWaits] = []
        positions = self._hold(dict(wanted.all_beacons)) if wanted.all_beacons != self._segments else []
        if wanted.beacons and now_ns - self._read_ns >= _READ_EVERY_NS:
            self._open(pair for pair in wanted.beacons if pair[0] not in self._held)  # the helper may have been busy
            self._read_ns, read = now_ns, _positions(self._held.get(pid) for pid, _ in wanted.beacons)
            positions += self._stacks.add_to(read) if self._stacks else read
        if wanted.peer_waits and now_ns - self._waits_read_ns >= _READ_EVERY_NS:
            self._waits_read_ns, waits = now_ns, {}
            for pid in wanted.peer_waits & self._held.keys():
                with suppress(*_UNREADABLE):
                    waits[pid] = waits_in(self._held[pid].copy(CHANNELS))
            records.append(PeerWaits(now_ns, waits))
        return [*records, Positions(positions)] if positions else records

    def close(self) -> None:
        self._hold({})

    def _hold(self, segments: dict[int, int]) -> list[Position]:
        """Gives the last positions of the ranks that have left."""
        last = []
        for pid, _ in self._segments.items() - segments.items():
            if beacon := self._held.pop(pid, None):
                with suppress(*_UNREADABLE):
                    at = position_in(beacon.copy(), pid, 0)
                    last += self._stacks.add_to([at], ask=False) if self._stacks else [at]
                beacon.close()
        self._open(segments.items() - self._segments.items())
        self._segments = segments
        return last

    def _open(self, segments: Iterable[tuple[int, int]]) -> None:
        for pid, segment in segments:
            with suppress(*_UNREADABLE):
                self._held[pid] = _File(pid, self._private) if segment == _IN_A_FILE else _Segment(pid, segment)


def read_positions(beacons: Iterable[tuple[int, int]]) -> Positions:
    """`beacons` are pairs of a pid and its segment's id. A rank whose beacon cannot be read is left out."""
    positions = []
    for pid, segment in beacons:
        with suppress(*_UNREADABLE):
            positions += _positions([beacon := _Segment(pid, segment)])
            beacon.close()
    return Positions(positions)


def _positions(beacons: Iterable[_Beacon | None]) -> list[Position]:
    positions = []
    for beacon in filter(None, beacons):
        with suppress(*_UNREADABLE):
            positions.append(beacon.position())
    return positions
