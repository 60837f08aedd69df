"""Compiles the kernels, or loads them from their cache, so that the first job does not wait for that."""

import msgspec
import numpy as np

from rankwatch.detect import clustering
from rankwatch.detect.engine import Engine
from rankwatch.observe.region_time import COMPARISON_NS
from rankwatch.observe.state.validation import check_rows
from rankwatch.records.inputs import Received, Tick
from rankwatch.records.model import Model
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.wire import WIRE_VERSION, Message, decode_batch


def warm_up(model: Model) -> None:
    """Feeds a scratch engine an empty batch, which reaches every kernel with its real argument types."""
    empty = Message(
        version=WIRE_VERSION, run="", job_id="", launcher=0, program="", rank=0, size=1, pid=1, tid=1, thread=0, cpu=0,
        sequence=0, init_ns=0, start_ns=0, end_ns=0, folded=0, dropped=0, last=False, finalized=False, calls="",
        modules=[], counters=[], totals=b"", contexts=b"", events=b"", readings=b"",
    )  # fmt: skip
    engine = Engine(DetectionSettings(host="warm-up"), model)
    engine.feed(Received(uid=0, pid=1, payload=(payload := msgspec.msgpack.encode(empty))))
    check_rows(decode_batch(payload))
    engine.feed(Tick(now_ns=COMPARISON_NS, unix_ns=1, own_cpu_ns=0))
    interval = np.zeros(1, clustering.INTERVAL)[0]
    clustering.add_label(interval, 0.0, 0.0, 0.0)
    clustering.expire(interval, 0.0, 0.0)
    clustering.is_dense(interval, 0.0, 0.0)
    clustering.close(interval)
    clustering.clear(interval)
    model.fault_types.type_of({})
