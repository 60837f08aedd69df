"""The Python line of a rank that makes no progress. py-spy reads it from outside, without pausing the rank."""

import os
import subprocess
import sysconfig
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rankwatch.records.inputs import Position
from rankwatch.records.samples import PYTHON_PACKAGE
from rankwatch.sources.procfs import PROC

_SECONDS = 3
_MAX_REMEMBERED = 4096
_MAX_NAME = 120
_FEW_RANKS = 4


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int


class _Stack(msgspec.Struct):
    os_thread_id: int | None
    frames: list[_Frame]


class PythonStacks:
    """Only for the user's own ranks, so that one user's memory is never parsed with another's rights."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "python_stacks")
        self._asked: dict[int, tuple[tuple[int, bool], Future[str | None]]] = {}  # by pid

    def add_to(self, positions: list[Position], ask: bool = True) -> list[Position]:
        """What has been found so far. The rest is there at a later call."""
        if len(self._asked) > _MAX_REMEMBERED:
            self._asked.clear()
        # Where most ranks compute, it is a long step. Reading them all at each step would take a core from the job.
        computing = {at.pid for at in positions if not (at.inside or at.stopped or at.polled_ns > at.moved_ns)}
        spared = computing if len(computing) > max(len(positions) / 2, _FEW_RANKS) else set()
        return [replace(at, source=self._source(at, ask and at.pid not in spared)) for at in positions]

    def _source(self, at: Position, ask: bool) -> str | None:
        moment = at.moved_ns, at.inside and at.polled_ns <= at.moved_ns
        asked_at, answer = self._asked.get(at.pid, (None, None))
        if answer and asked_at == moment:
            return answer.result() if answer.done() else None
        if answer:  # the rank has moved on, and with many ranks such requests would pile up
            self._asked.pop(at.pid)[1].cancel()
        if ask and at.thread == 0:
            self._asked[at.pid] = moment, self._pool.submit(_line_of, at.pid)
        return None


def _line_of(pid: int) -> str | None:
    with suppress(OSError, subprocess.SubprocessError, msgspec.DecodeError):
        maps = PROC / f"{pid}/maps"
        if maps.stat().st_uid == os.getuid() and b"/mpi4py/" in maps.read_bytes():
            spy = Path(sysconfig.get_path("scripts"), "py-spy")
            command = [str(spy), "dump", "--nonblocking", "--json", "--pid", str(pid)]
            dump = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=_SECONDS)
            stacks = msgspec.json.decode(dump.stdout, type=list[_Stack])
            main = next((stack for stack in stacks if stack.os_thread_id == pid), stacks[-1] if stacks else None)
            return _own_line([frame for frame in main.frames if "/mpi4py/" not in frame.filename] if main else [])
    return None


def _own_line(frames: list[_Frame]) -> str | None:
    """The innermost line that is the user's, and the function of a package that it called."""
    if not frames:
        return None
    own = next((index for index, frame in enumerate(frames) if not PYTHON_PACKAGE.fullmatch(frame.filename)), 0)
    frame, through = frames[own], f" through {frames[own - 1].name[:_MAX_NAME]}" if own else ""
    return f"{frame.name[:_MAX_NAME]} ({Path(frame.filename).name[:_MAX_NAME]}:{frame.line}){through}"
