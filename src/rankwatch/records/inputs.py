"""Everything that detection is told. A trace is these, in the order in which they came."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from rankwatch.records.node_summary import Links
from rankwatch.records.processes import Command, Processes
from rankwatch.records.roles import Role, role_by_name
from rankwatch.records.samples import StackSamples
from rankwatch.records.scheduled import NewTasks
from rankwatch.records.traffic import Traffic

_Nanoseconds = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Cpu = Annotated[int, Meta(ge=0, lt=2**16)]

STARVED = 1  # runnable, yet it has not run since the sample before
BLOCKED = 2  # in the kernel, waiting for a disk
CONFINED = 4  # more threads are bound to its cores than there are cores
WORKER = 8  # a busy thread of a rank, which need not call MPI
ROAMING = 16  # it may use several cores, and they are enough for all the threads that may

SAMPLE = np.dtype(
    [
        ("pid", "<i4"),
        ("tid", "<i4"),
        ("cpu", "<i4"),  # -1 if it was not looked up
        ("flags", "<i4"),
        ("run_ns", "<i8"),
        ("wait_ns", "<i8"),
    ]
)


class Received(Struct, frozen=True, tag="batch", gc=False):
    """A message from the ingest socket, with the kernel's word on who sent it."""

    uid: int
    pid: int
    payload: bytes


class Tick(Struct, frozen=True, tag="tick"):
    """The clocks, and the `schedstat` of the watched threads."""

    now_ns: _Nanoseconds
    unix_ns: _Nanoseconds
    own_cpu_ns: _Nanoseconds  # the daemon's, cumulative
    samples: bytes = b""  # SAMPLE rows
    # Where the daemon ran since the tick before, as cores and nanoseconds. Trace format 1 does not say.
    own_cpus: list[tuple[_Cpu, _Nanoseconds]] | None = None

    def __post_init__(self) -> None:
        if len(self.samples) % SAMPLE.itemsize:
            raise ValueError("`samples` is not a whole number of rows")

    @property
    def clock_offset(self) -> float:
        """The seconds from the monotonic clock to Unix time."""
        return (self.unix_ns - self.now_ns) * 1e-9


class WorkingSet(Struct, frozen=True):
    """The memory that a process touched between two scans."""

    anonymous_bytes: int
    total_bytes: int
    growing: bool = False  # it includes the earlier ones that are marked so


class Suspect(Struct, frozen=True):
    """A thread that ran on a contended core between two scans."""

    pid: int
    tid: int
    comm: str
    uid: int
    cpu: int
    ancestors: list[int]
    kernel: bool
    run_seconds: float
    user_seconds: float
    system_seconds: float
    page_faults: int
    resident_bytes: int
    sockets: int | None  # None without the right to look
    working_set: WorkingSet | None
    measuring: bool  # its working set will be in the next scan
    cgroup: str = ""
    parents: list[str] = []  # the names of `ancestors`
    # A rank of the same `run` on a node that shares this machine, as containers do; or a process of rankwatch's own.
    kin: Literal["", "rank", "helper"] = ""
    jobs: list[str] = []  # the ids of the scheduler's jobs that it is in
    faulted_bytes: int | None = None  # the pages that this thread has brought in since it began
    anonymous_bytes: int | None = None  # the part of `resident_bytes` that is no file's


class CoreTime(Struct, frozen=True):
    """How a core spent the time between two scans, in seconds."""

    cpu: int
    user: float
    system: float
    softirq: float
    unused: float  # idle, or stolen by a hypervisor
    unlisted: float = 0.0  # what the threads ran for that were too many to list as suspects


class Scan(Struct, frozen=True, tag="scan"):
    start_ns: int
    end_ns: int
    cores: list[CoreTime]
    suspects: list[Suspect]
    throttled: list[tuple[int, float]] = []  # a rank's pid, and the seconds for which its cgroup's quota held it
    blind: bool = False  # /proc hides other users' processes


