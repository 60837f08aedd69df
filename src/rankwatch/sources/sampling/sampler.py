"""The process that samples one user's threads, with that user's rights. Its standard input is the daemon's socket.

It is apart from the daemon so that a damaged binary or a stalled file system can stop only the sampling.
"""

import errno
import resource
import socket
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from rankwatch.records.samples import MAX_NAME, Activity, Function, Stack, StackSamples
from rankwatch.sources.own_memory import die_first_for_memory
from rankwatch.sources.sampling import libdw
from rankwatch.sources.sampling.activities import activity_of
from rankwatch.sources.sampling.machine import Machine, this_machine
from rankwatch.sources.sampling.messages import LENGTH, Answer, Caller, Request, encode
from rankwatch.sources.sampling.own_code import library_site, own_frame
from rankwatch.sources.sampling.perf_event import SAMPLE_BYTES, Drained, ThreadEvent, lockable_bytes, try_on_self
from rankwatch.sources.sampling.python_lines import PythonLines
from rankwatch.sources.sampling.unwinding import MAX_ADDRESSES, AddressSpace, Files, Frame

_BUFFERED_NS, _BUFFERED_SAMPLES = 300_000_000, 15
_LEAST_RING_BYTES = 64 << 10
_KEPT_SECONDS = 3.0  # after a thread was last asked for, since it may soon be busy again
_RETRY_SECONDS = 5.0
_REREAD_SECONDS = 1.0
_REFUSALS = {
    errno.EACCES: "the kernel does not let its owner profile the job, as with a setuid program or a changed group",
    errno.ENOMEM: "no locked memory is left for samples; raise kernel.perf_event_mlock_kb or `ulimit -l`",
    errno.EMFILE: "no descriptors are left for samples; raise `ulimit -n`",
}

_Indexes = dict[Function, int]


@dataclass(slots=True)
class _Thread:
    event: ThreadEvent | None
    asked: float  # when it was last asked for or, without an event, refused
    problem: str | None = None


