"""The scoring kernel beside PyOD's HBOS and River's half-space trees, on the same recorded events."""

import itertools
import time

import msgspec
import numpy as np

from benchmarks.figures import median_of
from benchmarks.traffic import recorded_messages
from rankwatch.boundary import Boundary
from rankwatch.detect.paper.displacers import Displacers
from rankwatch.detect.paper.observations import FIRST_COUNTER, observe
from rankwatch.observe.abnormality import SCORE, score_events
from rankwatch.observe.intake import Signals
from rankwatch.observe.state.registry import Registry
from rankwatch.observe.state.unpacking import unpack
from rankwatch.records.inputs import Received
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.wire import decode_batch
from rankwatch.store.models import load_model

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
    registry, scores, batches = Registry(), np.zeros(EVENTS, SCORE), _batches()
    signals, settings = Signals(registry, Boundary()), DetectionSettings(host="n1")
    job, rank = registry.admit(Received(0, 1, b""), batches[0], load_model(), 0)
    thread, baseline, job.warm_from_ns = signals.thread_of(job, rank, batches[0]), job.baseline, 0
    turns = itertools.cycle([(one, one.events, one.readings, baseline.rows_of(one.contexts)) for one in batches])

    def scoring():
        _, events, readings, row_of = next(turns)
        score_events(events, readings, row_of, baseline.rows, False, scores)

    signals.take_batch(thread, batches[0])
    (data, heads), rows = (
        unpack([msgspec.msgpack.encode(one.message) for one in batches]),
        itertools.cycle(range(len(batches))),
    )

    def everything():
        signals.book_batches(job, data, heads, (next(rows), thread.slot, 0), settings)

    for _ in range(2000):
        everything()
    scoring()
    assert scores["abnormality"].any()
    return scoring, everything


def measure(_folder, _options):
    from pyod.models.hbos import HBOS
    from river.anomaly import HalfSpaceTrees

    tables = [
        observe(batch, Displacers([], set())).values[:, :FIRST_COUNTER].astype(np.float64) for batch in _batches()
    ]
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
