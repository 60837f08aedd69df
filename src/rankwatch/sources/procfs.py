"""Readers of files in /proc. They raise OSError once a task is gone."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rankwatch.records.inputs import WorkingSet

PROC = Path("/proc")
TICK_SECONDS = 1 / os.sysconf("SC_CLK_TCK")

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_KERNEL_THREAD_FLAG = 0x00200000
_MAX_DESCRIPTORS = 64
_HUGE_PAGE_KIB = 2048
_MAPPING = re.compile(
    rb"^Referenced: +(\d+) kB\nAnonymous: +(\d+) kB\n(?:.*\n){0,3}?AnonHugePages: +(\d+)", re.MULTILINE
)


@dataclass(frozen=True, slots=True)
class TaskStat:
    comm: str
    state: str
    parent: int
    kernel: bool
    page_faults: int
    user_ticks: int
    system_ticks: int
    children_ticks: int
    resident_bytes: int
    cpu: int
    real_time: bool
    threads: int


@dataclass(frozen=True, slots=True)
class CoreTicks:
    user: int
    system: int
    softirq: int
    unused: int
    io_wait: int  # the part of that in which a task of this core waited for a disk


def open_task(pid: int, tid: int, name: str) -> int:
    return os.open(f"{PROC}/{pid}/task/{tid}/{name}", os.O_RDONLY)


def _read_task(pid: int, tid: int, name: str) -> bytes:
    """These are read so often that pathlib would cost more than the kernel does."""
    descriptor = open_task(pid, tid, name)
    try:
        return os.read(descriptor, 2048)
    finally:
        os.close(descriptor)


def task_stat(pid: int, tid: int) -> TaskStat:
    # The name is the task's own choice, and may hold spaces and brackets.
    head, _, tail = _read_task(pid, tid, "stat").rpartition(b") ")
    fields = tail.split()
    return TaskStat(
        comm=head.partition(b"(")[2].decode(errors="backslashreplace"),
        state=fields[0].decode(),
        parent=int(fields[1]),
        kernel=bool(int(fields[6]) & _KERNEL_THREAD_FLAG),
        page_faults=int(fields[7]) + int(fields[9]),
        user_ticks=int(fields[11]),
        system_ticks=int(fields[12]),
        children_ticks=int(fields[13]) + int(fields[14]),
        resident_bytes=int(fields[21]) * _PAGE_BYTES,
        cpu=int(fields[36]),
        real_time=int(fields[37]) > 0,
        threads=int(fields[17]),
    )


def anonymous_bytes(pid: int) -> int:
    """Its resident memory that is no file's. Anybody may read this."""
    _, resident, shared, *_ = _read_task(pid, pid, "statm").split()
    return (int(resident) - int(shared)) * _PAGE_BYTES


def kernel_function(pid: int) -> str | None:
    """In which it sleeps. The kernel tells only those who may trace the process."""
    with suppress(OSError):
        if name := re.match(rb"[A-Za-z_]\w{0,63}", _read_task(pid, pid, "wchan")):
            return name[0].decode()
    return None


def environment(pid: int) -> bytes:
    """With a NUL before each entry too. This one can hang."""
    with (PROC / f"{pid}/environ").open("rb") as file:
        return b"\0" + file.read(1 << 20)


def title(pid: int) -> bytes:
    """The start of its command line. This one can hang too."""
    return _read_task(pid, pid, "cmdline")


def hides_other_users() -> bool:
    """As under the mount option `hidepid`, or systemd's ProtectProc=."""
    return not os.access(PROC / "1/stat", os.R_OK)


def is_running(pid: int) -> bool:
    try:
        return task_stat(pid, pid).state not in "ZX"
    except OSError:
        # With hidepid, another user's process is missing from /proc although it runs.
        return _exists(pid)


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    return True


def process_run_ns(pid: int) -> int:
    """A process's CPU clock needs no privilege, and costs a tenth of reading its `stat`."""
    return time.clock_gettime_ns(~pid << 3 | 2)  # the id that clock_getcpuclockid gives


def thread_run_ns(pid: int, tid: int) -> int:
    return int(_read_task(pid, tid, "schedstat").split()[0])


def thread_ids(pid: int) -> list[int]:
    return list(map(int, os.listdir(f"{PROC}/{pid}/task")))  # noqa: PTH208


def process_ids() -> list[int]:
    with os.scandir(PROC) as entries:
        return [int(entry.name) for entry in entries if entry.name.isdigit()]


def real_uid(pid: int) -> int:
    return int((PROC / f"{pid}/status").read_bytes().partition(b"\nUid:")[2].split(None, 1)[0])


def cgroups(pid: int) -> dict[str, str]:
    """Its path by controller. The unified hierarchy has the empty name."""
    lines = (PROC / f"{pid}/cgroup").read_bytes().decode(errors="backslashreplace").split("\n")
    rows = (line.split(":", 2) for line in lines if line)
    return {controller: path for _, controllers, path in rows for controller in controllers.split(",")}


def cgroup(pid: int) -> str:
    """Its path in systemd's hierarchy: the named one under cgroups v1, and else the unified one."""
    paths = cgroups(pid)
    return paths.get("name=systemd", paths.get("", ""))


def ancestors(stat: TaskStat) -> dict[int, str]:
    """Their names by pid, the parent first. The line ends early where an ancestor has just exited."""
    line: dict[int, str] = {}
    with suppress(OSError):
        while stat.parent > 1 and len(line) < 32:
            line[pid := stat.parent] = ""
            line[pid] = (stat := task_stat(pid, pid)).comm
    return line


def core_ticks() -> dict[int, CoreTicks]:
    cores = {}
    for line in (PROC / "stat").read_bytes().splitlines()[1:]:
        if line.startswith(b"cpu"):
            name, *columns = line.split()
            user, nice, system, idle, iowait, irq, softirq, steal = map(int, columns[:8])
            cores[int(name[3:])] = CoreTicks(user + nice, system + irq, softirq, idle + iowait + steal, iowait)
    return cores


def socket_count(pid: int) -> int:
    """Among its first descriptors, leaving out the standard streams, which are sockets under many launchers."""
    count = 0
    with os.scandir(PROC / f"{pid}/fd") as entries:
        for entry in islice(entries, _MAX_DESCRIPTORS):
            try:
                count += int(entry.name) > 2 and str(Path(entry.path).readlink()).startswith("socket:")
            except FileNotFoundError:
                continue
    return count


def clear_references(pid: int) -> None:
    (PROC / f"{pid}/clear_refs").write_bytes(b"1")


def working_set(pid: int) -> WorkingSet:
    """What the process has touched since `clear_references`."""
    found = _MAPPING.findall((PROC / f"{pid}/smaps").read_bytes())
    mappings = [(_touched_kib(int(referenced), int(huge)), int(own)) for referenced, own, huge in found]
    return WorkingSet(
        anonymous_bytes=1024 * sum(min(mapping) for mapping in mappings),
        total_bytes=1024 * sum(touched for touched, _ in mappings),
    )


def _touched_kib(referenced_kib: int, huge_kib: int) -> int:
    """One byte marks a whole huge page. Those at the two ends of what was touched count as a sixteenth each."""
    ends = min(min(referenced_kib, huge_kib) // _HUGE_PAGE_KIB, 2)
    return referenced_kib - ends * _HUGE_PAGE_KIB * 15 // 16
