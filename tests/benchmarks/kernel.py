"""The scoring kernel beside PyOD's HBOS and River's half-space trees, on the same recorded events."""

import itertools
import time

import msgspec
import numpy as np

from benchmarks.figures import median_of
from benchmarks.traffic import recorded_messages
from rankwatch.detect.events import SCORE, score_events
from rankwatch.detect.histograms import Baseline
from rankwatch.detect.observations import observe
from rankwatch.detect.windows import FIELDS, LANE, RING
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


def our_kernel():
    """It also finds each context, classifies each event, learns from it and books it on the windows."""
    baseline, lanes, rings = Baseline(), np.zeros(1, LANE), np.zeros((1, RING, FIELDS), np.float32)
    batches, scores = itertools.cycle(_batches()), np.zeros(EVENTS, SCORE)

    def work():
        batch = next(batches)
        rows = baseline.rows_of(batch.contexts)
        score_events(
            batch.contexts,
            batch.events,
            batch.readings,
            rows,
            baseline.rows,
            lanes,
            rings,
            0,
            0.0,
            0.05,
            True,
            False,
            scores,
        )

    for _ in range(2000):
        work()
    return work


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
        "ours": our_kernel(),
        "HBOS": lambda: hbos.decision_function(next(turns)),
        "half-space trees": lambda: [trees.score_one(row) for row in rows],
    }
    rounds = [{name: seconds_a_call(work) for name, work in works.items()} for _ in range(ROUNDS)]
    for peer in list(works)[1:]:
        ours, theirs = (np.array([one[name] for one in rounds]) * 1e6 for name in ("ours", peer))
        note = f"{np.median(ours):.1f} µs a batch, against {np.median(theirs):.0f}"
        yield median_of(f"The kernel beside {peer}", "× as fast", theirs / ours, at_least=50, note=note)
