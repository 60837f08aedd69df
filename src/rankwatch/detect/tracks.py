"""τ-clusters each thread's labelled observations, and votes on the label of each interval afterwards.

Three things go beyond the paper's rule:

- A label must pay for the gap before it, by having lost a tenth as long. So a system daemon that wakes briefly twice a
  second neither adds up to a fault, nor stretches one, nor joins two.
- An interval is confirmed by its evidence: the seconds that the classifier holds to be faulty, less those that it
  holds to be normal, each weighted by how sure it is. Clean runs set how much is needed.
- A label that comes and goes on a core needs more evidence each time.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.classify import classify, lost_seconds, slowdown_of
from rankwatch.detect.clustering import INTERVAL, NONE, OPEN, add_label, clear, close, expire
from rankwatch.detect.labels import COUNT, LATE, NORMAL, PROBED, RECURRING, SPEED, TRACK_OF, TRACKS
from rankwatch.kernels import kernel
from rankwatch.observe import observables
from rankwatch.observe.constants import (
    LONGEST_STEP_SECONDS,
    MEMORY_SECONDS,
    NORMAL_WEIGHT,
    NOTABLE_SHARE,
    RARE,
    RECENT_SECONDS,
    SUBSTANTIAL_SHARE,
    SURE_ODDS,
)
from rankwatch.observe.observables import (
    AMOUNTS,
    DISCARD,
    GAP_SECONDS,
    HOLD,
    LEARN,
    OWN,
    SECONDS,
    SPUN,
    UNEXPLAINED_TIME,
)
from rankwatch.observe.progress import due_by
from rankwatch.observe.speed import EXTENDED_SPIN_SECONDS
from rankwatch.records.model import Trees

LIMITS = np.dtype([("max_gap_seconds", "f8"), ("least_share", "f8"), ("min_lost_seconds", "f8")])
"""Of a track: its τ, the share of an observation that a label must cost, and what an interval must cost."""

_OBSERVABLES = observables.COUNT
TRACK = np.dtype(
    [
        ("interval", INTERVAL),
        ("slot", "i8"),
        ("label", "i8"),  # that leads the vote
        ("evidence", "f8"),
        ("most_evidence", "f8"),
        ("recurred", "f8"),  # the evidence of earlier intervals; it fades, and outlasts them
        ("gap", "f8"),  # the seconds without a label, since the interval's end
        ("gaps", "f8"),  # and since its start
        ("unpaid", "f8"),  # lost by the labels after its end
        ("event_abnormality", "f8"),
        ("votes", "f8", (COUNT,)),
        ("amounts", "f8", (AMOUNTS,)),  # these two are sums over its labelled observations
        ("values", "f8", (_OBSERVABLES,)),  # times their seconds
    ],
    align=True,
)


@kernel(allocates=True)
def cluster(
    observations: NDArray[Any],
    threads: NDArray[Any],
    progress: NDArray[Any],
    tracks: NDArray[Any],
    forest: Trees,
    thresholds: NDArray[np.float64],
    limits: NDArray[Any],
    now: float,
    verdicts: NDArray[Any],
    ended: NDArray[Any],
) -> int:
    """Fills in a verdict for each observation. Copies confirmed tracks that end to `ended`, and returns how many."""
    chances, count = np.empty(COUNT), 0
    for index in range(len(observations)):
        observation, verdict = observations[index], verdicts[index]
        classify(observation, *forest, chances)
        # What shows why a thread is slow may come a moment later, and must then still find it abnormal.
        verdict["learning"] = HOLD if observation["abnormality"][OWN + UNEXPLAINED_TIME] >= RARE else LEARN
        verdict["slowdown"], verdict["slow_core"] = 1.0, False
        for number in range(TRACKS):
            track = tracks[observation["slot"], number]
            if observation["of_speed"] == (number >= SPEED):
                _advance(track, number, observation, chances, thresholds, limits[number], verdict)
                count += _take_ended(track, ended, count)
            if track["interval"]["state"] == OPEN:
                evident = track["most_evidence"] >= thresholds[track["label"]]
                verdict["learning"] = max(verdict["learning"], DISCARD if evident else HOLD)
        speed = tracks[observation["slot"], SPEED]
        verdict["late"] = speed["interval"]["confirmed"] and speed["label"] == LATE
    for slot in range(len(threads)):
        silent = threads[slot]["events_until_ns"] * 1e-9 < due_by(progress[slot], now)
        for number in range(TRACKS):
            if tracks[slot, number]["interval"]["state"] == OPEN and (
                threads[slot]["ending"] or (silent and number >= SPEED)
            ):
                close(tracks[slot, number]["interval"])
                count += _take_ended(tracks[slot, number], ended, count)
    return count


@kernel()
def _advance(
    track: Any,
    number: int,
    observation: Any,
    chances: NDArray[np.float64],
    thresholds: NDArray[np.float64],
    limits: Any,
    verdict: Any,
) -> None:
    interval, seconds, faulty, label = track["interval"], observation["amounts"][SECONDS], 0.0, 0
    track["recurred"] *= max(1 - seconds / MEMORY_SECONDS, 0.0)
    for other in range(COUNT):
        if TRACK_OF[other] == number:
            label = other if not faulty or chances[other] > chances[label] else label
            faulty += chances[other]
    if faulty <= 0.5 and interval["state"] == NONE:
        return
    sureness = min(max(math.log((faulty + 1e-9) / (1 + 1e-6 - faulty)) / math.log(SURE_ODDS), -1.0), 1.0)
    slowdown, shown = slowdown_of(observation, label)
    weight = min(seconds, LONGEST_STEP_SECONDS)
    lost = lost_seconds(observation, label, slowdown) if faulty > 0.5 else 0.0
    if not lost >= limits["least_share"] * seconds:
        track["evidence"] += weight * min(sureness, 0.0) * NORMAL_WEIGHT
        _pass_gap(track, seconds, limits)
        return
    if shown:
        verdict["slowdown"], verdict["slow_core"] = slowdown, label != LATE
    # An extended probe's figure is kept for a while, so only new gaps show that the fault has gone on.
    amounts = observation["amounts"]
    stale = PROBED[label] and amounts[GAP_SECONDS] * 2 * slowdown <= amounts[SPUN] * (slowdown - 1)
    if stale and not shown:
        track["unpaid"] += lost
        _add(track, observation)
        _pass_gap(track, seconds, limits)
        return
    if interval["state"] == NONE:
        _begin(track, observation)
    track["evidence"] += weight * sureness
    track["unpaid"] += lost
    _add(track, observation)
    probed = amounts[SPUN] >= EXTENDED_SPIN_SECONDS
    if stale and probed:
        chances[LATE], chances[label] = chances[LATE] + chances[label], 0.0
    # A mild slowdown loses too little to pay for its own time as well as for the gap.
    owed = track["gap"] if observation["of_speed"] or not track["gap"] else observation["end"] - interval["end"]
    # Only an extended probe can speak for or against a label that it measures.
    if _vote(track, number, chances, seconds * (probed or not (stale or PROBED[track["label"]]))):
        close(interval)
    elif track["unpaid"] > NOTABLE_SHARE * owed:
        add_label(interval, observation["start"], observation["end"], track["unpaid"])
        track["gap"] = track["unpaid"] = 0.0
        track["most_evidence"] = max(track["most_evidence"], track["evidence"])
        recurred = SUBSTANTIAL_SHARE * track["recurred"] * RECURRING[track["label"]]
        interval["confirmed"] |= track["evidence"] >= max(thresholds[track["label"]], recurred)


@kernel()
def _pass_gap(track: Any, seconds: float, limits: Any) -> None:
    interval = track["interval"]
    if interval["state"] == OPEN:
        track["gap"] += seconds
        track["gaps"] += seconds
        small = interval["lost"] < limits["min_lost_seconds"]
        sparse = small and interval["lost"] + track["unpaid"] < NOTABLE_SHARE * track["gaps"]
        if sparse or (track["evidence"] <= 0 and not interval["confirmed"]):
            clear(interval)
        else:
            expire(interval, interval["end"] + track["gap"], limits["max_gap_seconds"])


@kernel()
def _vote(track: Any, number: int, chances: NDArray[np.float64], seconds: float) -> bool:
    """Returns whether a lasting fault has given way to another: the job's own lateness to a slow core, or back."""
    votes, total, best = track["votes"], 0.0, LATE
    for label in range(COUNT):
        if TRACK_OF[label] == number:
            votes[label] = votes[label] * math.exp(-seconds / RECENT_SECONDS) + seconds * chances[label]
            total += votes[label]
            best = label if label != LATE and (best == LATE or votes[label] > votes[best]) else best
    best = LATE if number == SPEED and votes[best] <= SUBSTANTIAL_SHARE * total else best
    lasting = track["interval"]["confirmed"] and track["amounts"][SECONDS] > RECENT_SECONDS
    if lasting and (best == LATE) != (track["label"] == LATE):
        return True
    track["label"] = best
    return False


