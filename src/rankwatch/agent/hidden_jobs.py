"""Whether the site hides users' jobs from one another, so that `ps` or `squeue` tells less than it does elsewhere."""

import glob
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rankwatch.background import Background
from rankwatch.boundary import Boundary
from rankwatch.sources import procfs

# The last is where a slurmd without a config of its own keeps the controller's.
SLURM_CONFIGS = ("/etc/slurm/slurm.conf", "/usr/local/etc/slurm.conf", "/run/slurm/conf/slurm.conf")

_CHECK_SECONDS = 60.0
_MAX_INCLUDE_DEPTH = 4
_HIDEPID = re.compile(r"^\S+ /proc proc \S*\bhidepid=(?!0|off)")
_PRIVATE_JOBS = re.compile(r"\bPrivateData\s*=\s*\S*\b(jobs?|all)\b", re.IGNORECASE)
_INCLUDE = re.compile(r"\s*include\s+(\S+)", re.IGNORECASE)


class HiddenJobs:
    """The check is repeated, since slurmd may start later. It runs on a thread, since reading a file may hang."""

    def __init__(self, boundary: Boundary) -> None:
        self._check([])
        self._checks: Background[None] = Background("hidden_jobs", self._check, 4, boundary)

    def __call__(self) -> bool:
        if time.monotonic() - self._checked > _CHECK_SECONDS:
            self._checks.poke()
        return self._hidden

    def _check(self, _pokes: list[None]) -> None:
        self._checked = time.monotonic()
        self._hidden = _proc_hides_processes() or _slurm_hides_jobs()


def _proc_hides_processes() -> bool:
    """By the mount's options, because the daemon itself may be in the group that sees all."""
    return any(map(_HIDEPID.match, _lines(procfs.PROC / "self/mounts")))


def _slurm_hides_jobs() -> bool:
    paths = [os.environ["SLURM_CONF"]] if os.environ.get("SLURM_CONF") else SLURM_CONFIGS
    return any(_PRIVATE_JOBS.search(line) for path in paths for line in _slurm_lines(Path(path), _MAX_INCLUDE_DEPTH))


def _slurm_lines(path: Path, depth: int) -> Iterator[str]:
    for line in _lines(path):
        yield (line := line.partition("#")[0])
        if depth and (include := _INCLUDE.match(line)):
            for name in glob.iglob(include[1].replace("%c", "*"), root_dir=path.parent):  # noqa: PTH207
                yield from _slurm_lines(path.parent / name, depth - 1)


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(errors="replace").splitlines()
    return []
