"""Sets of ranks, as ranges and as words."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from rankwatch.records.functions import RankDifference

_LISTED_RANGES = 6


def rank_ranges(ranks: Iterable[int]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive ranks."""
    runs = [list(run) for _, run in groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0])]
    return [(run[0][1], run[-1][1]) for run in runs]


def ranks_words(ranks: Sequence[int]) -> str:
    parts = (str(a) if a == b else f"{a}{',' if b == a + 1 else '-'}{b}" for a, b in rank_ranges(ranks))
    return f"rank{'' if len(ranks) == 1 else 's'} {','.join(parts)}"


def some_ranks(ranks: Iterable[int]) -> str:
    """Short, however many they are."""
    ordered = sorted(ranks)
    ranges = rank_ranges(ordered)
    if len(ranges) <= _LISTED_RANGES:
        return ranks_words(ordered)
    listed = [rank for rank in ordered if rank <= ranges[_LISTED_RANGES - 1][1]]
    return f"{ranks_words(listed)} and {len(ordered) - len(listed):,} more"


def difference_words(one: RankDifference) -> str:
    return f"Rank {one.rank} spends {one.share:.0%} in {one.function}; the others {one.others_share:.0%}."
