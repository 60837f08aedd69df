"""Splits `run` in two, so that a job which is short of memory loses its watcher, and never the other way round.

The first process stays small. It starts the job, passes signals on, and returns the job's exit code. Its child, the
watcher, does all else, and is what the kernel kills first. This module must import nothing that is large.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from rankwatch.launch.signals import PASSED_ON, SignalRelay
from rankwatch.records.errors import RankwatchError
from rankwatch.sources.memory_kills import kill_counter, memory_kills
from rankwatch.sources.own_memory import die_first_for_memory

HANG_EXIT_CODE = 75

_PR_SET_PDEATHSIG = 1
_BY_SIGKILL = (-signal.SIGKILL, 128 + signal.SIGKILL, signal.SIGKILL)  # as Python, a shell and MPICH's launcher give it


class JobStartError(RankwatchError):
    """The job never ran."""


class Remains(NamedTuple):
    """What is known of a job whose watcher gave no summary."""

    snapshot: bytes  # the watcher's last
    return_code: int
    interrupted_by: int | None
    out_of_memory: bool
    unix_time: float  # of the job's exit


class KeptJob:
    """The job as the watcher sees it."""

    def __init__(self, keeper: Connection, last: BinaryIO) -> None:
        self._keeper, self._last = keeper, last
        self.pid = 0
        self.returncode: int | None = None
        self.interrupted_by: int | None = None  # the first signal that asked for its end

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        for number in PASSED_ON:  # the watcher must last until the job has ended
            signal.signal(number, lambda *_: None)
        self._keeper.send((command, environment))
        if isinstance(answer := self._keeper.recv(), JobStartError):
            raise answer
        self.pid = answer

    def leave(self, snapshot: bytes) -> None:
        """What is known of the job so far, in case the watcher is killed. Empty once the summary has been given."""
        self._last.seek(0)
        self._last.write(snapshot)
        self._last.truncate()

    def poll(self) -> int | None:
        if self.returncode is None and self._keeper.poll():
            self.returncode, self.interrupted_by = self._keeper.recv()
        return self.returncode


def keep(
    watch: Callable[[KeptJob], int],
    tell_of_remains: Callable[[Remains], None],
    command: Sequence[str],
    environment: Mapping[str, str],
) -> int:
    """Returns in every process. `watch` gives 0, or HANG_EXIT_CODE.

    The watcher sends the command to start. `command` is started instead if the watcher is killed before that.
    """
    counter = kill_counter(os.getpid())
    kills, codes = memory_kills(counter), list[int]()
    (ours, theirs), last = Pipe(), os.fdopen(os.memfd_create("rankwatch-snapshot"), "r+b", buffering=0)
    if not (watcher := os.fork()):
        ours.close()
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        die_first_for_memory()
        return watch(KeptJob(theirs, last))
    theirs.close()
    waiter = threading.Thread(target=lambda: codes.append(_await_watcher(watcher, counter, kills)), daemon=True)
    waiter.start()
    try:
        command, environment = ours.recv()
    except EOFError:
        waiter.join()
        if codes[0] != -signal.SIGKILL:
            return codes[0] if codes[0] >= 0 else 128 - codes[0]
    except KeyboardInterrupt:
        waiter.join(2)  # from a terminal it has had the signal too, and is tidying up
        raise
    try:
        job = start(command, environment)
    except JobStartError as error:
        if codes:
            raise
        ours.send(error)
        waiter.join()
        return 1
    relay = SignalRelay(job)
    with suppress(OSError):
        ours.send(job.pid)
    code, exit_time = _await_job(job), time.time()
    with suppress(OSError):
        ours.send((code, relay.first))
    waiter.join()
    job.wait()
    # A rank's own status was not seen, so it takes both a kill besides the watcher's, and an exit that shows one.
    killed = memory_kills(counter) - kills
    out_of_memory = codes[0] == -signal.SIGKILL and killed > 1 and code in _BY_SIGKILL
    if out_of_memory:
        say(f"the job was killed too; while it ran, the kernel killed {killed} processes in its cgroup for memory")
    last.seek(0)
    if snapshot := last.read():
        if not (teller := os.fork()):  # so that the exit code comes back, whatever happens to the summary
            die_first_for_memory()
            tell_of_remains(Remains(snapshot, code, relay.first, out_of_memory, exit_time))
            return 0
        with suppress(ChildProcessError):
            os.waitpid(teller, 0)
    return HANG_EXIT_CODE if codes[0] == HANG_EXIT_CODE else code if code >= 0 else 128 - code


def start(command: Sequence[str], environment: Mapping[str, str], **streams: Any) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(command, env=environment, close_fds=False, **streams)
    except OSError as error:
        raise JobStartError(f"cannot start {command[0]}: {error.strerror}") from None


def say(line: str) -> None:
    print(f"rankwatch: {line}", file=sys.stderr, flush=True)


def _await_job(job: "subprocess.Popen[bytes]") -> int:
    """It is left a zombie, so that the watcher can still read its final counts."""
    with suppress(ChildProcessError):
        if end := os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT):
            return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status
    return job.wait()


def _await_watcher(pid: int, counter: Path | None, kills_before: int) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they must interrupt the main thread
    try:
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:  # the caller has SIGCHLD ignored
        return 1
    if code == -signal.SIGKILL and memory_kills(counter) > kills_before:
        say("memory ran out, so the watching gave way to the job, which goes on; ask for 120 MiB more to keep both")
    elif code < 0:
        say(f"watching stopped: {signal.strsignal(-code)}")
    return code
