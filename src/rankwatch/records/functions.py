"""In which functions a job's sampled CPU time went. Each node makes one of these, and they join into one."""

from typing import Annotated

from msgspec import Meta, Struct

from rankwatch.records.samples import MAX_FRAMES, MAX_NAME, MAX_PATH, Activity, CpuSeconds, Index

MAX_ROWS = 48
MAX_CALLS = 24
MAX_RANKED = 16
MAX_STACKS = 300
MAX_TABLE = 4096

Frames = Annotated[tuple[Index, ...], Meta(min_length=1, max_length=MAX_FRAMES)]
"""Indexes into `FunctionProfile.functions`, the innermost first."""


class Row(Struct, frozen=True, array_like=True):
    """The time of some stacks that are alike. The table that it is in says what its frames are."""

    activity: Activity
    seconds: CpuSeconds
    frames: Frames
    place: Index = 0  # the address or Python line with the most time
    site: Index = 0  # the address of an MPI call


class RankShares(Struct, frozen=True, array_like=True):
    """The share of each rank's sampled time that went to one function, and to the libraries that it called."""

    function: Index
    total: CpuSeconds  # the sum of the ranks' shares
    most: Annotated[float, Meta(ge=0, le=1.001)]
    rank: Index  # that has the most
    samples: Index  # of that rank, in all functions


class FunctionProfile(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Each table has only its heaviest rows."""

    samples: Index = 0
    # Of all samples. It is no map, because msgpack's Python reader refuses keys that are numbers.
    totals: Annotated[list[tuple[Activity, CpuSeconds]], Meta(max_length=len(Activity))] = []
    paths: Annotated[list[Annotated[str, Meta(max_length=MAX_PATH)]], Meta(max_length=MAX_TABLE)] = []
    # A name, and an index into `paths`.
    functions: Annotated[list[tuple[Annotated[str, Meta(max_length=MAX_NAME)], Index]], Meta(max_length=MAX_TABLE)] = []
    # The function that ran. If it has no name, the nearest caller that has one follows it.
    running: Annotated[list[Row], Meta(max_length=MAX_ROWS)] = []
    # A library's function, the user's function that called it, and that one's caller. The place is the second's.
    calls: Annotated[list[Row], Meta(max_length=MAX_CALLS)] = []
    # A library's function that called MPI, the function that the user called, and the user's. The place is the last's.
    through: Annotated[list[Row], Meta(max_length=MAX_CALLS)] = []
    ranks: Index = 0  # that were sampled
    by_rank: Annotated[list[RankShares], Meta(max_length=MAX_RANKED)] = []
    python_seconds: CpuSeconds = 0.0
    unread_seconds: CpuSeconds = 0.0  # of `totals`, since Python's lines were last read; they come in turns
    # The user's Python function, and the function of a package that it called, if any. A row is one line.
    python: Annotated[list[Row], Meta(max_length=MAX_CALLS)] = []
    script: Annotated[str, Meta(max_length=MAX_PATH)] | None = None
    # Whole stacks, for a flame graph.
    stacks: Annotated[list[Row], Meta(max_length=MAX_STACKS)] = []
    python_stacks: Annotated[list[Row], Meta(max_length=MAX_STACKS)] = []

    def __post_init__(self) -> None:
        rows = (*self.running, *self.calls, *self.through, *self.python, *self.stacks, *self.python_stacks)
        used = [*(max(row.frames) for row in rows), *(shares.function for shares in self.by_rank)]
        if max(used, default=-1) >= len(self.functions) or any(path >= len(self.paths) for _, path in self.functions):
            raise ValueError("a profile names a function or a file that is not there")

    @property
    def seconds(self) -> dict[Activity, float]:
        return dict(self.totals)


class TopFunction(Struct, frozen=True, kw_only=True):
    """As a summary gives it. A share is of the job's sampled CPU time."""

    name: str | None  # None where the file has no symbol for the code
    library: str
    line: str | None  # with the most samples
    under: str | None = None  # for code with no name, the nearest caller that has one
    calling: str | None = None  # for a Python line, the function of a package in which the time went
    activity: str | None
    cpu_seconds: CpuSeconds
    share: float


class LibraryCall(Struct, frozen=True, kw_only=True):
    """All the time under one call from the user's code."""

    call: str | None
    library: str
    caller: str | None
    caller_library: str
    line: str | None
    under: str | None  # the caller's caller
    activity: str
    cpu_seconds: CpuSeconds
    share: float


class RankDifference(Struct, frozen=True):
    rank: int
    function: str
    share: float  # of that rank's sampled time
    others_share: float  # the mean of the other ranks'


class Functions(Struct, frozen=True, kw_only=True):
    samples: int
    cpu_seconds: CpuSeconds  # in user space, where the samples are taken
    activities: dict[str, float]  # their shares
    top: list[TopFunction]
    calls: list[LibraryCall]
    python: list[TopFunction]
    python_reach: float = 1.0  # the share of `cpu_seconds`, from the start, that those lines cover
    differences: list[RankDifference]  # the greatest first

    @property
    def outside_mpi(self) -> list[TopFunction]:
        return [function for function in self.top if function.activity != "mpi"]

    @property
    def working_lines(self) -> list[TopFunction]:
        """The Python lines that did more than call MPI."""
        return [line for line in self.python if line.activity != "mpi"]
