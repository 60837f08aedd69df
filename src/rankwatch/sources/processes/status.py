"""What anyone may read of a process. These raise OSError once it is gone."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rankwatch.sources.procfs import PROC, TICK_SECONDS

_MEMORY = re.compile(rb"VmHWM:\s*(\d+).*?RssAnon:\s*(\d+).*?RssFile:\s*(\d+).*?RssShmem:\s*(\d+)", re.DOTALL)
_MAX_FILE_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class ProcessStat:
    name: str
    state: str
    parent: int
    page_faults: int  # these two include the children that it has reaped
    system_seconds: float
    reaped_seconds: float
    threads: int
    started_ticks: int
    wait_status: int  # of a zombie; 0 to those who may not trace it
    traceable: bool  # by the reader; the kernel shows that only while it has one thread, which does not run

    @property
    def born_ns(self) -> int:
        """On the monotonic clock. The kernel counts from boot, and includes time in which the node slept."""
        slept_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - time.monotonic_ns()
        return max(round((self.started_ticks + 0.5) * TICK_SECONDS * 1e9) - slept_ns, 0)


@dataclass(frozen=True, slots=True)
class Memory:
    private_bytes: int = 0
    shared_bytes: int = 0
    peak_bytes: int = 0


class Network(NamedTuple):
    """What this network namespace has received and sent over IP."""

    received_bytes: int = 0
    sent_bytes: int = 0
    received_packets: int = 0


def read(name: str) -> bytes:
    """A file under /proc. These are read so often that pathlib would cost more than the kernel does."""
    descriptor = os.open(f"{PROC}/{name}", os.O_RDONLY)
    try:
        return os.read(descriptor, _MAX_FILE_BYTES)
    finally:
        os.close(descriptor)


def process_stat(pid: int) -> ProcessStat:
    head, _, tail = read(f"{pid}/stat").rpartition(b") ")
    fields = tail.split()
    return ProcessStat(
        name=head.partition(b"(")[2].decode(errors="backslashreplace"),
        state=fields[0].decode(),
        parent=int(fields[1]),
        page_faults=int(fields[7]) + int(fields[8]),
        system_seconds=(int(fields[12]) + int(fields[14])) * TICK_SECONDS,
        reaped_seconds=(int(fields[13]) + int(fields[14])) * TICK_SECONDS,
        threads=int(fields[17]),
        started_ticks=int(fields[19]),
        wait_status=int(fields[49]) if len(fields) > 49 else 0,  # QEMU gives a process a shorter line for itself
        traceable=fields[32] != b"0",
    )


def memory(pid: int) -> Memory | None:
    """None once the process has given up its memory."""
    if not (found := _MEMORY.search(read(f"{pid}/status"))):
        return None
    peak, private, files, shared = (1024 * int(kib) for kib in found.groups())
    return Memory(private, files + shared, peak)


def thread_times(pid: int, tid: int) -> tuple[float, float]:
    """The seconds that it has run, and waited for a core."""
    run_ns, wait_ns, _ = read(f"{pid}/task/{tid}/schedstat").split()
    return int(run_ns) * 1e-9, int(wait_ns) * 1e-9


def thread_state(pid: int, tid: int) -> str:
    return chr(read(f"{pid}/task/{tid}/stat").rpartition(b") ")[2][0])


def children(pid: int, tid: int) -> list[int]:
    return list(map(int, read(f"{pid}/task/{tid}/children").split()))


def newest_pid() -> int:
    """While it stays the same, nothing on the node has started a process or a thread. 0 if it is not known."""
    for name in ("sys/kernel/ns_last_pid", "loadavg"):  # the first is optional, and LXCFS forges the second
        with suppress(OSError, ValueError, IndexError):
            return int(read(name).split()[-1])
    return 0


def network() -> Network:
    names, values = (line.split() for line in read("net/netstat").splitlines() if line.startswith(b"IpExt:"))
    counts = dict(zip(names[1:], map(int, values[1:]), strict=True))
    return Network(counts[b"InOctets"], counts[b"OutOctets"], counts[b"InNoECTPkts"] + counts[b"InECT0Pkts"])


def device_of(pid: int, path: str) -> str:
    """Of the file system that has that file, which is the same in every container. No file system is asked."""
    mounts = (line.split() for line in Path(f"{PROC}/{pid}/mountinfo").read_text(errors="replace").splitlines())
    devices = {Path(words[4]): words[2] for words in mounts}
    return next((devices[folder] for folder in Path(path).parents if folder in devices), "")
