"""A job under a daemon of its own, which needs no root."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from rankwatch.agent.loop import ticks
from rankwatch.agent.watcher import Watcher
from rankwatch.detect.engine import Output
from rankwatch.launch.embedded_judge import EmbeddedJudge, Reach
from rankwatch.launch.keeper import JobStartError, KeptJob, start
from rankwatch.launch.native import FAULT_LIBRARY, INNER_WRAPPERS, OUTER_WRAPPERS, SHIM, native_path
from rankwatch.launch.other_nodes import forwarded
from rankwatch.launch.srun_exports import with_exports
from rankwatch.records.model import Model
from rankwatch.records.settings import DetectionSettings
from rankwatch.sources.shims import raise_descriptor_limit
from rankwatch.store.trace import TRACE_NAME

_LATE_NODES_SECONDS = 2.5  # for the node agents of a job that was killed to tell of its end


def job_files(command: Sequence[str]) -> list[Path]:
    """The files that a command names. Behind a launcher, the real program and its input are among the arguments."""
    if not shutil.which(command[0], os.F_OK):
        remedy = "check its path" if "/" in command[0] else "load or install it, or give its path"
        raise JobStartError(f"cannot find a program named {command[0]}; {remedy}")
    names = [name for word in command for name in (word, word.partition("=")[2], shutil.which(word)) if name]
    return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113 (a word may be too long for a name)


def missing_folders(folder: Path) -> list[Path]:
    """The folders that recording into this one would make, the innermost first."""
    return [path for path in (folder, *folder.parents) if not path.exists()]


class PrivateDaemon:
    def __init__(self, watcher: Watcher, folder: Path) -> None:
        self.watcher = watcher
        self.folder = folder  # private, and with a path that is short enough for sockets
        self.embedded_judge: EmbeddedJudge | None = None

    def launch(
        self, command: Sequence[str], environment: Mapping[str, str], output: IO[Any], injectable: bool = False
    ) -> "subprocess.Popen[bytes]":
        """The job gets a process group of its own."""
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "process_group": 0}
        job = start(*self.watched(command, environment, injectable), **streams)
        raise_descriptor_limit()  # only now, so that the job keeps the limit that it would have had
        return job

    def watched(
        self, command: Sequence[str], environment: Mapping[str, str], injectable: bool
    ) -> tuple[Sequence[str], Mapping[str, str]]:
        """The command and the environment with which a job is watched by this daemon."""
        callers, environment = environment, _put_first(environment, "ASAN_OPTIONS", "verify_asan_link_order=0")
        environment["RANKWATCH_SOCKET"] = str(self.folder / "socket")
        if injectable:
            environment["RANKWATCH_FAULT_FOLDER"] = str(self.folder)
        for library in reversed([OUTER_WRAPPERS, SHIM, INNER_WRAPPERS, FAULT_LIBRARY] if injectable else [SHIM]):
            environment = self.preloading(library, environment)
        if self.embedded_judge and self.embedded_judge.agent_config:
            environment = forwarded({**environment, **self.embedded_judge.agent_config.variables()})
        return with_exports(command, callers, environment)

    def follow(self, job: "subprocess.Popen[bytes] | KeptJob") -> Iterator[list[Output]]:
        """Yields what each tick gives, until the job has exited and its alerts have closed."""
        yield from ticks(self.watcher, lambda: job.poll() is None)
        yield self.watcher.step() + self.watcher.abandon_jobs()
        if judge := self.embedded_judge:
            until = time.monotonic() + _LATE_NODES_SECONDS
            yield from ticks(self.watcher, lambda: judge.awaits_nodes and time.monotonic() < until)
        yield self.watcher.close_alerts()

    def preloading(self, name: str, environment: Mapping[str, str]) -> dict[str, str]:
        library = native_path(name)
        if {" ", ":"} & set(str(library)):  # LD_PRELOAD splits at both, and has no quoting
            (self.folder / name).symlink_to(library)
            library = self.folder / name
        return _put_first(environment, "LD_PRELOAD", str(library))


def _put_first(environment: Mapping[str, str], name: str, value: str) -> dict[str, str]:
    return {**environment, name: ":".join(filter(None, [value, environment.get(name)]))}


@contextmanager
def _own_folder(parent: str | None) -> Iterator[Path]:
    """A shell in a session of its own removes it when its pipe closes, which even `kill -9` brings about."""
    folder = tempfile.mkdtemp(prefix="rankwatch-", dir=parent)
    command = ["/bin/sh", "-c", 'trap "" HUP INT TERM; read _; exec rm -rf -- "$0"', folder]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, env={"PATH": os.defpath}, **quiet):
        yield Path(folder)


@contextmanager
def private_daemon(
    model: Model, record: Path | None = None, reach: Reach | None = None, **changes: Any
) -> Iterator[PrivateDaemon]:
    """With a `reach`, it has a judge, and so answers for the job's other nodes too."""
    settings = DetectionSettings(host=socket.gethostname(), **changes)
    # Schedulers set TMPDIR to paths that are too long for a socket.
    parent = None if len(os.fsencode(tempfile.gettempdir())) < 70 else "/tmp"
    new_folders = missing_folders(record) if record else []
    try:
        with ExitStack() as stack:
            folder = stack.enter_context(_own_folder(parent))
            watcher = Watcher(
                folder / "socket", settings, model, record, own_run=str(folder / "socket"), judged=bool(reach)
            )
            daemon = PrivateDaemon(stack.enter_context(closing(watcher)), folder)
            daemon.embedded_judge = stack.enter_context(closing(EmbeddedJudge(watcher, reach))) if reach else None
            yield daemon
    except JobStartError:
        if record:  # a trace of nothing would be in the way of the next try
            with suppress(OSError):
                (record / TRACE_NAME).unlink()
                for new in new_folders:
                    new.rmdir()
        raise
