"""The engine's cost for each event at ten times the ranks, jobs, contexts and run length."""

import time
import tracemalloc

import msgspec
import numpy as np

from benchmarks.figures import median_of, single
from benchmarks.traffic import PERIOD_NS, Stamper, recorded_messages
from rankwatch.detect.engine import Engine
from rankwatch.records.inputs import SAMPLE, Received, Tick
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.wire import CONTEXT
from rankwatch.store.models import load_model

ROUNDS, TICKS, RANKS = 7, 100, 48


def _with_more_contexts(messages, times):
    for variant in range(times):
        for message in messages[:8]:
            contexts = np.frombuffer(message.contexts, CONTEXT).copy()
            contexts["id"] += variant
            yield msgspec.structs.replace(message, contexts=contexts.tobytes())


def _node(model, ranks=RANKS, jobs=4, contexts=1):
    """Gives a function that lets time pass, and returns the CPU time for each batch."""
    messages = list(_with_more_contexts(recorded_messages(100), contexts))
    engine, now = Engine(DetectionSettings(host="n1"), model), 0
    stampers = {
        pid: Stamper(messages, pid=pid, tid=pid, rank=pid, size=9999, run=str(pid % jobs)) for pid in range(ranks)
    }
    samples = np.array([(pid, pid, -1, 0, 0, 0) for pid in stampers], SAMPLE)

    def run(ticks):
        nonlocal now
        spent = 0.0
        for _ in range(ticks):
            now, samples["run_ns"] = now + PERIOD_NS, now + PERIOD_NS
            inputs = [Received(0, pid, stamper.next(now - PERIOD_NS, now)) for pid, stamper in stampers.items()]
            began = time.process_time()
            for record in (*inputs, Tick(now, now, 0, samples.tobytes())):
                engine.feed(record)
            spent += time.process_time() - began
        return spent / ticks / ranks

    run(TICKS)
    assert not engine.tally.rejected
    return run


def measure(_folder, _options):
    model = load_model()
    nodes = {
        "ranks": _node(model, ranks=10 * RANKS),
        "jobs": _node(model, ranks=10 * RANKS, jobs=40),
        "contexts": _node(model, contexts=10),
        "run length": _node(model),
    }
    nodes["run length"](9 * ROUNDS * TICKS)
    base = _node(model)
    for name, node in nodes.items():
        ratios = [node(TICKS) / base(TICKS) for _ in range(ROUNDS)]
        yield median_of(f"Cost of an event at ten times the {name}", "×", ratios)
    tracemalloc.start()
    node = _node(model, ranks=8)
    node(500)
    before, _ = tracemalloc.get_traced_memory()
    node(5400)
    yield single(
        "Memory gained in ten times the run length", "KiB", (tracemalloc.get_traced_memory()[0] - before) / 1024
    )
    tracemalloc.stop()