class Sampler:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._files = machine, Files(machine)
        self._threads: dict[tuple[int, int], _Thread] = {}
        self._processes: dict[int, AddressSpace] = {}
        self._python = PythonLines()
        self._library_calls: dict[int, tuple[Function, Frame]] = {}  # by pid, the latest in this answer
        self._reread_at, self._drained_ns = 0.0, 0

    def answer(self, request: Request) -> Answer:
        after_ns, self._drained_ns, self._library_calls = self._drained_ns, time.monotonic_ns(), {}
        # All buffers are emptied first, because the first look at a large library takes longer than they last.
        drained = {key: (one.event.drain(), one.event.period_ns) for key, one in self._threads.items() if one.event}
        self._open(request)
        self._read_mappings({pid for (pid, _), (taken, _) in drained.items() if taken.mapped_code})
        functions: _Indexes = {}
        stacks = [stack for key, taken in drained.items() for stack in self._stacks(*key, *taken, functions)]
        seconds: dict[tuple[int, int, Activity], float] = defaultdict(float)
        for stack in stacks:
            seconds[stack.pid, stack.tid, stack.activity] += stack.seconds
        python_stacks, callers = self._python_stacks(request, functions), list(self._callers(request.located, after_ns))
        self._release()
        problem = next((thread.problem for thread in self._threads.values() if thread.problem), None)
        activities = [(*key, total) for key, total in seconds.items()]
        return Answer(StackSamples(0, activities, problem, list(functions), stacks, python_stacks), callers)

    def close(self) -> None:
        for thread in self._threads.values():
            if thread.event:
                thread.event.close()
        self._python.close()
        self._files.clear()

    def _open(self, request: Request) -> None:
        now = time.monotonic()
        for pid, tid in request.threads:
            if not (thread := self._threads.get((pid, tid))):
                try:
                    event = ThreadEvent(self._machine, tid, request.period_ns, _ring_bytes(request))
                except OSError as error:
                    self._threads[pid, tid] = _Thread(None, now, _REFUSALS.get(error.errno or 0))
                    continue
                self._threads[pid, tid] = _Thread(event, now)
                if pid not in self._processes:
                    self._processes[pid] = AddressSpace(pid, self._files)
            elif thread.event:
                thread.asked = now
                with suppress(OSError):
                    thread.event.set_period(request.period_ns)

    def _read_mappings(self, changed: set[int]) -> None:
        """The kernel tells us only of what the sampled threads load."""
        if due := time.monotonic() >= self._reread_at:
            self._reread_at = time.monotonic() + _REREAD_SECONDS
        for pid, process in self._processes.items():
            if pid in changed or (due and process.missed):
                process.read_mappings()

    def _stacks(self, pid: int, tid: int, taken: Drained, period_ns: int, functions: _Indexes) -> list[Stack]:
        """The samples that were lost are taken to have been like those that came next."""
        stacks = []
        for sample in taken.samples:
            frames = self._processes[pid].unwind(sample)
            seconds = period_ns * 1e-9 * (1 + taken.lost / len(taken.samples))
            indexes = tuple(functions.setdefault(frame.function, len(functions)) for frame in frames)
            activity, places = activity_of([frame.role for frame in frames]), tuple(frame.address for frame in frames)
            site = library_site(frames, own := own_frame(frames))
            stacks.append(Stack(pid, tid, activity, seconds, indexes, places, own, site))
            if tid == pid and site >= 0:
                self._library_calls[pid] = frames[own - 1].function, frames[own]
        return stacks

    def _python_stacks(self, request: Request, functions: _Indexes) -> list[Stack]:
        pids = {pid for pid, _ in request.threads if pid in self._processes and self._processes[pid].is_python}
        stacks = []
        for pid, found in self._python.collect(pids):
            indexes = tuple(functions.setdefault(function, len(functions)) for function, _ in found.frames)
            lines = tuple(line for _, line in found.frames)
            stacks.append(Stack(pid, pid, Activity.COMPUTING, found.seconds, indexes, lines, found.own))
        return stacks

    def _callers(self, pids: list[int], after_ns: int) -> Iterator[Caller]:
        for pid in self._library_calls.keys() & pids:
            call, frame = self._library_calls[pid]
            file, line = frame.function.file[:MAX_NAME], frame.binary and frame.binary.line_at(frame.address)
            place = (
                f"{frame.function.name} ({line or file})" if frame.function.name else f"{file}+{frame.address + 1:#x}"
            )
            yield Caller(pid, after_ns, f"{place} through {call.name or call.file[:MAX_NAME]}")

    def _release(self) -> None:
        now = time.monotonic()
        for key, thread in list(self._threads.items()):
            if now - thread.asked > (_KEPT_SECONDS if thread.event else _RETRY_SECONDS):
                if thread.event:
                    thread.event.close()
                del self._threads[key]
        pids = {pid for pid, _ in self._threads}
        self._processes = {pid: process for pid, process in self._processes.items() if pid in pids}
        too_many = self._files.addresses() > MAX_ADDRESSES
        if too_many or sum(len(process.frames) for process in self._processes.values()) > 4 * MAX_ADDRESSES:
            for process in self._processes.values():
                process.forget()
        if too_many or not pids:
            self._files.clear()


def _ring_bytes(request: Request) -> int:
    needed = 1 << (SAMPLE_BYTES * max(_BUFFERED_NS // request.period_ns + 1, _BUFFERED_SAMPLES) - 1).bit_length()
    allowed = 1 << max((lockable_bytes() // len(request.threads)).bit_length() - 1, 0)
    return max(min(needed, allowed), _LEAST_RING_BYTES)


def why_impossible() -> str | None:
    """Why this user cannot sample on this node, and what would allow it."""
    try:
        try_on_self(this_machine())
        libdw.library()
    except OSError as error:
        return str(error)
    return None


def main() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the job's stacks
    die_first_for_memory()
    problem = why_impossible()
    sampler = None if problem else Sampler(this_machine())
    with socket.socket(fileno=0) as daemon, daemon.makefile("rb") as requests, suppress(ConnectionError):
        while len(length := requests.read(LENGTH.size)) == LENGTH.size:
            request = msgspec.msgpack.decode(requests.read(*LENGTH.unpack(length)), type=Request)
            daemon.sendall(encode(sampler.answer(request) if sampler else Answer(StackSamples(0, problem=problem))))
    if sampler:
        sampler.close()


if __name__ == "__main__":
    main()
