"""The kernels that score and book events, beside slow and obvious twins."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankwatch.observe.abnormality import SCORE, score_events
from rankwatch.observe.constants import MIN_EVENTS
from rankwatch.observe.histograms import BUCKETS, bucket_of
from rankwatch.observe.state.baseline import HISTORY, OBSERVABLES, POOLED
from rankwatch.observe.windows import EVENT_LOSS, RING, WINDOWS, spread
from rankwatch.records.wire import EVENT, READING
from rigs.scenes import Scene, reading

SECONDS = st.floats(2**-20, 4, width=32)


def slow_score(history, seconds, read):
    values = [seconds]
    if read:
        off, switches, counter = read
        values += [min(off, seconds) / seconds * (switches > 0), 1e-6 * switches / seconds, 0, 1e-9 * counter / seconds]
    surprises = [history["surprise"][at, bucket_of(value)] for at, value in enumerate(values) if not math.isnan(value)]
    return math.sqrt(sum(surprise**2 for surprise in surprises) / len(surprises))


@given(
    st.lists(
        st.tuples(
            st.integers(0, 3),
            SECONDS,
            st.none() | st.tuples(SECONDS, st.integers(0, 9), st.sampled_from([math.nan, 777.0])),
        )
    )
)
def test_a_score_is_the_root_mean_square_of_what_is_present(drawn):
    rows = np.zeros(4, HISTORY)
    rows["surprise"], rows["events"] = (
        np.random.default_rng(0).random((4, OBSERVABLES, BUCKETS)),
        [99, 99, MIN_EVENTS, 99],
    )
    events, scores = np.array([(row, seconds) for row, seconds, _ in drawn], EVENT), np.ones(len(drawn), SCORE)
    readings = [
        reading(at, seconds, read[0], 0, read[1], (read[2], *[math.nan] * 3))
        for at, (_, seconds, read) in enumerate(drawn)
        if read
    ]
    score_events(events, np.array(readings, READING), np.arange(4, dtype=np.int32), rows, False, scores)
    expected = [0 if row in (POOLED, 2) else slow_score(rows[row], seconds, read) for row, seconds, read in drawn]
    assert scores["abnormality"].tolist() == pytest.approx(expected, rel=1e-5)


@given(st.integers(0, 3000), st.integers(1, 3000), st.integers(0, 20))
def test_an_amount_is_spread_as_if_each_millisecond_were_booked_alone(first, length, oldest):
    windows, expected = np.zeros(1, WINDOWS)[0], np.zeros(RING)
    windows["next"] = oldest
    spread(windows, EVENT_LOSS, first / 1000, (first + length) / 1000, 1.0, 0.05)
    for millisecond in range(max(first, 50 * oldest), first + length):
        expected[millisecond // 50] += 1 / length
    assert windows["ring"][:, EVENT_LOSS] == pytest.approx(expected, abs=1e-5)


def test_every_event_but_a_victim_is_learnt():
    scene = Scene().run(4).hit([1], 1)
    (job,) = scene.engine.jobs.values()
    assert job.baseline.rows["events"][1:3].tolist() == [2 * 500 - 100, 2 * 500]


def test_past_its_budget_the_engine_sheds_short_events_and_still_finds_a_fault(monkeypatch):
    monkeypatch.setattr("rankwatch.detect.engine.SCORED_EVENTS_A_TICK", 0)
    scene = Scene(proc=False)
    busy = [(0, 0.0)] * 500 + [(0, 0.1)]
    for rank in scene.ranks:
        rank.send = lambda start, one=rank, send=rank.send: send(
            start,
            events=busy,
            readings=[reading(500, 0.1, 0.1 * one.lost, 0, one.lost > 0)],
        )
    (alert,) = scene.run(4).hit([1], 1).run(1).closed
    assert (alert.rank, scene.engine.tally.events_shed) == (1, 2 * 60 * 500)
