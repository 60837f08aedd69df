"""The scoring kernel beside PyOD's HBOS and River's half-space trees, on the same recorded events."""

import itertools
import time

import msgspec
import numpy as np

from benchmarks.figures import median_of
from benchmarks.traffic import recorded_messages
from rankwatch.detect.histograms import Baseline
from rankwatch.detect.intake import take_batch
from rankwatch.detect.lanes import Lanes
from rankwatch.detect.observations import observe
from rankwatch.detect.scoring import SCORE, score_events
from rankwatch.records.wire import decode_batch

EVENTS, ROUNDS = 500, 15


def seconds_a_call(work, seconds=0.1):
    began, calls = time.process_time(), 0
    while time.process_time() - began < seconds:
        for _ in range(repeats := max(calls, 1)):
            work()
        calls += repeats
    return (time.process_time() - began) / calls


def _batches():
    return [decode_batch(msgspec.msgpack.encode(message)) for message in recorded_messages(EVENTS)]


def our_kernels():
    """Scoring, which is what the peers do; and with it finding contexts, classifying, learning and booking."""
    baseline, lanes, scores, batches = Baseline(), Lanes(), np.zeros(EVENTS, SCORE), _batches()
    lanes._grow()
    turns = itertools.cycle(
        [(one.contexts, one.events, one.readings, baseline.rows_of(one.contexts)) for one in batches]
    )
    tables = (baseline.keys, baseline.slots, baseline.used, 0, baseline.rows)
    rest = (
        *tables,
        lanes.states,
        lanes.rings,
        lanes.paces,
        lanes.regions,
        0,
        0,
        10**8,
        0,
        False,
        0.05,
        True,
        False,
        scores,
    )

    def scoring():
        _, events, readings, row_of = next(turns)
        score_events(events, readings, row_of, baseline.rows, False, scores)

    def everything():
        take_batch(*next(turns)[:3], *rest)

    for _ in range(2000):
        everything()
    scoring()
    assert scores["abnormality"].any()
    return scoring, everything


def measure(_folder, _options):
    from pyod.models.hbos import HBOS
    from river.anomaly import HalfSpaceTrees

    tables = [observe(batch).values.astype(np.float64) for batch in _batches()]
    hbos, trees, scale = HBOS(n_bins=30).fit(np.vstack(tables)), HalfSpaceTrees(seed=0), np.vstack(tables).max(0) + 1e-9
    rows = [dict(enumerate(row)) for row in (tables[0] / scale).tolist()]
    for row in rows:
        trees.learn_one(row)
    turns = itertools.cycle(tables)
    works = {
        **dict(zip(("ours", "all"), our_kernels(), strict=True)),
        "HBOS": lambda: hbos.decision_function(next(turns)),
        "half-space trees": lambda: [trees.score_one(row) for row in rows],
    }
    rounds = [{name: seconds_a_call(work) for name, work in works.items()} for _ in range(ROUNDS)]
    for peer in list(works)[2:]:
        ours, theirs = (np.array([one[name] for one in rounds]) * 1e6 for name in ("ours", peer))
        note = f"{np.median(ours):.1f} µs a batch, against {np.median(theirs):.0f}"
        yield median_of(f"The kernel beside {peer}", "× as fast", theirs / ours, at_least=50, note=note)
    ratios, note = (
        [one["HBOS"] / one["all"] for one in rounds],
        f"{np.median([one['all'] for one in rounds]) * 1e6:.1f} µs",
    )
    yield median_of("With classifying and learning, beside HBOS", "× as fast", ratios, note=note)
