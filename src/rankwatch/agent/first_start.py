"""Loads the kernels. Those that are not in their cache are compiled first, with a progress bar on a terminal."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from numba.core.event import Event, Listener, install_listener

from rankwatch.detect.warm_up import warm_up
from rankwatch.kernel_cache import can_keep_kernels
from rankwatch.kernels import kernel_count
from rankwatch.sources.own_memory import release_compiler_pages
from rankwatch.sources.schedstat import warm_up_reading
from rankwatch.sources.tlb import evict_translations
from rankwatch.store.models import load_model

_COMPILE_HERE = "RANKWATCH_COMPILED"  # for a test under an emulator, which a child would leave


class _NotCachedError(Exception):
    pass


class _BeforeCompiling(Listener):
    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action

    def on_start(self, event: Event) -> None:
        if event.data["dispatcher"].py_func.__module__.startswith("rankwatch."):  # numba compiles its own functions too
            self._action()

    def on_end(self, event: Event) -> None:
        pass


def load_kernels() -> None:
    """A child does the compiling, because the compiler keeps about 120 MiB, for which a job would be charged."""
    with suppress(_NotCachedError):
        _call_each_kernel(on_miss=_refuse)
        return
    if _COMPILE_HERE not in os.environ and can_keep_kernels():
        command = [sys.executable, "-P", "-m", "rankwatch.agent.first_start"]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=False)
    compile_kernels()


def compile_kernels() -> None:
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # or it would leave a thread behind
    shape = "rankwatch: compiling, which is needed only once: {percentage:3.0f}% |{bar:30}| {elapsed}"
    with tqdm(total=kernel_count(), bar_format=shape, delay=1, leave=False, disable=not os.isatty(2)) as bar:
        _call_each_kernel(on_miss=lambda: bar.update(bar.n < kernel_count()))


def _refuse() -> None:
    raise _NotCachedError


def _call_each_kernel(on_miss: Callable[[], object]) -> None:
    release_compiler_pages()
    try:
        with install_listener("numba:compile", _BeforeCompiling(on_miss)):
            warm_up(load_model())
            warm_up_reading()
            evict_translations(None)
    finally:
        release_compiler_pages()


if __name__ == "__main__":
    compile_kernels()
