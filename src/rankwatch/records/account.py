"""What one node has measured of one launch, or of the rest of a job. `accounting` joins these."""

from collections.abc import Iterable
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct, field
from msgspec.structs import astuple

from rankwatch.records.alert import Region
from rankwatch.records.functions import FunctionProfile
from rankwatch.records.launch_setting import LaunchSetting
from rankwatch.records.processes import Bytes, Cpus, FileUse, Seconds, Work
from rankwatch.records.trends import Trends

COURSE_POINTS = 64
SENT_INSTANTS = 1024
FROM_OUTSIDE = ("SIGTERM", "SIGINT", "SIGHUP")  # a launcher sends these, and SIGKILL, to the ranks that are left

EndingKind = Literal[
    "finished", "running", "signal", "exit", "abort", "out_of_memory", "time_limit", "cancelled", "unknown"
]  # fmt: skip
HeldBy = Literal["scheduler", "binding", "unbound", "ranks"]
# What an account is of: an MPI launch, or the rest of `run`'s command, of a batch script's node, or of another node.
Scope = Literal["launch", "command", "script", "step"]

_Count = Annotated[int, Meta(ge=0, le=2**32)]
_Instants = Annotated[bytes, Meta(max_length=SENT_INSTANTS)]


class Spent(Struct, frozen=True, omit_defaults=True):
    """Seconds of the job's threads, from the end of MPI_Init to the start of MPI_Finalize. No two overlap."""

    # On a core:
    computing: Seconds = 0.0
    spinning: Seconds = 0.0  # waiting for other threads
    formatting: Seconds = 0.0  # or parsing, or elsewhere in a library for files
    file_kernel: Seconds = 0.0
    mpi_file: Seconds = 0.0
    mpi: Seconds = 0.0
    # Off it:
    file_blocked: Seconds = 0.0
    mpi_file_blocked: Seconds = 0.0
    mpi_asleep: Seconds = 0.0
    asleep: Seconds = 0.0  # of the threads that call MPI
    stopped: Seconds = 0.0  # of each rank's first thread
    queued: Seconds = 0.0
    unseen: Seconds = 0.0

    @property
    def on_core(self) -> float:
        return self.computing + self.spinning + self.formatting + self.file_kernel + self.mpi_file + self.mpi

    @property
    def io(self) -> float:
        return self.formatting + self.file_kernel + self.mpi_file + self.file_blocked + self.mpi_file_blocked


class Most(Struct, frozen=True, array_like=True):
    """The greatest amount of any rank."""

    amount: Seconds = 0.0
    rank: _Count | None = None


class Instants(Struct, frozen=True, array_like=True):
    """What a node's ranks were doing at moments that all nodes share. `accounting.waiting` defines the bytes."""

    first: Annotated[int, Meta(ge=0, le=2**62)]
    level: Annotated[int, Meta(ge=0, le=40)]
    arrivals: _Instants
    callers: _Instants
    returns: _Instants


class Waits(Struct, frozen=True):
    """Of the moments at which a rank was found in an MPI call, those at which it waited for another rank."""

    in_mpi: Seconds = 0.0
    waiting: Seconds = 0.0
    instants: Instants | None = None  # until the other nodes' are joined


class NodeMemory(Struct, frozen=True, kw_only=True):
    peak_bytes: Bytes  # of all its processes at once
    greatest: Most  # the peak of one
    limit_bytes: Bytes
    limited: bool  # or else the limit is all of the node's memory
    step_seconds: Seconds
    course: Annotated[list[Bytes], Meta(max_length=COURSE_POINTS)]
    growing: Most  # bytes a second, lately


class Ending(Struct, frozen=True, kw_only=True):
    kind: EndingKind
    rank: _Count | None = None  # that failed first
    signal: str | None = None
    exit_code: int | None = None  # or the code of MPI_Abort
    time: float | None = None
    region: Region | None = None


class StuckInInit(Struct, frozen=True):
    program: str
    size: _Count
    entered: list[_Count]  # these ranks have called MPI_Init, which has not returned
    others_alive: list[_Count]  # and these have not called it
    others_gone: list[_Count]  # and these were started on this node, and have ended
    seconds: Seconds


class NodeAccount(Struct, frozen=True, kw_only=True, omit_defaults=True):
    host: str
    start: float  # Unix seconds
    seconds: Seconds
    scope: Scope = "launch"
    ranks: _Count  # 0 but for a launch
    cpus: Cpus = ()  # one of each core that it holds, where their numbers are known
    cores: _Count
    held_by: HeldBy
    threads: _Count = 0  # that were busy at once; 0 if its processes could not be read
    threads_a_rank: _Count = 0  # the most
    startup_seconds: Seconds = 0.0  # and ending; the mean over its ranks
    spent: Spent
    busy_seconds: Seconds = 0.0  # not in a call that communicates, summed over its ranks
    napped_seconds: Seconds = 0.0  # the part of `spent.mpi_asleep` between polls
    most_busy: Most = Most()
    most_io: Most = Most()
    most_stopped: Most = Most()
    most_asleep: Most = Most()
    waits: Waits = Waits()
    work: Work = Work()
    files: list[FileUse] = []
    io_ranks: list[tuple[_Count, _Count]] = []  # the first and last of each run of them
    memory: NodeMemory | None = None
    ending: Ending
    copies: _Count = 0  # if several: ranks that were each 0 of 1, or else launched processes that never called MPI
    stuck_in_init: StuckInInit | None = None
    started_through: str | None = None  # a program, such as srun, whose work was out of reach
    missed_seconds: Seconds = 0.0  # before the daemon began to watch it; the mean over its ranks
    files_hidden: bool = False
    others_slowed: _Count = 0  # jobs on this node whose calls were slow on the same storage, while its own were
    unsampled: str | None = None  # why its stacks could not be sampled
    functions: FunctionProfile | None = None  # once nodes are joined, the first has those of all
    bound_cpus: _Count = 0  # on which its busy threads could run; 0 if that is not known
    node_cores: _Count = 0
    setting: LaunchSetting = field(default_factory=LaunchSetting)
    trends: Trends = field(default_factory=Trends)


_Sums = TypeVar("_Sums", Spent, Work)


def added(kind: type[_Sums], items: Iterable[_Sums]) -> _Sums:
    return kind(*(round(sum(column), 4) for column in zip(*map(astuple, items), strict=True)))
