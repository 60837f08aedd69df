import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rankwatch.detect.clustering import ENDED, NONE, PERIOD, close_windows
from rankwatch.detect.windows import EVENT_LOSS, FIELDS, LANE, RING, spread

WINDOW = 0.0625  # exact in binary


def slow_clusters(labelled, max_gap_windows):
    """The paper's rule, which ours equals when every label is strong."""
    clusters = []
    for window in sorted(labelled):
        if clusters and window - clusters[-1][1] - 1 <= max_gap_windows:
            clusters[-1][1] = window
        else:
            clusters.append([window, window])
    return clusters


def one_lane():
    lanes = np.zeros(1, LANE)
    lanes["job"] = 1
    return lanes, np.zeros((1, RING, FIELDS), np.float32)


@given(st.sets(st.integers(0, 200)), st.sets(st.integers(1, 230)), st.integers(0, 7))
def test_one_pass_equals_the_papers_rule_however_the_ticks_fall(labelled, ticks, max_gap_windows):
    (lanes, rings), periods, clusters = one_lane(), np.zeros(1, PERIOD), []
    rings[0, list(labelled), EVENT_LOSS] = WINDOW
    for tick in [*sorted(ticks), 240]:
        lanes["events_until_ns"] = now_ns = round(tick * WINDOW * 1e9) + 1000
        while True:
            close_windows(lanes, rings, periods, now_ns, WINDOW, max_gap_windows * WINDOW, 0.01)
            if periods["state"][0] != ENDED:
                break
            clusters.append([periods["first"][0], periods["last"][0]])
            periods["state"] = NONE
    assert clusters == slow_clusters(labelled, max_gap_windows)


def test_a_long_event_covers_every_window_that_it_spans():
    lanes, rings = one_lane()
    spread(lanes[0], rings[0], EVENT_LOSS, 0.5 * WINDOW, 2.5 * WINDOW, 4.0, WINDOW)
    assert rings[0, :4, EVENT_LOSS].tolist() == [1, 2, 1, 0]


@given(st.floats(-1e9, 1e9), st.floats(0, 1e8))
def test_no_time_writes_outside_the_lanes_ring(start, seconds):
    lanes, rings = one_lane()[0], np.zeros((3, RING, FIELDS), np.float32)
    spread(lanes[0], rings[1], EVENT_LOSS, start, start + seconds, 1.0, WINDOW)
    assert not rings[[0, 2]].any()
    assert rings[1].sum() <= 1.001
