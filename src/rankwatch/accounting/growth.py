"""What has grown steadily over a launch, from the trends of its nodes."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rankwatch.accounting.step_times import telling
from rankwatch.records.account import NodeAccount
from rankwatch.records.alert import Region
from rankwatch.records.trends import HELD, POINTS, Growing, Grows, Held, Slowing

# A program may well keep fewer than these on purpose.
MIN_HELD: dict[Held, int] = {"communicators": 100, "datatypes": 500, "requests": 1000, "messages": 1000}

_MIN_SECONDS = 2.0
_RISING_SHARE = 0.8  # of the stretches before the peak
_MAX_JUMP = 0.5  # of the growth, in one stretch
_MIN_UNRECEIVED_SHARE = 0.05  # a smaller difference between senders and receivers may come from when they were read


def growing(nodes: Sequence[NodeAccount], ranks: int, place: Callable[[Region], str]) -> Iterator[Growing]:
    seconds = max(one.seconds - one.startup_seconds for one in nodes)
    if seconds < _MIN_SECONDS:
        return
    slowings: dict[Grows, list[Slowing | None]] = {
        "step_seconds": [one.trends.slowing for one in nodes],
        "step_seconds_with_denormals": [one.trends.with_denormals for one in nodes],
    }
    for what, found in slowings.items():
        if slowing := telling([one for one in found if one]):
            yield Growing(
                what=what, first=slowing.first_seconds, last=slowing.last_seconds, place=place(slowing.region),
                a_second=max(slowing.last_seconds - slowing.first_seconds, 0.0) / max(slowing.seconds, 1e-3),
                lost_share=round(min(slowing.lost_seconds / seconds, 1.0), 3),
            )  # fmt: skip
    all_counted = all(one.trends.counts_messages for one in nodes) and sum(one.ranks for one in nodes) >= ranks
    for what in HELD:
        piles = [pile for one in nodes if (pile := one.trends.piles.get(what))]
        if not piles or (what == "messages" and not all_counted):
            continue
        counts = np.sum([pile.counts for pile in piles], axis=0)
        peak = int(np.argmax(counts))
        # Messages that are received in the end have still been a backlog. The others must go on growing.
        if what == "messages":
            lasting = counts[peak] >= _MIN_UNRECEIVED_SHARE * sum(pile.gross for pile in piles)
        else:
            lasting = counts[-1] >= 0.9 * counts[peak] and counts[-1] >= 1.1 * counts[2 * POINTS // 3]
        if lasting and _is_steady(counts[: peak + 1].tolist(), MIN_HELD[what]):
            region = max(piles, key=lambda pile: pile.counts[peak]).region
            yield Growing(
                what=what, first=max(round(counts[0]), 0), last=round(counts[peak]),
                place=place(region) if region else None,
                a_second=round(float(counts[peak] - counts[0]) / (seconds * peak / (POINTS - 1)), 1),
            )  # fmt: skip


def _is_steady(counts: list[float], least: int) -> bool:
    gains, grown = np.diff(counts), counts[-1] - max(counts[0], 0.0)
    if len(gains) < POINTS // 3 or grown < least:
        return False
    rising = gains > 0.1 * grown / len(gains)
    return bool(rising.mean() >= _RISING_SHARE and gains.max() <= _MAX_JUMP * grown)
