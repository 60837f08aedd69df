"""Adds up one job's stack samples by function, within a fixed size, and joins the sums of its nodes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from rankwatch.records.functions import (
    MAX_CALLS,
    MAX_RANKED,
    MAX_ROWS,
    MAX_STACKS,
    MAX_TABLE,
    FunctionProfile,
    RankDifference,
    RankShares,
    Row,
)
from rankwatch.records.samples import MAX_NAME, Activity, Function, Stack, StackSamples

MAX_KEPT = 2048  # entries of each table
MAX_KEPT_A_RANK = 64

_RECENT_SECONDS = 8.0
_LEAST_DIFFERENCE = 0.1
_LEAST_SAMPLES = 100  # with these, a share is seldom off by 10 points
_DEVIATIONS = 4  # of chance, which a difference must pass, since it is the greatest of many
_WAITING = (Activity.MPI, Activity.SPINNING)
_Key = TypeVar("_Key")
_Halving = Callable[[Mapping[_Key, float], int], dict[_Key, float]]


class _Entry(NamedTuple):
    activity: Activity
    frames: tuple[Function, ...]
    place: int = 0
    site: int = 0


class _Shares(NamedTuple):
    total: float = 0.0
    most: float = 0.0
    rank: int = 0
    samples: int = 0

    def plus(self, other: "_Shares") -> "_Shares":
        return max(self, other, key=lambda one: one.most)._replace(total=self.total + other.total)


class _Rank:
    def __init__(self) -> None:
        self.samples, self.seconds = 0, 0.0
        self.working: dict[Function, float] = {}

    def add(self, function: Function | None, seconds: float) -> None:
        self.samples, self.seconds = self.samples + 1, self.seconds + seconds
        if function:
            _count(self.working, function, seconds, MAX_KEPT_A_RANK)

    def fade(self) -> None:
        while self.seconds > _RECENT_SECONDS:
            self.samples, self.seconds = self.samples // 2, self.seconds / 2
            self.working = {function: seconds / 2 for function, seconds in self.working.items()}


class FunctionTimes:
    def __init__(self, keep_stacks: bool = False) -> None:
        self._keep_stacks = keep_stacks
        self._samples, self._python_seconds, self._unread_seconds = 0, 0.0, 0.0
        self._seconds: dict[Activity, float] = defaultdict(float)
        self._running: dict[_Entry, float] = {}
        self._calls: dict[_Entry, float] = {}
        self._through: dict[_Entry, float] = {}
        self._python: dict[_Entry, float] = {}
        self._stacks: dict[_Entry, float] = {}
        self._python_stacks: dict[_Entry, float] = {}
        self._scripts: dict[str, float] = {}
        self._ranks: dict[int, _Rank] = defaultdict(_Rank)
        self._recent: dict[int, _Rank] = defaultdict(_Rank)
        self._known: dict[Function, Function] = {}  # so that the tables share one copy of each

    def add(self, samples: StackSamples, ranks: Mapping[int, int | None]) -> None:
        """`ranks` has the job's pids, each with the rank that it works for, if any."""
        stacks = [stack for stack in samples.stacks if stack.pid in ranks]
        python_stacks = [stack for stack in samples.python_stacks if stack.pid in ranks]
        if not stacks and not python_stacks:
            return
        if len(self._known) > MAX_TABLE:
            self._known.clear()
        functions = [self._known.setdefault(function, function) for function in samples.functions]
        for stack in stacks:
            self._add(stack, tuple(functions[index] for index in stack.functions), ranks[stack.pid])
        for stack in python_stacks:
            self._add_python(stack, tuple(functions[index] for index in stack.functions))

    def profile(self, with_stacks: bool = False) -> FunctionProfile:
        tables, shares = _Tables(), _shares_of(self._ranks)
        return FunctionProfile(
            samples=self._samples,
            totals=[(activity, round(seconds, 3)) for activity, seconds in sorted(self._seconds.items())],
            running=tables.rows(_by_frames(self._running), MAX_ROWS),
            calls=tables.rows(_by_frames(self._calls), MAX_CALLS),
            through=tables.rows(self._through, MAX_CALLS),
            ranks=len(self._ranks),
            by_rank=tables.shares(shares),
            python_seconds=round(self._python_seconds, 3),
            unread_seconds=round(self._unread_seconds, 3) if self._python else 0.0,
            python=tables.rows(self._python, MAX_CALLS),
            script=max(self._scripts, key=self._scripts.__getitem__, default=None),
            stacks=tables.stacks(self._stacks) if with_stacks else [],
            python_stacks=tables.stacks(self._python_stacks) if with_stacks else [],
            paths=list(tables.paths),
            functions=list(tables.functions),
        )

    def recent_differences(self) -> list[RankDifference]:
        """Among the ranks on this node, in about the last ten seconds."""
        return _differences(_shares_of(self._recent), len(self._recent))

    def recent_top(self, rank: int, count: int) -> dict[str, float]:
        """The shares of that rank's sampled time, by function, in about the last ten seconds."""
        if not (own := self._recent.get(rank)) or own.samples < _LEAST_SAMPLES:
            return {}
        top = _heaviest(own.working, count).items()
        return {_name_of(function): min(round(seconds / own.seconds, 2), 1.0) for function, seconds in top}

    def _add(self, stack: Stack, frames: tuple[Function, ...], rank: int | None) -> None:
        activity, seconds, own = stack.activity, stack.seconds, stack.own
        self._samples += 1
        self._seconds[activity] += seconds
        self._unread_seconds += seconds
        named = next((frame for frame in frames if frame.name), frames[0])
        running = frames[:1] if named is frames[0] else (frames[0], named)
        _count(self._running, _Entry(activity, running, stack.places[0]), seconds)
        if own > 0:
            _count(self._calls, _Entry(activity, frames[own - 1 : own + 2], stack.places[own]), seconds)
        if (site := stack.site) >= 0:
            through = frames[site], frames[own - 1], frames[own]
            _count(self._through, _Entry(Activity.MPI, through, stack.places[own], stack.places[site]), seconds)
        if self._keep_stacks:
            _count(self._stacks, _Entry(activity, frames), seconds, halve=_folded)
        if rank is not None and seconds:
            working = None if activity in _WAITING else frames[own] if own >= 0 else named
            self._ranks[rank].add(working, seconds)
            self._recent[rank].add(working, seconds)
            self._recent[rank].fade()

    def _add_python(self, stack: Stack, frames: tuple[Function, ...]) -> None:
        own = max(stack.own, 0)
        self._python_seconds, self._unread_seconds = self._python_seconds + stack.seconds, 0.0
        line = (frames[own], frames[own - 1]) if own else frames[:1]
        _count(self._python, _Entry(stack.activity, line, stack.places[own]), stack.seconds)
        outermost = next((one for one in reversed(frames) if not _starts_scripts(one.path)), None)
        if outermost and outermost.name == "<module>" and not outermost.path.startswith("<"):  # no thread, nor `-c`
            _count(self._scripts, outermost.path, stack.seconds, MAX_KEPT_A_RANK)
        if self._keep_stacks:
            _count(self._python_stacks, _Entry(stack.activity, frames), stack.seconds, halve=_folded)


