"""Many logs at once. A bad file costs only its own answer."""

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from joblib import Parallel, cpu_count, delayed
from tqdm import tqdm

from rankwatch.fingerprint.ipm.limits import MIB
from rankwatch.fingerprint.ipm.log import Log, LogError
from rankwatch.fingerprint.ipm.reading import read_log

PARALLEL_FROM_BYTES = 100 * MIB  # starting the workers takes about as long as reading half of this
_FILE_COST_BYTES = 32 << 10
_GZIP_EXPANSION = 15


def find_logs(paths: Sequence[Path]) -> list[Path]:
    """What cannot be listed or opened stays in the list, so that reading it reports why."""
    return [log for path in paths for log in (_walk(path) if os.path.isdir(path) else [path])]  # noqa: PTH112


def read_logs(paths: Sequence[Path]) -> Iterator[tuple[Path, Log | LogError]]:
    """In the order of `paths`."""
    results = _read_in_parallel(paths) if len(paths) > 1 else map(_read, paths)
    with tqdm(results, "reading", len(paths), leave=False, unit="log", disable=None, delay=0.5) as progress:
        yield from zip(paths, progress, strict=True)


def _walk(folder: Path) -> list[Path]:
    found: list[Path] = []
    visited = {str(parent) for parent in folder.resolve().parents}
    for parent, folders, files in os.walk(folder, True, lambda error: found.append(Path(error.filename)), True):
        if (real := os.path.realpath(parent)) in visited:  # a link may lead back up
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        visible = (Path(parent, name) for name in files if not name.startswith("."))
        found.extend(path for path in visible if not _is_special(path))  # a FIFO would block for ever
    return sorted(found)


def _is_special(path: Path) -> bool:
    try:
        return not stat.S_ISREG(path.stat().st_mode)
    except OSError:
        return False


def _work_bytes(path: Path) -> int:
    try:
        return _FILE_COST_BYTES + path.stat().st_size * (_GZIP_EXPANSION if path.suffix == ".gz" else 1)
    except OSError:
        return 0


def _read_in_parallel(paths: Sequence[Path]) -> Iterator[Log | LogError]:
    workers = min(cpu_count(), len(paths))
    if workers == 1 or sum(map(_work_bytes, paths)) < PARALLEL_FROM_BYTES:
        yield from map(_read, paths)
        return
    # A worker has other descriptors, so /dev/stdin and a shell's <(...) can only be opened here.
    here = [_is_special(path) or str(path).startswith(("/dev/stdin", "/dev/fd/", "/proc/")) for path in paths]
    folder = Path.cwd()
    results = Parallel(workers, return_as="generator")(
        delayed(_read_from)(folder, path) for path, local in zip(paths, here, strict=True) if not local
    )
    for path, local in zip(paths, here, strict=True):
        yield _read(path) if local else next(results)
    yield from results


def _read_from(folder: Path, path: Path) -> Log | LogError:
    os.chdir(folder)  # joblib reuses workers, which may have started in another one
    return _read(path)


def _read(path: Path) -> Log | LogError:
    try:
        return read_log(path)
    except LogError as error:
        return LogError(str(error))  # without the traceback, whose frames hold the file's text
