"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[_Function], _Function]:
    """numba's `njit`, cached. With no writable folder for its cache, numba would refuse even to be imported."""

    def compiled(function: _Function) -> _Function:
        try:
            return cast(_Function, njit(cache=True, **options)(function))
        except RuntimeError:
            return cast(_Function, njit(**options)(function))

    return compiled
