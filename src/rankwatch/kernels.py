"""How kernels are compiled."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import config, njit

from rankwatch.kernel_cache import KernelCache

_Function = TypeVar("_Function", bound=Callable[..., Any])
_caches: list[KernelCache] = []

# Code for the architecture's first CPU runs on every node, so one compilation serves a whole cluster. numba fixes its
# target when it meets its first function.
os.environ.update(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
config.reload_config()


def kernel(allocates: bool = False, entry: bool = False, **options: Any) -> Callable[[_Function], _Function]:
    """numba's `njit`, cached. One whose name begins with `_`, and that is no `entry`, is for other kernels only.

    Counting references and wrapping for Python take most of the time to run and to compile, so both are left out
    where they can be.
    """

    def compiled(function: _Function) -> _Function:
        if vars(config)["DISABLE_JIT"]:
            return function
        inner = function.__name__.startswith("_") and not entry
        flags: dict[str, Any] = {
            "_nrt": allocates,
            "no_cpython_wrapper": inner,
            "no_cfunc_wrapper": True,
            "error_model": "numpy",
        }
        dispatcher = njit(**flags, **options)(function)
        dispatcher._cache = KernelCache(dispatcher)
        _caches.append(dispatcher._cache)
        return cast(_Function, dispatcher)

    return compiled


def kernel_count() -> int:
    return len(_caches)
