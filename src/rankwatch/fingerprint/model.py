"""Names the code behind a profile, or leaves it unclassified."""

import math
import re
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from rankwatch.fingerprint.features import Counts, counts_of, is_abridged, scale_free_features, steady_calls
from rankwatch.fingerprint.novelty import NoveltyFilter
from rankwatch.fingerprint.paper_features import paper_features
from rankwatch.fingerprint.rules import Ensemble
from rankwatch.records.profile import Profile

FeatureSet = Literal["scale-free", "paper", "all"]

MIN_CALLS_A_RANK = 10

_ANY_PROGRAM = re.compile(r"|a|main|run|test|app|exe|python\d*|julia|java|r|perl|(ba)?sh|ld")


class Example(Struct, frozen=True):
    """A run whose code is known."""

    code: str
    input: str  # runs that share it are near duplicates, and stay on one side of a split
    program: str
    profile: Profile


class Code(Struct, frozen=True, rename={"novelty_filter": "habits"}):
    name: str
    programs: tuple[str, ...]  # stems of the names that it runs under; they never decide what a run is
    ensemble: Ensemble
    novelty_filter: NoveltyFilter


@dataclass(frozen=True, slots=True)
class Verdict:
    """A code is named if its score is above zero. Both fields are None for a run with too few calls to tell."""

    nearest: Code | None
    score: float | None

    @property
    def code(self) -> str | None:
        return self.nearest.name if self.nearest and self.score and self.score > 0 else None


class CodeModel(Struct, frozen=True):
    features: FeatureSet
    codes: tuple[Code, ...]
    examples: tuple[Example, ...]  # so that a refresh can add to them
    checksum: str = ""

    def identify(self, profile: Profile, finished: bool = True) -> Verdict:
        """A code's score is the lower of its rules' margin and the run's familiarity."""
        counts = counts_of(profile)
        if steady_calls(counts) < MIN_CALLS_A_RANK:
            return Verdict(None, None)
        nearest, best = None, -math.inf
        likely_first = sorted(self.codes, key=lambda code: len(counts.keys() ^ code.novelty_filter.always))
        for code in likely_first:
            if (familiarity := code.novelty_filter.familiarity(counts, is_whole(profile, finished), best)) > best:
                score = min(familiarity, code.ensemble.margin(self.features_for(code, profile, finished)))
                nearest, best = (code, score) if score > best else (nearest, best)
        return Verdict(nearest, round(best, 3))

    def features_for(self, code: Code, profile: Profile, finished: bool = True) -> dict[str, float]:
        counts = code.novelty_filter.completed(counts_of(profile), is_whole(profile, finished))
        return measure(self.features, profile, counts)

    def code_called(self, program: str) -> str | None:
        """The code that a program's name suggests."""
        named = [code.name for code in self.codes if stem(program) in code.programs]
        return named[0] if len(named) == 1 else None


def is_whole(profile: Profile, finished: bool) -> bool:
    return finished and profile.ranks_read >= profile.ranks and not is_abridged(profile.calls)


def measure(features: FeatureSet, profile: Profile, counts: Counts) -> dict[str, float]:
    scale_free = scale_free_features(counts) if features != "paper" else {}
    return scale_free | (paper_features(profile) if features != "scale-free" else {})


def stem(program: str) -> str | None:
    """`lmp_mpi` and `lmp` are one program. None for a name that says nothing, such as `a.out`."""
    first = re.split(r"[._-]", program.lower(), maxsplit=1)[0]
    return None if _ANY_PROGRAM.fullmatch(first) else first