@kernel()
def _begin(track: Any, observation: Any) -> None:
    track["slot"], track["label"] = observation["slot"], NORMAL
    track["evidence"] = track["most_evidence"] = track["event_abnormality"] = 0.0
    track["gap"] = track["gaps"] = track["unpaid"] = 0.0
    _zero(track["votes"])
    _zero(track["amounts"])
    _zero(track["values"])


@kernel()
def _zero(sums: NDArray[np.float64]) -> None:
    for at in range(len(sums)):
        sums[at] = 0.0


@kernel()
def _add(track: Any, observation: Any) -> None:
    track["event_abnormality"] = max(track["event_abnormality"], observation["event_abnormality"])
    for at in range(AMOUNTS):
        track["amounts"][at] += observation["amounts"][at]
    for at in range(_OBSERVABLES):
        if not math.isnan(observation["values"][at]):
            track["values"][at] += observation["values"][at] * observation["amounts"][SECONDS]


@kernel()
def _take_ended(track: Any, ended: NDArray[Any], count: int) -> bool:
    if track["interval"]["state"] == OPEN:
        return False
    track["recurred"] += track["most_evidence"] * RECURRING[track["label"]]
    track["most_evidence"], was_confirmed = 0.0, track["interval"]["confirmed"]
    if was_confirmed:
        ended[count] = track
        clear(track["interval"])
    return bool(was_confirmed)
