"""Works out what one process has read and written, and in which files.

The kernel counts a process's reads and writes of files, pipes and sockets together. They are taken for a file's only
while the process is seen to use files, and less what the node's network carried meanwhile.
"""

import operator
import re
from collections import defaultdict
from dataclasses import astuple, dataclass

from rankwatch.records.processes import FileUse
from rankwatch.sources.processes.private import IoCounts, OpenFile, PrivateFiles
from rankwatch.sources.processes.status import Network

LISTED_FILES, MAX_FILES = 8, 256

_NOTABLE_BYTES, _NOTABLE_CALLS = 1 << 16, 32  # less is left for the next reading
_NETWORK_SHARE = 0.1
_CALLS_A_PACKET, _SOCKETS_SHARE = 2, 0.5  # a write and a read; beyond that share, the calls on files are not known
_MPI_FILE = re.compile(r"^/dev/shm/|/(?:ompi|prte|pmix)[._]")
_FORGET_AFTER_READINGS = 8  # a file that is opened briefly is not caught each time


@dataclass(slots=True)
class _File:
    read_bytes: float = 0.0
    written_bytes: float = 0.0
    seconds: float = 0.0
    rewound: bool = False  # its position has been seen to go back


@dataclass(slots=True)
class _Direction:
    """Reading or writing."""

    total_bytes: float = 0.0
    unexplained_bytes: float = 0.0  # moved while no file was seen open
    readings_without_file: int = 0


class FileLedger:
    def __init__(self, private: PrivateFiles, pid: int, network: Network) -> None:
        self.calls = self.call_bytes = self._unexplained_calls = 0.0
        self.reading, self.writing = _Direction(), _Direction()
        self.counts = IoCounts()  # as last read
        self.synced: set[str] = set()  # the paths on which each write waits for the disk
        self._private, self._pid, self._network = private, pid, network
        self._counted = IoCounts()
        self._positions: dict[tuple[int, str], int] = {}
        self._files: dict[str, _File] = defaultdict(_File)

    def discount(self, child: "FileLedger") -> None:
        """When a child is reaped, the kernel adds its counts to its parent's."""
        its = map(max, astuple(child.counts), astuple(child._counted))  # the second has its own children's
        self._counted = IoCounts(*map(sum, zip(astuple(self._counted), its, strict=True)))

    def note_blocked(self, path: str, seconds: float) -> None:
        self._files[path].seconds += seconds

    def has_news(self) -> bool:
        return self._is_notable(self._private.io_counts(self._pid))

    def update(self, network: Network) -> None:
        self.counts = now = self._private.io_counts(self._pid)
        before, carried = self._counted, Network(*map(operator.sub, network, self._network))
        read, written = max(now.read_bytes - before.read_bytes, 0), max(now.written_bytes - before.written_bytes, 0)
        calls = max(now.calls - before.calls, 0)
        if not self._is_notable(now):
            self._network = self._network if read + written else network
            return
        self._counted, self._network = now, network
        files = self._private.open_files(self._pid)
        self.synced = {one.path for one in files if one.synced}
        moved = {one: one.position - self._positions.get((one.descriptor, one.path), 0) for one in files}
        self._positions = {(one.descriptor, one.path): one.position for one in files}
        from_files = self._book(False, read, carried.received_bytes, now.fetched_bytes - before.fetched_bytes, moved)
        from_files += self._book(True, written, carried.sent_bytes, now.stored_bytes - before.stored_bytes, moved)
        size = read + written
        if carried.received_bytes + carried.sent_bytes <= _NETWORK_SHARE * size:
            self._unexplained_calls += calls
        elif (on_sockets := _CALLS_A_PACKET * carried.received_packets) <= _SOCKETS_SHARE * calls:
            self._unexplained_calls += calls - on_sockets
            size = max(read - carried.received_bytes, 0) + max(written - carried.sent_bytes, 0)
        if from_files >= (1 - _NETWORK_SHARE) * size and self._unexplained_calls:
            self.calls, self.call_bytes = self.calls + self._unexplained_calls, self.call_bytes + from_files
        if from_files or self.reading.readings_without_file > _FORGET_AFTER_READINGS:
            self._unexplained_calls = 0
        if len(self._files) > MAX_FILES:
            self._files = defaultdict(_File, self._costliest(MAX_FILES // 2))

    def costliest(self) -> list[FileUse]:
        return [
            FileUse(path, round(one.read_bytes), round(one.written_bytes), round(one.seconds, 4))
            for path, one in self._costliest(LISTED_FILES)
        ]

    def _is_notable(self, now: IoCounts) -> bool:
        before = self._counted
        size = max(now.read_bytes - before.read_bytes, 0) + max(now.written_bytes - before.written_bytes, 0)
        return size >= _NOTABLE_BYTES or now.calls - before.calls >= _NOTABLE_CALLS

    def _costliest(self, count: int) -> list[tuple[str, _File]]:
        def cost(item: tuple[str, _File]) -> float:
            return item[1].seconds + (item[1].read_bytes + item[1].written_bytes) * 1e-9

        return sorted(self._files.items(), key=cost, reverse=True)[:count]

    def _book(self, writes: bool, size: int, carried: int, by_storage: int, moved: dict[OpenFile, int]) -> float:
        """Returns how many bytes were booked to files."""
        direction = self.writing if writes else self.reading
        files = {one: step for one, step in moved.items() if (one.writable if writes else one.readable)}
        advanced = sum(max(step, 0) for step in files.values())
        # MPI keeps its shared memory open as files, in which nothing is ever read or written.
        own = {
            one: step for one, step in files.items() if one.descriptor > 2 and (step or not _MPI_FILE.search(one.path))
        }
        for one in (one for one, step in own.items() if step < 0):
            self._files[one.path].rewound = True
        # A position that goes back does not show the bytes, nor one that stays at 0: MPI-IO and HDF5 give an offset
        # with each call. Any other does, so a log is never credited with what went to a pipe or to a closed file.
        rewound = [one for one in own if one.path in self._files and self._files[one.path].rewound]
        unmeasured = rewound or [one for one in own if not one.position]
        proven = min(max(advanced, by_storage), size)
        amount: float = max(size - carried, proven)
        if own or 2 * proven >= amount > 0:
            amount += direction.unexplained_bytes
            direction.unexplained_bytes = direction.readings_without_file = 0
        else:
            direction.readings_without_file += 1
            recent = direction.readings_without_file <= _FORGET_AFTER_READINGS
            direction.unexplained_bytes, amount = recent * (direction.unexplained_bytes + amount - proven), proven
        direction.total_bytes += amount
        rest = max(amount - advanced, 0) / len(unmeasured) if unmeasured else 0.0
        scale = amount / advanced if advanced > amount else 1.0
        for one, step in files.items():
            if share := scale * max(step, 0) + rest * (one in unmeasured):
                self._files[one.path].written_bytes += share * writes
                self._files[one.path].read_bytes += share * (not writes)
        return amount
