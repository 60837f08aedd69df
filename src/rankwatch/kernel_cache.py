"""Where compiled kernels are kept.

numba's own cache will not do. It passes over a folder that it cannot write, loads one that anybody can, and misses a
change in another file's kernel or constant, both of which are compiled into the caller. numba has no public
way to supply another cache, so pyproject.toml admits only the releases whose internals are known to fit.
"""

import hashlib
import io
import os
import pickle
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime.nrt import rtsys
from numba.core.serialize import dumps

from rankwatch.files.drafts import Draft

PACKAGE = Path(__file__).resolve().parent
README = b"Compiled kernels. `python -m rankwatch.precompile` makes them again.\n"
_SEAL_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True, slots=True)
class Folder:
    """Loading a kernel runs its code, so a folder or a file that anyone but these owners can write is refused."""

    path: Path
    owners: tuple[int, ...]

    def read(self, name: str) -> bytes:
        with self._opened() as folder, open(name, "rb", opener=partial(os.open, dir_fd=folder)) as file:
            self._check(file.fileno())
            return file.read()

    def write(self, name: str, content: bytes) -> None:
        """By rename, since processes on many nodes may be reading and writing the same kernel."""
        self.path.mkdir(0o755, parents=True, exist_ok=True)
        with self._opened() as folder, Draft(Path(name), 0o644, folder) as draft:
            draft.write(content)
            draft.commit()

    @contextmanager
    def _opened(self) -> Iterator[int]:
        """Whoever can write a folder further up cannot swap this one once it is open and checked."""
        folder = os.open(self.path, os.O_PATH | os.O_DIRECTORY)
        try:
            self._check(folder)
            yield folder
        finally:
            os.close(folder)

    def _check(self, descriptor: int) -> None:
        found = os.fstat(descriptor)
        if found.st_uid not in self.owners or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(f"other users can write in {self.path}")


def installed_folder() -> Folder:
    """The installation's owner can change its Python code too, so trusting them adds nothing."""
    return Folder(PACKAGE / "__pycache__" / "kernels", (0, os.geteuid(), PACKAGE.stat().st_uid))


@cache
def _folders() -> list[Folder]:
    """In the order of trying. NUMBA_CACHE_DIR replaces the user's folder, and the installation's if it is writable."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    name = f"rankwatch-{_digest(PACKAGE).hex()[:16]}"
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (raises without a home)
    own = Folder(Path(chosen or Path(caches, "numba"), name), (0, os.geteuid()))
    return [own] if chosen and os.access(PACKAGE, os.W_OK, effective_ids=True) else [installed_folder(), own]


def can_keep_kernels() -> bool:
    for folder in _folders():
        with suppress(OSError):
            folder.write("README", README)
            return True
    return False


class _Unpickler(pickle.Unpickler):
    """numba would import each of its modules that a kernel was compiled from, and with them SciPy, only to give
    compiled code globals that it never reads.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if (module, name) == ("numba.core.environment", "_rebuild_env"):
            return lambda home, *rest: found("numba" if str(home).startswith("numba.") else home, *rest)
        return found


class KernelCache(NullCache):
    """One kernel's files, one for each list of argument types. Each begins with a seal, which is a hash of the rest and
    of all that it was compiled from. So a stale file is as good as a damaged one, and is written over.
    """

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._name = f"{dispatcher.py_func.__module__}.{dispatcher.py_func.__qualname__}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # `refresh` would also import all that compiling needs, and SciPy
        name = self._file_name(sig, target_context)
        for folder in _folders():
            try:
                content = folder.read(name)
            except OSError:
                continue
            seal, pickled = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
            if seal == self._seal(name, pickled):
                return CompileResult._rebuild(target_context, *_Unpickler(io.BytesIO(pickled)).load())
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            raise TypeError(f"{self._name} holds an address of this process; pass large arrays as arguments")
        name, pickled = self._file_name(sig, cres.target_context), dumps(cres._reduce())
        for folder in _folders():
            with suppress(OSError):
                folder.write(name, self._seal(name, pickled) + pickled)
                return

    def _file_name(self, sig: Any, context: Any) -> str:
        return f"{self._name}-{_digest(sig, context.codegen().magic_tuple(), sys.implementation.cache_tag).hex()[:16]}"

    def _seal(self, name: str, pickled: bytes) -> bytes:
        compiler = numba.__version__, llvmlite.__version__, np.__version__, vars(numba.config)["USING_SVML"]
        return hashlib.sha256(_digest(compiler, _origin(self._dispatcher), name) + pickled).digest()


@cache
def _origin(dispatcher: Any) -> bytes:
    """A digest of a kernel's options and code, and of each kernel and constant that it names."""
    function = dispatcher.py_func
    code = function.__code__
    return _digest(dispatcher.targetoptions, function.__defaults__, _described(code, function.__globals__))


def _described(value: Any, names: dict[str, Any]) -> object:
    if isinstance(value, CodeType):
        used = [*value.co_consts, *(names.get(name) for name in value.co_names)]
        return value.co_code, value.co_names, [_described(one, names) for one in used]
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return _origin(value) if hasattr(value, "py_func") else value


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()