def frames_of(profile: FunctionProfile, indexes: Iterable[int]) -> tuple[Function, ...]:
    named = (profile.functions[index] for index in indexes)
    return tuple(Function(name, profile.paths[path]) for name, path in named)


def joined(profiles: Sequence[FunctionProfile], same_ranks: bool = False) -> FunctionProfile:
    """Of a launch's nodes. Launches that followed each other have the `same_ranks`: the longest's are compared."""
    tables, shares = _Tables(), defaultdict[Function, _Shares](_Shares)
    compared = sorted(profiles, key=lambda one: sum(one.seconds.values()))[-1:] if same_ranks else profiles
    for profile in compared:
        for function, own in _shares_in(profile).items():
            shares[function] = shares[function].plus(own)

    def summed(table: str) -> dict[_Entry, float]:
        sums: dict[_Entry, float] = defaultdict(float)
        for profile in profiles:
            for row in getattr(profile, table):
                sums[_Entry(row.activity, frames_of(profile, row.frames), row.place, row.site)] += row.seconds
        return sums

    activities = sorted({activity for one in profiles for activity in one.seconds})
    return FunctionProfile(
        samples=sum(one.samples for one in profiles),
        totals=[(kind, round(sum(one.seconds.get(kind, 0) for one in profiles), 3)) for kind in activities],
        running=tables.rows(_by_frames(summed("running")), MAX_ROWS),
        calls=tables.rows(_by_frames(summed("calls")), MAX_CALLS),
        through=tables.rows(summed("through"), MAX_CALLS),
        ranks=sum(one.ranks for one in compared),
        by_rank=tables.shares(shares),
        python_seconds=round(sum(one.python_seconds for one in profiles), 3),
        unread_seconds=round(sum(one.unread_seconds for one in profiles), 3),
        python=tables.rows(summed("python"), MAX_CALLS),
        script=max(profiles, key=lambda one: one.python_seconds, default=FunctionProfile()).script,
        stacks=tables.stacks(summed("stacks")),
        python_stacks=tables.stacks(summed("python_stacks")),
        paths=list(tables.paths),
        functions=list(tables.functions),
    )


