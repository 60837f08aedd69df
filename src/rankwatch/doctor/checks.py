"""Checks the chain from a job to a subscriber, link by link."""

import http.client
import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from errno import EACCES
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct

from rankwatch.agent.settings.config import Config, load_config
from rankwatch.doctor.counting import counting
from rankwatch.doctor.mpi_support import daemon_hears_job, mpi_support
from rankwatch.launch.native import SHIM, native_path
from rankwatch.records.errors import RankwatchError
from rankwatch.records.status import Status
from rankwatch.sources import privileged_helper as helper
from rankwatch.sources.sampling.perf_event import paranoia, why_refused
from rankwatch.sources.sampling.sampler import why_impossible
from rankwatch.store.status_file import read_status
from rankwatch.wording.text import counted, printable

NO_CONFIG = "there is no file, so the defaults hold"

_PATIENCE_SECONDS = 10.0
_ENROOT_CONFIG = "/etc/enroot"

_MODEL_MEND = "another model stands in; run `rankwatch refresh`, or its --rollback"
_MENDS = {
    "config": "mend the file, then `systemctl reload rankwatch` or restart it",
    "history": "free some room there, and let the daemon write there",
    "job_folder": "mount it, and let the daemon write there (ReadWritePaths=)",
    "traces": "mount it, and let the daemon write there (ReadWritePaths=)",
    "faults_model": _MODEL_MEND,
    "codes_model": _MODEL_MEND,
    "status": "free some room there",
}


class Finding(Struct, frozen=True):
    link: str
    state: Literal["ok", "note", "broken"]
    detail: str

    def __str__(self) -> str:
        return printable(f"{self.state:7} {self.link:13} {self.detail}")


class _NoteError(RankwatchError):
    """Something optional is missing."""


def usable_config(path: Path | None, flags: dict[str, str]) -> tuple[Config, Finding]:
    try:
        return load_config(path, flags), Finding("config", "ok", str(path or NO_CONFIG))
    except (RankwatchError, OSError) as error:
        return load_config(None, flags), Finding("config", "broken", str(error))


def examine(
    path: Path | None, flags: dict[str, str], environment: Mapping[str, str], mpi: bool, self_test: bool
) -> Iterator[Finding]:
    config, finding = usable_config(path, flags)
    yield finding
    yield _check("shim", partial(_shim, environment))
    yield _check("slurm", _slurm)
    if _has_pyxis():
        yield _check("pyxis", partial(_enroot_mounts, environment))
    yield _check("kernel", _kernel)
    yield _check("sampling", _sampling)
    counts, which = counting(environment)
    yield Finding("counters", "ok" if counts else "note", which)
    yield _check("helper", partial(_helper, config))
    if mpi:
        yield _check("mpi_library", partial(mpi_support, environment))
    if self_test:
        yield from _self_test(environment)
    try:
        status = read_status(config.socket)
    except (RankwatchError, OSError) as error:
        yield Finding("daemon", "note" if self_test else "broken", f"{error}; `rankwatch run` needs no daemon")
        return
    yield Finding("daemon", "ok", f"pid {status.pid} is watching {counted(len(status.jobs), 'job')}")
    yield _check("socket", partial(_socket, config))
    yield _check("culprits", partial(_culprits, status))
    for link, test in (("metrics", _metrics), ("subscribers", _publishing), ("history", _history)):
        if link not in status.problems:
            yield _check(link, partial(test, status))
    for part, problem in status.problems.items():
        if part in status.repaired:
            yield Finding(part, "note", problem)
        else:
            yield Finding(part, "broken", f"{problem}; {_MENDS.get(part, 'see `journalctl -u rankwatch`')}")
    if mpi:
        yield _check("mpi", partial(daemon_hears_job, config.socket, environment))


def _self_test(environment: Mapping[str, str]) -> Iterator[Finding]:
    from rankwatch.doctor.self_test import SelfTest  # which loads numba

    with tempfile.TemporaryDirectory(prefix="rankwatch-") as folder:
        tests = SelfTest(Path(folder), environment)
        for test in (tests.stolen_core, tests.probes, tests.cost):
            yield _check(test.__name__, test)


def _check(link: str, test: Callable[[], str]) -> Finding:
    try:
        return Finding(link, "ok", test())
    except _NoteError as error:
        return Finding(link, "note", str(error))
    except (RankwatchError, OSError, subprocess.SubprocessError) as error:
        return Finding(link, "broken", str(error))


def _shim(environment: Mapping[str, str]) -> str:
    shim = native_path(SHIM)
    trial = subprocess.run(["/bin/true"], env={"LD_PRELOAD": str(shim), "LD_BIND_NOW": "1"}, capture_output=True)
    if trial.returncode or trial.stderr:
        raise RankwatchError(f"{shim} does not load: {os.fsdecode(trial.stderr).strip()}; install rankwatch again")
    if environment.get("RANKWATCH_DISABLE", "0") not in ("", "0"):
        raise _NoteError("RANKWATCH_DISABLE is set, so jobs from this shell are not watched; unset it")
    return f"{shim} loads"


