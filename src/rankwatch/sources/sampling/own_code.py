"""Finds in a stack where the user's code called a library."""

import re
from collections.abc import Sequence
from functools import lru_cache

from rankwatch.sources.sampling.activities import Role
from rankwatch.sources.sampling.unwinding import Frame

_LIBRARIES = re.compile(
    r"lib(m|mvec|dl|stdc\+\+|c\+\+|gcc_s|gfortran|quadmath|imf|svml|ifcore\w*|z)[-.].*"
    r"|lib(scipy_)?(petsc|slepc|HYPRE|hypre|scalapack|blacs|c?blas|openblas|flexiblas|blis|lapack|mkl|fftw|elpa|[sdcz]mumps"
    r"|mumps|superlu|trilinos|p4est|parmetis|ptscotch|sundials|boost|caf_|uc[pstm]\.|fabric|python).*"
    r"|python[\d.]*|.*\.cpython-.*|.*\.abi3\.so"
)
_COMMUNICATION_AND_FILES = (Role.MPI, Role.MPI_FILE, Role.FILE, Role.FILE_CALL, Role.OPENING)


@lru_cache(maxsize=1024)
def _is_library(path: str) -> bool:
    return not path or bool(_LIBRARIES.fullmatch(path.rpartition("/")[2]))


def own_frame(frames: Sequence[Frame]) -> int:
    """The innermost frame of the user's code, or -1. Frames within an MPI or file call never count as the user's."""
    own = -1
    for index in range(len(frames) - 1, -1, -1):
        role, function = frames[index].role, frames[index].function
        if role in _COMMUNICATION_AND_FILES:
            break
        if role is Role.OTHER and not _is_library(function.path) and not _is_entry(frames, index):
            own = index
    return own


def _is_entry(frames: Sequence[Frame], index: int) -> bool:
    """A program's `_start`, which only calls libc."""
    return index > 0 and frames[index - 1].function.name.startswith("__libc_start")


def library_site(frames: Sequence[Frame], own: int) -> int:
    """The frame of a library that called MPI on behalf of the user's code, or -1."""
    in_mpi = [index for index in range(own) if frames[index].role in (Role.MPI, Role.MPI_FILE)]
    return in_mpi[-1] + 1 if in_mpi and in_mpi[-1] + 1 < own else -1
