"""How fast each thread computes, against its own history in the same code and against its job's other ranks.

Only time on the CPU counts. A change that all ranks share is the job's own, and is learnt. While a thread is slow, its
history learns with the slowdown divided out, so it follows the job and yet never takes the fault for normal.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.kernels import kernel
from rankwatch.detect.spells import CERTAIN, DOUBTFUL, NONE, SLOW, extend
from rankwatch.records.wire import CALL, COMPUTE, CONTEXT

VERDICT_NS = 200_000_000
REGIONS = 256
KNOWN_AFTER = 3  # verdicts

REGION = np.dtype(
    [
        ("context", CONTEXT),
        ("seen", "i4"),  # in so many verdicts
        ("claim", "f4"),  # on this slot, against the contexts that would share it
        ("seconds", "f4"),  # these two fade, and give the usual time
        ("count", "f4"),
        ("new_seconds", "f4"),  # since the last verdict
        ("new_count", "f4"),
        ("excess", "f4"),  # in this spell
    ],
    align=True,
)
PACE = np.dtype(
    [
        ("span", "f8"),  # these four are since the last verdict
        ("preempted", "f8"),
        ("took", "f8"),  # in the known regions
        ("usual", "f8"),
        ("ratio", "f8"),  # the latest took / usual; 0 once it is too old to compare with
        ("ratio_until", "f8"),
        ("slots", "i8"),  # of its regions, none past these is in use
        ("verdicts", "i8"),
        ("noise", "f8"),  # how much it differs from its peers outside spells, as a logarithm
        ("wobble", "f8"),  # the seconds of its recent spells that came to nothing
        ("spell_took", "f8"),
        ("spell_usual", "f8"),
    ],
    align=True,
)

_FADING = 0.96
_LABEL_RATIO, _ALERT_RATIO, _OWN_RATIO, _OTHER_WORK_RATIO = 1.2, 1.35, 1.25, 10.0
_SHIFTED_WORK_RATIO = 0.75  # peers that have become this quick have handed work over
_MIN_SECONDS, _MIN_LABELS, _STEADY_SHARE, _GAP_SECONDS = 1.5, 3, 0.8, 0.7
_MIN_VERDICTS, _NOISE_MARGIN = 6, 3.0
_EASING_SECONDS, _PATIENCE_SECONDS = 2.5, 8.0
_MIN_SHARE = 0.1  # of the time, below which a loss or a preemption does not matter
_WOBBLE_FADING, _MAX_WOBBLE_SECONDS, _PLAIN_RATIO = 0.995, 4.0, 1.7  # a busy sibling thread costs less than that
_WOBBLE_A_NOISE = 20.0  # seconds; noise foretells spells before the first has been seen
_LONE_SECONDS = 10.0
_STEP_FADING = 0.5  # seconds a second


@kernel(allocates=True)
def note_batch(
    contexts: NDArray[Any],
    events: NDArray[Any],
    readings: NDArray[Any],
    row_of: NDArray[np.int32],
    lanes: NDArray[Any],
    paces: NDArray[Any],
    regions: NDArray[Any],
    lane_index: int,
    start_ns: int,
    end_ns: int,
) -> None:
    lane, pace = lanes[lane_index], paces[lane_index]
    sums, span = np.zeros(2 * len(contexts)), (end_ns - start_ns) * 1e-9
    for event in events:
        sums[2 * event["context"]] += event["seconds"]
        sums[2 * event["context"] + 1] += 1
    longest = computed = 0.0
    for reading in readings:
        event = events[reading["event"]]
        off_cpu = min(reading["off_cpu_seconds"], event["seconds"])
        sums[2 * event["context"]] -= off_cpu
        longest = max(longest, event["seconds"])
        computed += event["seconds"] - off_cpu if contexts[event["context"]]["kind"] == COMPUTE else 0.0
        pace["preempted"] += off_cpu if reading["involuntary_switches"] > reading["voluntary_switches"] else 0.0
    pace["span"] += span
    moved = computed > span / 2  # polling is waiting, unless there is work between the polls
    for index in range(len(contexts)):
        moved |= contexts[index]["kind"] == CALL
        if contexts[index]["kind"] == COMPUTE:
            slot = row_of[index] or np.int64(contexts[index]["id"] >> np.uint64(32))
            pace["slots"] = max(pace["slots"], slot % REGIONS + 1)
            _add(regions[lane_index, slot % REGIONS], contexts[index], sums[2 * index], sums[2 * index + 1])
    if moved:
        polled = (start_ns - lane["moved_ns"]) * 1e-9 if lane["moved_ns"] else 0.0
        lane["step_seconds"] = max(longest, polled, lane["step_seconds"] - _STEP_FADING * span)
        lane["moved_ns"] = end_ns


@kernel()
def _add(region: Any, context: Any, seconds: float, count: float) -> None:
    if region["context"]["id"] != context["id"]:
        region["claim"] -= seconds
        if region["claim"] > 0:
            return
        region["context"], region["seen"], region["claim"], region["excess"] = context, 0, 0.0, 0.0
        region["seconds"] = region["count"] = region["new_seconds"] = region["new_count"] = 0.0
    region["claim"] += seconds
    region["new_seconds"] += seconds
    region["new_count"] += count


@kernel()
def measure(lanes: NDArray[Any], paces: NDArray[Any], regions: NDArray[Any], now: float) -> None:
    """The first half of a verdict: each lane against its own history."""
    for index in range(len(lanes)):
        pace = paces[index]
        took = usual = unknown = 0.0
        for slot in range(pace["slots"] if pace["span"] else 0):
            region = regions[index, slot]
            if region["seen"] >= KNOWN_AFTER and region["new_count"]:
                took += region["new_seconds"]
                usual += region["new_count"] * region["seconds"] / region["count"]
            else:
                unknown += region["new_seconds"]
        comparable = usual > 0 and took > unknown and took >= _MIN_SHARE / 2 * pace["span"]
        pace["took"], pace["usual"] = took if comparable else 0.0, usual
        if comparable:
            pace["ratio"], pace["ratio_until"] = took / usual, now + 0.5 + 2 * lanes[index]["step_seconds"]
        elif now > pace["ratio_until"]:
            pace["ratio"] = 0.0


@kernel()
def judge(
    order: NDArray[np.int64],
    lanes: NDArray[Any],
    paces: NDArray[Any],
    regions: NDArray[Any],
    spells: NDArray[Any],
    periods: NDArray[Any],
    now: float,
) -> None:
    """The second half: each lane against the median of its job's. `order` sorts the lanes by job, and then by ratio."""
    first = 0
    while first < len(order):
        last, callers, compared, wobble = first, 0, 0, 0.0
        while last < len(order) and lanes[order[last]]["job"] == lanes[order[first]]["job"]:
            callers += lanes[order[last]]["events_until_ns"] > 0
            compared += paces[order[last]]["ratio"] > 0
            wobble += paces[order[last]]["wobble"] + _WOBBLE_A_NOISE * paces[order[last]]["noise"]
            last += 1
        peers = paces[order[last - 1 - compared // 2]]["ratio"] if compared > 1 else 1.0 * (callers == 1)
        for at in range(first, last):
            index = order[at]
            lane, pace, spell = lanes[index], paces[index], spells[index, SLOW]
            until, was_doubtful = lane["events_until_ns"] * 1e-9, spell["state"] == DOUBTFUL
            if pace["span"]:
                # A task that takes the core also empties its caches, and has its own alert.
                disturbed = periods[index]["state"] != 0 or pace["preempted"] > _MIN_SHARE * pace["span"]
                slowdown = _label(
                    pace, spell, 0.0 if disturbed else peers, until, pace["wobble"] + wobble / max(callers, 1)
                )
                accepted = callers == 1 and spell["end"] - spell["start"] > _LONE_SECONDS
                _learn(regions[index], pace["slots"], 1.0 if accepted else slowdown, spell["state"] == NONE)
                pace["span"] = pace["preempted"] = 0.0
            if until - spell["end"] > _GAP_SECONDS or now - until > 2 + 5 * lane["step_seconds"]:
                spell["state"], spell["start"] = NONE, spell["end"]
            pace["wobble"] *= _WOBBLE_FADING
            if was_doubtful and spell["state"] == NONE and spell["labels"] > 1:
                pace["wobble"] += spell["labelled"]
        first = last


@kernel()
def _label(pace: Any, spell: Any, peers: float, until: float, wobble: float) -> float:
    """Returns the slowdown that must not be learnt. `peers` is 0 if there is nothing to compare with."""
    if not peers or not pace["took"]:
        return 1.0
    slowdown = float(pace["ratio"] / peers)
    lost = pace["took"] * (1 - 1 / slowdown)
    pace["verdicts"] += 1
    labelled = _LABEL_RATIO <= slowdown < _OTHER_WORK_RATIO and lost >= _MIN_SHARE / 2 * pace["span"]
    doubtful = spell["state"] != CERTAIN
    if (
        not labelled
        or pace["verdicts"] < _MIN_VERDICTS
        or (doubtful and (pace["ratio"] < 1.1 or peers < _SHIFTED_WORK_RATIO))
    ):
        if spell["state"] == NONE:
            pace["noise"] += (min(abs(math.log(slowdown)), 1.0) - pace["noise"]) / min(pace["verdicts"], 25)
        return 1.0
    if spell["state"] == NONE:
        pace["spell_took"] = pace["spell_usual"] = 0.0
    extend(spell, until - pace["span"], until, lost)
    pace["spell_took"] += pace["took"]
    pace["spell_usual"] += pace["usual"]
    # Where cores often slow down for a moment, as on a shared host, a mild slowdown has to last longer.
    mild = pace["spell_took"] < _PLAIN_RATIO * (pace["spell_took"] - spell["lost"])
    enough_seconds = _MIN_SECONDS + (min(wobble, _MAX_WOBBLE_SECONDS) if mild else 0.0)
    if spell["state"] == DOUBTFUL and spell["labelled"] >= enough_seconds and spell["labels"] >= _MIN_LABELS:
        if _is_certain(pace, spell):
            spell["state"] = CERTAIN
        elif spell["labelled"] >= _PATIENCE_SECONDS:  # it is learnt, and the next spell must do better
            spell["state"] = NONE
            pace["noise"] += (math.log(slowdown) - pace["noise"]) / 25
    return min(slowdown, float(pace["ratio"])) if doubtful else slowdown


@kernel()
def _is_certain(pace: Any, spell: Any) -> bool:
    """Noise averages out, so a long spell needs less of a margin."""
    ease = min(max(spell["labelled"] - _MIN_SECONDS, 0.0) / _EASING_SECONDS, 1.0)
    margin = _NOISE_MARGIN * pace["noise"] * math.sqrt(_MIN_SECONDS / spell["labelled"])
    against_itself = float(pace["spell_took"] / pace["spell_usual"])
    against_peers = float(pace["spell_took"] / (pace["spell_took"] - spell["lost"]))
    return (
        bool(spell["labelled"] >= (_STEADY_SHARE - 0.1 * ease) * (spell["end"] - spell["start"]))
        and against_itself >= _OWN_RATIO - 0.05 * ease
        and against_peers >= max(_ALERT_RATIO - 0.05 * ease, math.exp(margin))
    )


@kernel()
def _learn(regions: NDArray[Any], slots: int, slowdown: float, calm: bool) -> None:
    for slot in range(slots):
        region = regions[slot]
        if calm:
            region["excess"] = 0.0
        if region["new_count"]:
            seconds = region["new_seconds"]
            if region["seen"] >= KNOWN_AFTER and not calm:
                region["excess"] += seconds - region["new_count"] * region["seconds"] / region["count"]
                seconds /= slowdown
            region["seconds"] = _FADING * region["seconds"] + seconds
            region["count"] = _FADING * region["count"] + region["new_count"]
            region["seen"] = min(region["seen"] + 1, 1000)
            region["new_seconds"] = region["new_count"] = 0.0
        region["claim"] = _FADING * region["claim"] if region["claim"] > 1e-9 else 0.0