def differences(profile: FunctionProfile) -> list[RankDifference]:
    return _differences(_shares_in(profile), profile.ranks)


def _shares_in(profile: FunctionProfile) -> dict[Function, _Shares]:
    return {
        frames_of(profile, [one.function])[0]: _Shares(one.total, one.most, one.rank, one.samples)
        for one in profile.by_rank
    }


def _differences(shares: Mapping[Function, _Shares], ranks: int) -> list[RankDifference]:
    found = []
    for function, one in shares.items() if ranks > 1 else ():
        others = min(max(one.total - one.most, 0.0) / (ranks - 1), 1.0)
        middle = min((one.most + others) / 2, 1.0)
        chance = math.sqrt(middle * (1 - middle) * (1 + 1 / (ranks - 1)) / max(one.samples, 1))
        if one.most - others >= max(_LEAST_DIFFERENCE, _DEVIATIONS * chance):
            found.append(RankDifference(one.rank, _name_of(function), round(one.most, 4), round(others, 4)))
    return sorted(found, key=lambda one: one.others_share - one.share)


def _name_of(function: Function) -> str:
    return function.name or f"unnamed code of {function.file[:MAX_NAME] or 'no file'}"


def _shares_of(ranks: Mapping[int, _Rank]) -> dict[Function, _Shares]:
    shares = defaultdict[Function, _Shares](_Shares)
    for number, rank in ranks.items():
        for function, seconds in rank.working.items():
            share = seconds / rank.seconds
            shares[function] = shares[function].plus(_Shares(share, share, number, rank.samples))
    return shares


class _Tables:
    """Numbers the paths and functions of the rows that it makes."""

    def __init__(self) -> None:
        self.paths: dict[str, int] = {}
        self.functions: dict[tuple[str, int], int] = {}

    def rows(self, sums: Mapping[_Entry, float], most: int) -> list[Row]:
        return [
            Row(entry.activity, round(seconds, 3), tuple(map(self._index, entry.frames)), entry.place, entry.site)
            for entry, seconds in _heaviest(sums, most).items()
        ]

    def stacks(self, sums: Mapping[_Entry, float]) -> list[Row]:
        kept, names = _folded(sums, MAX_STACKS), len(self.functions)
        while names + len({frame for entry in kept for frame in entry.frames}) > MAX_TABLE:
            kept = _folded(kept, len(kept) // 2)
        return self.rows(kept, MAX_STACKS)

    def shares(self, shares: Mapping[Function, _Shares]) -> list[RankShares]:
        ranked = sorted(shares.items(), key=lambda item: -item[1].most)[:MAX_RANKED]
        return [
            RankShares(self._index(function), round(one.total, 4), round(one.most, 4), one.rank, one.samples)
            for function, one in ranked
        ]

    def _index(self, function: Function) -> int:
        path = self.paths.setdefault(function.path, len(self.paths))
        return self.functions.setdefault((function.name, path), len(self.functions))


def _heaviest(sums: Mapping[_Key, float], most: int) -> dict[_Key, float]:
    return dict(sorted(sums.items(), key=lambda item: -item[1])[:most])


def _count(
    sums: dict[_Key, float], key: _Key, seconds: float, most: int = MAX_KEPT, halve: _Halving[_Key] = _heaviest
) -> None:
    """When a table is full, its lighter half is forgotten, or folded into the rest."""
    if key not in sums and len(sums) >= most:
        kept = halve(sums, most // 2)
        sums.clear()
        sums.update(kept)
    sums[key] = sums.get(key, 0.0) + seconds


def _folded(sums: Mapping[_Entry, float], most: int) -> dict[_Entry, float]:
    """The lightest stacks lose their innermost frames until few enough are left, so their callers keep the time."""
    kept = dict(sums)
    while len(kept) > max(most, len(Activity)):
        lightest = sorted(kept, key=kept.__getitem__)[: max(len(kept) - most, len(Activity)) + 1]
        for entry in lightest:
            shorter = entry._replace(frames=entry.frames[1:] or (Function("", ""),))
            seconds = kept.pop(entry)
            kept[shorter] = kept.get(shorter, 0.0) + seconds
    return kept


def _by_frames(sums: Mapping[_Entry, float]) -> dict[_Entry, float]:
    """Entries that differ only in their place become one, at the heaviest of those places."""
    places: dict[tuple[Activity, tuple[Function, ...]], _Entry] = {}
    merged: dict[_Entry, float] = defaultdict(float)
    for entry, seconds in _heaviest(sums, len(sums)).items():
        merged[places.setdefault((entry.activity, entry.frames), entry)] += seconds
    return merged


def _starts_scripts(path: str) -> bool:
    return path.startswith("<frozen") or path.endswith("/runpy.py") or "/mpi4py/" in path
