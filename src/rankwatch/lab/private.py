"""A job under a daemon of its own, which needs no root and opens no port."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, Any

from rankwatch.daemon.ingest import raise_descriptor_limit
from rankwatch.daemon.watcher import Watcher
from rankwatch.detect.detector import Output
from rankwatch.detect.model import Model
from rankwatch.lab.native import SHIM, native_path
from rankwatch.records.errors import RankwatchError
from rankwatch.records.settings import DetectionSettings

_POLL_SECONDS = 0.1


class PrivateDaemon:
    def __init__(self, watcher: Watcher, folder: Path) -> None:
        self.watcher = watcher
        self._folder = folder

    def launch(
        self, command: Sequence[str], environment: Mapping[str, str], output: IO[Any] | None = None
    ) -> "subprocess.Popen[bytes]":
        """Without `output`, the job gets all of our caller's streams."""
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output} if output else {}
        try:
            job = subprocess.Popen(command, env=self._preloading(environment), close_fds=False, **streams)
        except OSError as error:
            raise RankwatchError(f"cannot start {command[0]}: {error.strerror}") from None
        raise_descriptor_limit()  # only now, so that the job keeps the limit that it would have had
        return job

    def follow(self, job: "subprocess.Popen[bytes]") -> Iterator[list[Output]]:
        """Yields what each tick gives, until the job has exited and its alerts have closed."""
        while job.poll() is None:
            yield self.watcher.step(_POLL_SECONDS)
        yield self.watcher.step(0) + self.watcher.abandon_jobs() + self.watcher.close_alerts()

    def _preloading(self, environment: Mapping[str, str]) -> dict[str, str]:
        shim = native_path(SHIM)
        if {" ", ":"} & set(str(shim)):  # LD_PRELOAD splits at both, and has no quoting
            (self._folder / SHIM).symlink_to(shim)
            shim = self._folder / SHIM

        def ahead_of(name: str, value: str) -> str:
            return ":".join(filter(None, [value, environment.get(name)]))

        return {
            **environment,
            "RANKWATCH_SOCKET": str(self._folder / "socket"),
            "LD_PRELOAD": ahead_of("LD_PRELOAD", str(shim)),
            "ASAN_OPTIONS": ahead_of("ASAN_OPTIONS", "verify_asan_link_order=0"),
        }


@contextmanager
def private_daemon(model: Model, record: Path | None = None, proc_sampling: bool = True) -> Iterator[PrivateDaemon]:
    settings = DetectionSettings(host=socket.gethostname(), proc_sampling=proc_sampling)
    # Schedulers set TMPDIR to paths that are too long for a socket.
    parent = None if len(os.fsencode(tempfile.gettempdir())) < 70 else "/tmp"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rankwatch-", dir=parent)))
        yield PrivateDaemon(stack.enter_context(closing(Watcher(folder / "socket", settings, model, record))), folder)