def _slurm() -> str:
    if not shutil.which("scontrol"):
        raise _NoteError(
            "there is no Slurm here; see docs/operators/schedulers.md, or set LD_PRELOAD=$(rankwatch shim-path)"
        )
    try:
        command = ["scontrol", "show", "config"]
        shown = subprocess.run(command, capture_output=True, check=True, timeout=3, errors="replace").stdout
    except subprocess.SubprocessError:
        raise _NoteError("`scontrol show config` does not answer, so the hooks were not checked") from None
    for hook, loss in (("TaskProlog", "jobs do not get the shim"), ("Epilog", "unwatched jobs are not counted")):
        scripts = [Path(name) for name in re.findall(rf"^{hook}(?:\[\d+\])? *= *(/.*)$", shown, re.MULTILINE)]
        files = [file for script in scripts for file in script.parent.glob(script.name)]
        if not any(os.access(file, os.X_OK) and b"rankwatch" in file.read_bytes().lower() for file in files):
            error = RankwatchError if hook == "TaskProlog" else _NoteError
            raise error(f"Slurm's {hook} does not run ours, so {loss}; see docs/operators/schedulers.md")
    return "its TaskProlog and Epilog run ours"


def _has_pyxis() -> bool:
    """srun lists the flags of its plugins, wherever they are configured."""
    try:
        return b"[pyxis]" in subprocess.run(["srun", "--help"], capture_output=True, timeout=3).stdout
    except (OSError, subprocess.SubprocessError):
        return False


def _enroot_mounts(environment: Mapping[str, str]) -> str:
    folder = Path(environment.get("ENROOT_SYSCONF_PATH") or _ENROOT_CONFIG, "mounts.d")
    for file in sorted(folder.glob("*.fstab")):
        if re.search(rb"^[^#\n]*\s/run/rankwatch-container\s", file.read_bytes(), re.MULTILINE):
            return f"{file} mounts our TaskProlog into its containers"
    raise _NoteError(
        "Slurm fails a container's task if it finds no TaskProlog inside; "
        f"`cp /opt/rankwatch/slurm/enroot.fstab {folder}/50-rankwatch.fstab`"
    )


def _kernel() -> str:
    schedstat = Path("/proc/self/schedstat")
    if not schedstat.exists() or schedstat.read_text().split() == ["0", "0", "0"]:
        raise RankwatchError("it keeps no scheduler statistics; use a kernel built with CONFIG_SCHED_INFO")
    return "it keeps scheduler statistics"


def _sampling() -> str:
    if problem := why_impossible():
        raise _NoteError(f"summaries will name no functions, and will count formatting as computing: {problem}")
    if not os.geteuid() and (level := paranoia() or 0) > 2:
        remedy = why_refused(PermissionError(EACCES, ""), level)
        raise _NoteError(f"root may sample stacks, but users may be refused: {remedy}")
    return "stacks can be sampled"


def _helper(config: Config) -> str:
    path = Path(config.helper_socket)
    if helper.answers(path):
        return f"it answers at {path}"
    if path.exists() and not os.access(path, os.W_OK):
        raise _NoteError(f"only the daemon's user and root may try {path}")
    raise _NoteError(
        "with it, a daemon that is not root tells cpu from mem better, and samples jobs' stacks; "
        "where the service is installed, `systemctl enable --now rankwatch-helper.socket`"
    )


def _socket(config: Config) -> str:
    path = Path(config.socket).absolute()
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(_PATIENCE_SECONDS)
        try:
            peer.connect(config.socket)
        except OSError as error:
            raise RankwatchError(f"cannot connect to {path}: {error.strerror or error}; restart the daemon") from None
    for part, needed in ((path, 0o002), *((folder, 0o001) for folder in path.parents)):
        if not part.stat().st_mode & needed:
            raise _NoteError(f"other users' jobs cannot reach it; `chmod o+{'w' if part == path else 'x'} {part}`")
    return f"every user can connect to {path}"


def _culprits(status: Status) -> str:
    if not status.sees_other_users:
        raise RankwatchError(
            "/proc hides other users' processes from the daemon; drop ProtectProc=, "
            "or add the group in /proc's gid= option to SupplementaryGroups="
        )
    return "the daemon sees other users' processes"


def _metrics(status: Status) -> str:
    host, _, port = status.metrics.rpartition(":")
    try:
        with closing(http.client.HTTPConnection(host, int(port), timeout=_PATIENCE_SECONDS)) as server:
            server.request("GET", "/metrics")
            if b"rankwatch_faults_total" not in server.getresponse().read():
                raise http.client.HTTPException("something else answers")
    except (OSError, http.client.HTTPException) as error:
        raise RankwatchError(f"cannot scrape {status.metrics}: {error}; restart the daemon") from None
    if host in ("127.0.0.1", "::1", "localhost"):
        raise _NoteError(f"served on {status.metrics}, to this node only; set `metrics` for a Prometheus elsewhere")
    return f"served on {status.metrics}"


def _publishing(status: Status) -> str:
    kind, _, address = status.publish.partition("://")
    host, _, port = address.rpartition(":")
    try:
        if kind == "tcp":
            peer = socket.create_connection((host.strip("[]"), int(port)), _PATIENCE_SECONDS)
        else:
            (peer := socket.socket(socket.AF_UNIX)).settimeout(_PATIENCE_SECONDS)
            peer.connect(re.sub("^@", "\0", address))
        with peer:
            if peer.recv(1) != b"\xff":
                raise OSError("what answers is not ZeroMQ")
    except OSError as error:
        raise RankwatchError(f"cannot reach {status.publish}: {error}; restart the daemon") from None
    return f"alerts are published on {status.publish}"


def _history(status: Status) -> str:
    if not status.state:
        raise _NoteError("none is kept, and alerts open at a crash are never closed; set `state`")
    return f"kept in {status.state}"
