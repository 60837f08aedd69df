"""What the threads of jobs were running when they were sampled. It is already named, so a replay needs no binaries."""

import re
from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct

MAX_FRAMES = 128
MAX_NAME = 160
MAX_PATH = 400
# Not the user's. A name in angle brackets is as a rule of code that Python or a package has generated.
PYTHON_PACKAGE = re.compile(r"<(?!string>|stdin>).*|.*/(site-packages|dist-packages|lib(64)?/python[\d.]+t?)/.*")
INTERPRETER = re.compile(r"(lib)?python[\d.]*t?(\.so.*)?")  # the name of its file

Index = Annotated[int, Meta(ge=0)]
CpuSeconds = Annotated[float, Meta(ge=0, le=1e15)]


class Activity(IntEnum):
    """What a sampled stack was doing. Each sample has exactly one. Traces store the numbers."""

    COMPUTING = 0
    MPI = 1  # inside an MPI call other than MPI-IO
    FILE = 2  # formatting, parsing, or inside an I/O library
    FILE_CALL = 3  # in libc's wrapper of a system call on an open file
    SPINNING = 4  # waiting on a core for other threads: OpenMP, a BLAS thread pool, a spin lock
    ALLOCATOR = 5
    GARBAGE_COLLECTION = 6
    OPENING = 7  # or closing or looking up a file, in libc or in a library
    MPI_FILE = 8


class Function(Struct, frozen=True, array_like=True, gc=False):
    name: Annotated[str, Meta(max_length=MAX_NAME)]  # demangled; empty if no symbol covers the address
    path: Annotated[str, Meta(max_length=MAX_PATH)]  # of the program, library or Python file, if there is one

    @property
    def file(self) -> str:
        return self.path.rpartition("/")[2]


class Stack(Struct, frozen=True, array_like=True, gc=False):
    """The innermost frame comes first. A deep stack lacks its outermost frames."""

    pid: int
    tid: int
    activity: Activity
    seconds: CpuSeconds  # the CPU time that it stands for
    functions: Annotated[tuple[Index, ...], Meta(min_length=1, max_length=MAX_FRAMES)]  # in `StackSamples.functions`
    places: tuple[Index, ...]  # for each frame, its address as its file counts it, or its Python line
    own: int = -1  # the innermost frame of the user's own code, if it has one
    site: int = -1  # the frame that called MPI, if that is a library's and the user's code called the library


class StackSamples(Struct, frozen=True, tag="samples", omit_defaults=True):
    """The samples taken since the last such record."""

    now_ns: int
    activities: list[tuple[int, int, Activity, CpuSeconds]] = []  # pid, tid, activity, user CPU seconds
    problem: Annotated[str, Meta(max_length=400)] | None = None  # why sampling is impossible here
    functions: list[Function] = []
    stacks: list[Stack] = []
    python_stacks: list[Stack] = []  # a second view of the same time, so they are not part of `activities`

    def __post_init__(self) -> None:
        for stack in (*self.stacks, *self.python_stacks):
            frames = len(stack.functions)
            if (
                max(stack.functions) >= len(self.functions)
                or len(stack.places) != frames
                or not stack.site <= stack.own < frames
            ):
                raise ValueError("a stack names a function or a frame that is not there")
