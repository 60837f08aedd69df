"""Tells why a thread is not running."""

import os
import platform
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto

from rankwatch.records.processes import STANDARD_OUTPUT
from rankwatch.sources import cgroups
from rankwatch.sources.processes import status
from rankwatch.sources.processes.private import PrivateFiles, SystemCall, is_file
from rankwatch.sources.procfs import PROC

_MOST_MISSED = 2.0  # waits on files, for each that was seen; sleeps can be brief too

_LATE_SECONDS, _LATE_WEIGHT = 1e-4, 0.02


class Wait(Enum):
    SLEEP = auto()
    STOP = auto()
    TRANSFER = auto()
    SYNC = auto()
    METADATA = auto()
    DISK = auto()


class _Call(Enum):
    READ = auto()
    WRITE = auto()
    SYNC = auto()
    ON_DESCRIPTOR = auto()
    ON_PATH = auto()
    ASYNCHRONOUS = auto()


# From the kernel's arch/x86/entry/syscalls/syscall_64.tbl and include/uapi/asm-generic/unistd.h.
_X86_64 = {
    _Call.READ: (0, 17, 19, 40, 187, 295, 326, 327),
    _Call.WRITE: (1, 18, 20, 296, 328),
    _Call.SYNC: (26, 74, 75, 162, 277, 306),
    _Call.ON_DESCRIPTOR: (3, 5, 8, 72, 73, 77, 78, 91, 93, 138, 217, 285),
    _Call.ON_PATH: (2, 4, 6, 21, 76, *range(82, 91), 137, 257, 258, *range(262, 270), 280, 316, 332, 437, 439),
    _Call.ASYNCHRONOUS: (208, 209, 333),
}
_GENERIC = {
    _Call.READ: (63, 65, 67, 69, 71, 213, 285, 286),
    _Call.WRITE: (64, 66, 68, 70, 287),
    _Call.SYNC: (81, 82, 83, 84, 227, 267),
    _Call.ON_DESCRIPTOR: (25, 32, 44, 46, 47, 52, 55, 57, 61, 62, 80),
    _Call.ON_PATH: (*range(34, 39), 43, 45, 48, 53, 56, 78, 79, 88, 276, 291, 437, 439),
    _Call.ASYNCHRONOUS: (2, 4, 292),
}
_TABLE = {"x86_64": _X86_64, "aarch64": _GENERIC, "riscv64": _GENERIC}.get(platform.machine(), {})
_CALLS = {number: call for call, numbers in _TABLE.items() for number in numbers}


class Punctuality:
    """Whether the thread that looks got a core when it woke.

    If all cores are busy it gets one when a thread blocks, so its late looks find whichever wait follows computing.
    """

    def __init__(self) -> None:
        self.is_late = False
        self._queued_seconds = 0.0
        self._schedstat: int | None = None  # a descriptor, of the thread that first asks

    def note_resting(self) -> None:
        self._queued_seconds = self._own_queued_seconds()

    def note_waking(self) -> None:
        self.is_late = self._own_queued_seconds() - self._queued_seconds > _LATE_SECONDS

    @property
    def weight(self) -> float:
        """Of a look. Late ones still count where there are no others."""
        return _LATE_WEIGHT if self.is_late else 1.0

    def close(self) -> None:
        if self._schedstat is not None:
            os.close(self._schedstat)
            self._schedstat = None

    def _own_queued_seconds(self) -> float:
        if self._schedstat is None:
            self._schedstat = os.open(PROC / "thread-self/schedstat", os.O_RDONLY)
        return int(os.pread(self._schedstat, 128, 0).split()[1]) * 1e-9


@dataclass(slots=True)
class BriefWaits:
    """Finds the time of one thread that has passed for sleep, because its waits on files were too brief to be seen.

    A look takes about as long as a quick disk does, so it misses many such waits, and what was booked as sleep is too
    much. The share of punctual looks that found the thread asleep is too little. It takes the middle of the two.
    """

    looks: int = 0  # since the last reading, as is the next
    found: Counter[Wait] = field(default_factory=Counter)
    seconds: float = 0.0
    _seen_asleep: float = 0.0
    _seen_on_files: float = 0.0
    _booked_asleep: float = 0.0

    @property
    def is_mixed(self) -> bool:
        """Whether it both sleeps and waits for files, so that chance in the looks moves time between the two."""
        return min(self._seen_asleep, self._seen_on_files) > 0.05 * (self._seen_asleep + self._seen_on_files)

    def note_look(self, wait: Wait | None) -> None:
        self.looks += 1
        self.found.update([wait] if wait else [])

    def note_reading(self, seconds: float, booked_asleep: float) -> float:
        """Of the `seconds` since the last reading, so many were taken for sleep. Returns the change of its estimate."""
        each, before = seconds / max(self.looks, 1), self.seconds
        self._seen_asleep += each * self.found[Wait.SLEEP]
        self._seen_on_files += each * (self.found.total() - self.found[Wait.SLEEP] - self.found[Wait.STOP])
        self._booked_asleep += booked_asleep
        self.seconds = min(max(self._booked_asleep - self._seen_asleep, 0.0) / 2, _MOST_MISSED * self._seen_on_files)
        self.looks, self.found = 0, Counter()
        return self.seconds - before


def why_blocked(private: PrivateFiles, pid: int, tid: int, long: bool) -> tuple[Wait, str] | None:
    """With the file, if one is known. None if it can run. It may be frozen only if it has been still for `long`."""
    call = None
    with suppress(PermissionError):  # this comes first, since a wait for a quick disk is soon over
        if not (call := private.system_call(pid, tid)):
            return None
    state = status.thread_state(pid, tid)
    if state in "ZX" or (state == "R" and not call):
        return None
    wait = _wait_in(call, uninterruptible=state == "D") if call else (Wait.DISK if state == "D" else Wait.SLEEP, "")
    matters = tid == pid or wait[0] is not Wait.SLEEP  # a stop is counted on the first thread only
    return (Wait.STOP, "") if state in "Tt" or (long and matters and cgroups.is_frozen(pid)) else wait


def _wait_in(call: SystemCall, uninterruptible: bool) -> tuple[Wait, str]:
    kind, path = _CALLS.get(call.number), call.target if is_file(call.target) else ""
    match kind:
        case _Call.READ | _Call.WRITE if path:
            return Wait.TRANSFER, path
        case _Call.WRITE if call.descriptor in (1, 2):  # a launcher or a terminal does not keep up
            return Wait.TRANSFER, STANDARD_OUTPUT
        case _Call.ASYNCHRONOUS:
            return Wait.TRANSFER, ""
        case _Call.SYNC:
            return Wait.SYNC, path
        case _Call.ON_DESCRIPTOR if path or not call.target:  # `close` gives up the descriptor before it flushes
            return Wait.METADATA, path
        case _Call.ON_PATH:
            return Wait.METADATA, ""
    # State D in a known call that is not on files, such as vfork, is no I/O.
    return Wait.DISK if uninterruptible and (call.number < 0 or not _CALLS) else Wait.SLEEP, ""
