"""What the known runs of a code have in common.

Rules only tell the known codes from one another, and a stranger can satisfy a short one. Habits turn it away.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from rankwatch.fingerprint.calls import QUERIES, STEADY, short
from rankwatch.fingerprint.features import MINOR_SHARE, Counts, shares, steady_calls

# A code with few calls may bring no new one. One that uses more of MPI has more parts that an input can switch on.
_SIMPLE_CODE_CALLS, _LEAST_ALLOWANCE, _ALLOWANCE_A_CALL = 7, 0.9, 1.1
_MAX_VARIANTS = 5
_FREE_FACTOR = 2.0  # by which a share may leave its known range
_RARE_A_RANK, _FIXED_A_RANK = 10, 20
_LACKING_SHARE = 0.4
_PLAIN_CODE_CALLS = 4  # many programs have the same four calls, so a code with no more must match in its counts too


class Doubt(NamedTuple):
    kind: Literal["missing", "new", "count", "low", "high"]
    subject: str
    cost: float


class Habits(Struct, frozen=True):
    always: tuple[str, ...]
    ever: tuple[str, ...]
    variants: int  # how many different sets of calls its runs have used
    rare: dict[str, float]  # calls that every run makes, but only a few times; their least counts
    fixed: dict[str, float]  # calls that every run makes the same few times
    ranges: dict[str, tuple[float, float]]  # of shares

    def __post_init__(self) -> None:
        """A model file may hold anything."""
        counts, bounds = [*self.rare.values(), *self.fixed.values()], [b for pair in self.ranges.values() for b in pair]
        if (
            self.variants < 1
            or not self.ever
            or not all(0 < n < 1e30 for n in counts)
            or not all(0 <= b <= 1 for b in bounds)
        ):
            raise ValueError("a code's habits are impossible")

    def familiarity(self, counts: Counts, whole: bool, floor: float = -math.inf) -> float:
        """1 for a run like the known ones, and below zero for a stranger. It stops counting once at the `floor`."""
        familiarity = 1.0
        for doubt in self.doubts(counts, whole):
            if (familiarity := familiarity - doubt.cost) <= floor:
                break
        return familiarity

    def doubts(self, counts: Counts, whole: bool) -> Iterator[Doubt]:
        cost = 1 / (_LEAST_ALLOWANCE + _ALLOWANCE_A_CALL * max(len(self.ever) - _SIMPLE_CODE_CALLS, 0))
        completed = self.completed(counts, whole)
        for call in self.always:
            if call not in completed:
                # The more that a code's runs have varied, the surer it is that it needs a call that all of them made.
                yield Doubt("missing", short(call), cost * min(self.variants, _MAX_VARIANTS) ** 1.5)
        for call in counts:
            if call not in self.ever and call not in QUERIES:
                yield Doubt("new", short(call), cost)
        for call, fixed in self.fixed.items():
            if not (fixed / _FREE_FACTOR if whole else min(fixed, 1)) <= counts.get(call, 0) <= fixed * _FREE_FACTOR:
                yield Doubt("count", short(call), (_PLAIN_CODE_CALLS / len(self.ever)) ** 2)
        noise = MINOR_SHARE + _RARE_A_RANK / steady_calls(counts)  # in a short run, start-up is a large share
        for name, share in (dict.fromkeys(self.ranges, 0.0) | shares(counts)).items():
            low, high = self.ranges.get(name, (0.0, 0.0))
            factor = max((low + noise) / (share + noise), (share + noise) / (high + noise)) / _FREE_FACTOR
            if factor > 1:
                yield Doubt("low" if share < low else "high", name, math.log2(factor) * math.sqrt(cost))

    def completed(self, counts: Counts, whole: bool) -> Counts:
        """A killed job, or one node of a job, may lack a few calls that this code makes at its end or on one rank."""
        if whole or len(self.rare.keys() - counts) > _LACKING_SHARE * len(self.always):
            return counts
        return {**self.rare, **counts}


def learn_habits(runs: Sequence[Counts], longer_runs: Sequence[Counts]) -> Habits:
    used = [frozenset(run.keys() - QUERIES) for run in runs]
    always, seen = sorted(frozenset.intersection(*used)), [shares(run) for run in (*runs, *longer_runs)]
    columns = {name: [one.get(name, 0.0) for one in seen] for name in sorted({name for one in seen for name in one})}
    return Habits(
        always=tuple(always),
        ever=tuple(sorted(frozenset.union(*used))),
        variants=len(set(used)),
        rare={call: min(run[call] for run in runs) for call in always if all(_is_rare(call, run) for run in runs)},
        fixed={call: runs[0][call] for call in always if _is_fixed(call, runs)},
        ranges={name: (min(column), max(column)) for name, column in columns.items()},
    )


def _is_rare(call: str, run: Counts) -> bool:
    return run[call] <= min(_RARE_A_RANK, 0.1 * steady_calls(run))


def _is_fixed(call: str, runs: Sequence[Counts]) -> bool:
    return call in STEADY and runs[0][call] <= _FIXED_A_RANK and all(run[call] == runs[0][call] for run in runs)
