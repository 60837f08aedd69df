"""What the kernel says of a job's processes. Counts are since a process began, so a record stands by itself."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import astuple

from rankwatch.records.launch_setting import LaunchSetting

STANDARD_OUTPUT = "standard output"  # stands for a file's path where that is a pipe or a terminal

Seconds = Annotated[float, Meta(ge=0, le=1e18)]
Bytes = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Cpus = tuple[Annotated[int, Meta(ge=0, lt=2**16)], ...]
SlurmEnding = Literal["time_limit", "cancelled", "out_of_memory"]
SlurmWord = SlurmEnding | int  # or else the return code of its script, which is negative for a signal
_Nanoseconds = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Work(Struct, frozen=True, omit_defaults=True):
    """Amounts that add up over threads, processes and time."""

    cpu_seconds: Seconds = 0.0  # with that of children that were too brief to be followed
    system_seconds: Seconds = 0.0
    page_faults: Seconds = 0.0
    queued_seconds: Seconds = 0.0  # ready to run, but without a core
    stopped_seconds: Seconds = 0.0  # of its first thread: by a signal, a debugger or the freezer
    # Threads were blocked for these four: in reads and writes, in fsync and its kin, in other calls on files, and in
    # the kernel's state D for a call that could not be read.
    transfer_seconds: Seconds = 0.0
    sync_seconds: Seconds = 0.0
    metadata_seconds: Seconds = 0.0
    disk_seconds: Seconds = 0.0
    read_bytes: Seconds = 0.0  # of files, as are the next three
    written_bytes: Seconds = 0.0
    calls: Seconds = 0.0  # reads and writes, while they could be told from those on sockets
    call_bytes: Seconds = 0.0  # what those calls moved

    @property
    def blocked_seconds(self) -> float:
        return self.transfer_seconds + self.sync_seconds + self.metadata_seconds + self.disk_seconds

    def since(self, before: "Work") -> "Work":
        return Work(*(max(now - then, 0.0) for now, then in zip(astuple(self), astuple(before), strict=True)))


class FileUse(Struct, frozen=True):
    path: str
    read_bytes: Bytes
    written_bytes: Bytes
    seconds: Seconds  # from the sensor, only the time blocked on it; in an account, its share of the CPU time too
    ranks: Annotated[int, Meta(ge=0)] = 1  # how many used it


class Allocation(Struct, frozen=True, omit_defaults=True):
    """What a scheduler or a container has given a job on this node."""

    cpus: Cpus = ()  # of the job's cgroup
    cpu_count: Annotated[int, Meta(ge=0, lt=2**16)] = 0  # where only the scheduler's variables say
    memory_bytes: Bytes = 0  # the limit, or else all of the node's
    memory_limited: bool = False


class Exit(Struct, frozen=True, omit_defaults=True):
    """How a process ended. Both `code` and `signal` are None if the kernel did not say."""

    at_ns: _Nanoseconds
    code: int | None = None
    signal: int | None = None
    out_of_memory: bool = False  # the kernel killed a process of its cgroup for memory just then


class ProcessUse(Struct, frozen=True, omit_defaults=True):
    pid: int
    parent: int
    name: str
    born_ns: _Nanoseconds
    read_ns: _Nanoseconds
    work: Work
    parent_born_ns: _Nanoseconds = 0
    threads: dict[int, tuple[Seconds, Seconds]] = {}  # how long each busy thread has run and queued, by tid
    busy_threads: int = 0  # that ran, or were ready to, for a good part of the latest interval
    private_bytes: Bytes = 0  # resident, as are the next two
    shared_bytes: Bytes = 0
    peak_bytes: Bytes = 0
    cpus: Cpus = ()  # on which its busy threads may run
    allocation: Allocation = Allocation()
    files: list[FileUse] = []  # the costliest
    files_hidden: bool = False  # its reads, writes and system calls may not be read
    slow_storage: str = ""  # the device on which its calls were slow for their size, in the latest interval
    launched_as: tuple[int, int] | None = None  # the rank and size that a launcher gave it
    launched_here: Annotated[int, Meta(ge=0, lt=2**16)] = 0  # how many ranks that launcher started on this node
    in_mpi: bool = False  # it has called MPI_Init, though that may not have returned
    exit: Exit | None = None
    setting: LaunchSetting | None = None


class Processes(Struct, frozen=True, tag="processes", omit_defaults=True):
    """Those that have been read since the last such record."""

    processes: list[ProcessUse]
    cores: list[Cpus] = []  # the hardware threads of each of the node's cores; in the first record only
    own_job: bool = False  # they are all of one `run`
    slurm_endings: dict[str, SlurmWord | None] = {}  # by job id, of those that were asked about


class Command(Struct, frozen=True, tag="command", omit_defaults=True):
    """The command of `run`, when it starts and again when it has ended."""

    pid: int
    uid: int
    program: str
    job_id: str
    started_ns: _Nanoseconds
    exit: Exit | None = None
    scheduled: bool = False  # it runs inside a scheduler's job
    interrupted_by: int | None = None  # the signal that `run` itself was sent
    slurm_ending: SlurmEnding | None = None
