"""Collects the ends of a job's nodes at a site's judge, which may come days apart, into one end."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rankwatch.judge.core.checkpoint import Checkpoint
from rankwatch.judge.core.ending import missing_ranges, whole_end
from rankwatch.judge.core.node_alerts import MAX_OUTAGE_SECONDS
from rankwatch.judge.core.node_state import NodeState
from rankwatch.records.alert import Alert
from rankwatch.records.entries import identity
from rankwatch.records.node_summary import NodeSummary
from rankwatch.records.profile import JobEnd

MAX_WAITING_BYTES = 256 << 20
PROMPT_SECONDS = 10.0  # for which an end that came on time waits for the other nodes
CATCH_UP_SECONDS = 600.0  # the same while nodes are sending their backlogs

_TOLERANCE_SECONDS = 2.0  # twice the skew that is left uncorrected
_FORGET_FAULT_SECONDS = 30 * 86_400.0
_MAX_FAULTS = 200_000
_SWEEP_SECONDS = 60.0

Launch = tuple[int, str]  # a uid and a name


class AmendedEnd(JobEnd, frozen=True, kw_only=True):
    """Takes the place of an end that lacked a node, in the history. It is not published again."""

    replaces: str  # that end's identity


class _NodeEnd(Struct, frozen=True):
    program: str  # the name of its `_Program`
    host: str
    first_rank: int
    ranks: int
    summary: bytes  # deflated, with the end in the judge's time

    def part(self) -> NodeState:
        return NodeState(self.host, "", msgspec.msgpack.decode(zlib.decompress(self.summary), type=NodeSummary))


class _Fault(Struct, frozen=True):
    launch: Launch
    start: float
    lost_seconds: float


class _Facts(Struct):
    """Times are Unix seconds."""

    launch: Launch
    size: int
    start: float
    end: float
    heard: float
    hosts: list[str] = []  # that were seen to run it
    sent: str | None = None  # the identity of the end that was passed on without all nodes


@dataclass(slots=True, eq=False)
class _Program:
    """One program of a launch. A launcher that starts several in turn gives them all one name."""

    name: str
    facts: _Facts
    ends: dict[int, _NodeEnd] = field(default_factory=dict)  # by first rank
    ranks: int = 0
    due: float | None = None  # when to pass on what there is; None if there is nothing new
    running: bool = False  # the judge still follows some of its nodes


class NodeEnds:
    """Times are Unix seconds."""

    def __init__(self, checkpoint: Checkpoint, unix_now: float) -> None:
        self.given_up = 0  # jobs for whose other nodes it no longer waits
        self._checkpoint = checkpoint
        self._programs: dict[str, _Program] = {}  # the oldest first
        self._by_launch: dict[Launch, list[_Program]] = {}
        self._due: dict[_Program, None] = {}
        self._faults: dict[Launch, dict[str, _Fault]] = defaultdict(dict)
        self._bytes = 0
        self._swept = unix_now
        for name, facts in sorted(checkpoint.load("program", _Facts), key=lambda item: item[1].start):
            self._begin(name, facts)
        for name, end in checkpoint.load("end", _NodeEnd):
            if program := self._programs.get(end.program):
                self._hold(program, end)
            else:
                checkpoint.delete("end", name)
        for name, _ in checkpoint.load("unsent", bool):
            if program := self._programs.get(name):
                self._wait(program, unix_now + CATCH_UP_SECONDS)
        for name, fault in checkpoint.load("closed_fault", _Fault):
            self._faults[fault.launch][name] = fault

    def __len__(self) -> int:
        """The jobs of which some nodes' ends have come, and others' have not."""
        return len(self._programs)

    def count_fault(self, launch: Launch, closed: Alert) -> None:
        self._faults[launch][closed.id] = fault = _Fault(launch, closed.start, closed.lost_seconds)
        self._checkpoint.put("closed_fault", closed.id, fault)

    def add(self, part: NodeState, unix_now: float, patience: float, running: bool) -> bool:
        """`part` has an end. Returns whether it was the last of its job, whose end `collect` then gives at once."""
        summary, end = part.summary, part.summary.end
        assert end
        launch, first_rank = (summary.uid, summary.launch), summary.ranks[0][0]
        program = self._find(launch, first_rank, end, unix_now if patience <= PROMPT_SECONDS else None) or self._begin(
            f"{part.sender}/{summary.part}/{summary.launch}", _Facts(launch, summary.size, end.start, end.end, unix_now)
        )
        facts = program.facts
        facts.size, facts.heard = max(facts.size, summary.size), unix_now
        facts.start, facts.end = min(facts.start, end.start), max(facts.end, end.end)
        slim = replace(summary, busiest=None, links=None, peer_waits={}, positions=None, alerts=[])
        ranks = sum(last - first + 1 for first, last in summary.ranks)
        held = _NodeEnd(program.name, part.host, first_rank, ranks, zlib.compress(msgspec.msgpack.encode(slim), 1))
        self._hold(program, held)
        self._checkpoint.put("program", program.name, facts)
        self._checkpoint.put("end", f"{program.name}/{first_rank}", held)
        whole = program.ranks >= facts.size
        program.running = running and not whole
        self._wait(program, unix_now + (0.0 if whole else PROMPT_SECONDS if facts.sent else patience))
        return whole

    def note_over(self, launch: Launch, hosts: Iterable[str]) -> None:
        """The judge no longer follows this launch, which it had seen on `hosts`."""
        for program in self._by_launch.get(launch, ()):
            if program.running:
                program.running, program.facts.hosts = False, sorted({*program.facts.hosts, *hosts})
                self._checkpoint.put("program", program.name, program.facts)

    def collect(self, launch: Launch) -> Iterator[JobEnd]:
        """The end of that launch's program, if all its nodes' have come."""
        for program in [one for one in self._by_launch.get(launch, ()) if one.ranks >= one.facts.size and one.due]:
            yield self._send(program)

    def overdue(self, unix_now: float) -> Iterator[JobEnd]:
        """The ends that have waited long enough for a node. They name the ranks that they lack."""
        for program in [one for one in self._due if one.due and one.due <= unix_now and not one.running]:
            yield self._send(program)
        while self._bytes > MAX_WAITING_BYTES:
            yield from self._give_up(next(iter(self._programs.values())))
        if abs(unix_now - self._swept) > _SWEEP_SECONDS:
            self._swept = unix_now
            for program in [one for one in self._programs.values() if unix_now - one.facts.heard > MAX_OUTAGE_SECONDS]:
                yield from self._give_up(program)
            self._forget_old_faults(unix_now)

    def unsent(self) -> Iterator[JobEnd]:
        for program in list(self._due):
            yield self._send(program)

    def _find(self, launch: Launch, first_rank: int, end: JobEnd, unix_now: float | None) -> _Program | None:
        """The oldest program that lacks these ranks and overlaps `end`, or else, given `unix_now`, has just ended."""
        lacking = [one for one in self._by_launch.get(launch, ()) if first_rank not in one.ends]
        for program in lacking:
            if (
                end.start - _TOLERANCE_SECONDS <= program.facts.end
                and program.facts.start - _TOLERANCE_SECONDS <= end.end
            ):
                return program
        recent = (one for one in lacking if unix_now and unix_now - one.facts.heard <= PROMPT_SECONDS)
        return next((one for one in recent if one.running), None)

    def _begin(self, name: str, facts: _Facts) -> _Program:
        while name in self._programs:
            name += "+"
        self._programs[name] = program = _Program(name, facts)
        self._by_launch.setdefault(facts.launch, []).append(program)
        return program

    def _hold(self, program: _Program, end: _NodeEnd) -> None:
        program.ends[end.first_rank] = end
        program.ranks += end.ranks
        self._bytes += len(end.summary)

    def _wait(self, program: _Program, until: float) -> None:
        program.due, self._due[program] = until, None
        self._checkpoint.put("unsent", program.name, True)

    def _send(self, program: _Program) -> JobEnd:
        facts, replaces = program.facts, program.facts.sent
        program.due = None
        del self._due[program]
        self._checkpoint.delete("unsent", program.name)
        parts = [program.ends[first].part() for first in sorted(program.ends)]
        ends = [part.summary.end for part in parts if part.summary.end]
        whole = not any(missing_ranges(parts, facts.size))
        faults = self._faults_of(program).values()
        if whole and len(ends) == 1:
            end = ends[0]
        else:
            unended = [NodeState(host, "", replace(parts[0].summary, end=None)) for host in facts.hosts]
            end = replace(
                whole_end(parts + unended, ends, facts.size), run=facts.launch[1], faults=len(faults),
                lost_seconds=round(sum(fault.lost_seconds for fault in faults), 3),
            )  # fmt: skip
        if whole:
            self._remove(program)
        else:
            facts.sent = identity(end)
            self._checkpoint.put("program", program.name, facts)
        return AmendedEnd(**msgspec.structs.asdict(end), replaces=replaces) if replaces else end

    def _faults_of(self, program: _Program) -> dict[str, _Fault]:
        faults = self._faults.get(program.facts.launch, {})
        return {name: fault for name, fault in faults.items() if fault.start <= program.facts.end + _TOLERANCE_SECONDS}

    def _give_up(self, program: _Program) -> Iterator[JobEnd]:
        if program.due:
            yield self._send(program)
        if program.name in self._programs:
            self.given_up += 1
            self._remove(program)

    def _remove(self, program: _Program) -> None:
        launch = program.facts.launch
        self._forget_faults(launch, self._faults_of(program))
        for first_rank, end in program.ends.items():
            self._bytes -= len(end.summary)
            self._checkpoint.delete("end", f"{program.name}/{first_rank}")
        self._checkpoint.delete("program", program.name)
        del self._programs[program.name]
        self._by_launch[launch].remove(program)
        if not self._by_launch[launch]:
            del self._by_launch[launch]

    def _forget_old_faults(self, unix_now: float) -> None:
        by_age = sorted(
            (one.start, name, one.launch) for faults in self._faults.values() for name, one in faults.items()
        )
        for place, (start, name, launch) in enumerate(by_age):
            if unix_now - start > _FORGET_FAULT_SECONDS or len(by_age) - place > _MAX_FAULTS:
                self._forget_faults(launch, [name])

    def _forget_faults(self, launch: Launch, names: Iterable[str]) -> None:
        for name in names:
            del self._faults[launch][name]
            self._checkpoint.delete("closed_fault", name)
        if not self._faults.get(launch):
            self._faults.pop(launch, None)
