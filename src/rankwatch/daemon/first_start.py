"""Compiles the kernels that are not in their cache, without keeping the compiler's memory."""

import os
import sys

_RESTARTS = "RANKWATCH_COMPILED"
_MAX_RESTARTS = 2


def compile_kernels() -> None:
    """After compiling half of them, the process starts anew under the same pid, and finds them in the cache."""
    sys.modules["scipy"] = None  # type: ignore[assignment]  # numba would load it, at 15 MiB, for linear algebra
    from rankwatch.detect.kernels import any_newly_cached
    from rankwatch.detect.warm_up import warm_up
    from rankwatch.sensors.tlb import evict_translations
    from rankwatch.store.models import load_model

    restarts = len(os.environ.pop(_RESTARTS, ""))

    def restart_if_compiled() -> None:
        if restarts < _MAX_RESTARTS and any_newly_cached():
            os.execve(
                sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {_RESTARTS: "." * (restarts + 1)}
            )

    warm_up(load_model(), restart_if_compiled)
    evict_translations(None)
    restart_if_compiled()
