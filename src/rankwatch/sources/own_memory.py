"""The memory of rankwatch's own processes, which counts against a job's limit where they run inside the job."""

import ctypes
import mmap
from contextlib import suppress
from pathlib import Path


def release_compiler_pages() -> None:
    """Unmaps the 50 MiB of LLVM's code that loading kernels runs through. What is needed again comes from its file."""
    libc = ctypes.CDLL(None)
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        if b" r-xp " in line and b"/libllvmlite" in line:
            start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
    libc.malloc_trim(0)


def die_first_for_memory() -> None:
    """Has the kernel kill this process and its children before any rank. It needs no privilege."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