class Position(Struct, frozen=True, omit_defaults=True):
    """The latest MPI call of a rank, on the thread that last got on."""

    pid: int
    thread: int
    call: str
    module: int  # an index into that thread's modules
    offset: int
    inside: bool
    moved_ns: int  # when a call last returned
    polled_ns: int  # when a fruitless poll last did
    stopped: bool  # by a signal, a debugger or the freezer
    kernel_state: str | None = None  # `S` or `D`, if it is asleep in the kernel
    kernel_function: str | None = None  # in which, where that may be read
    source: str | None = None  # its Python function and line
    traffic: Traffic | None = None
    role: Role | None = None  # of the call

    def __post_init__(self) -> None:
        force_setattr(self, "role", self.role or role_by_name(self.call))


class Positions(Struct, frozen=True, tag="places"):
    """Where the ranks of the jobs that make no progress are, and where those were that have gone."""

    ranks: list[Position]


class CoreState(Struct, frozen=True, omit_defaults=True):
    """What the node says of one CPU over an interval. What it does not say is None. Shares are of the interval."""

    cpu: _Cpu
    siblings: tuple[int, ...] = ()  # the other hardware threads of its core
    sibling_busy_share: float | None = None  # of the busiest of those
    frequency_share: float | None = None  # its clock, over the rated one or a lower one that was asked for
    throttles: int | None = None  # times that it, or its package, was too hot
    interrupts_a_second: float | None = None
    main_interrupt: str | None = None  # the name of the commonest kind
    interrupt_share: float | None = None  # hard and soft
    steal_share: float | None = None


class Hardware(Struct, frozen=True, tag="hardware", omit_defaults=True):
    """The node's own evidence, read only while a rank seems slow."""

    start_ns: _Nanoseconds
    end_ns: _Nanoseconds
    cores: list[CoreState]
    busy_cpus: list[int] = []  # all of the node's that were busy for over half of the interval
    memory_pressure_share: float | None = None  # in which some task waited for memory
    power_share: float | None = None  # RAPL: the most that a package drew, over its long-term limit
    corrected_errors: int | None = None  # EDAC
    swap_ins_a_second: float | None = None  # pages
    disk_bytes_a_second: float | None = None  # read and written


class UsualSpeed(Struct, frozen=True, tag="usual_speed"):
    """What the probes took on this node in earlier jobs."""

    clock_ns: Annotated[float, Meta(gt=0, lt=1e6)]
    units_a_clock: Annotated[float, Meta(gt=0, lt=1e6)]


class PeerWaits(Struct, frozen=True, tag="peer_waits"):
    """The nanoseconds that each rank has so far spent in calls that waited for each of its peers."""

    now_ns: _Nanoseconds
    by_pid: dict[int, dict[Annotated[int, Meta(ge=0)], int]]


class Machine(Struct, frozen=True):
    """What makes this node's speed comparable with another's."""

    cpu_model: Annotated[str, Meta(max_length=255)] = ""
    busy_cpus: _Cpu = 0  # how many, over the last few seconds


class Network(Struct, frozen=True, tag="network"):
    """What a judge needs to know of the node, read while a job spans nodes."""

    now_ns: _Nanoseconds
    by_uid: dict[int, Links]
    machine: Machine = Machine()


class Heard(Struct, frozen=True, tag="heard"):
    """A report from another node, for the judge of `rankwatch run`."""

    payload: bytes


class AccountWanted(Struct, frozen=True, tag="account_wanted"):
    """A judge asks for a launch's account so far, which brings this node's next report forward."""

    part: int


class Exited(Struct, frozen=True, tag="exited"):
    pid: int


class Stop(Struct, frozen=True, tag="stop"):
    """The daemon is leaving: open alerts close."""


Input = (
    Received
    | Tick
    | Scan
    | Positions
    | Hardware
    | UsualSpeed
    | PeerWaits
    | StackSamples
    | Processes
    | Command
    | NewTasks
    | Network
    | Heard
    | AccountWanted
    | Exited
    | Stop
)
