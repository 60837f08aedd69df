"""A thread's later batches are read by a kernel, which must agree with `decode_batch`."""

from contextlib import suppress

import msgpack
import msgspec
from benchmarks.traffic import Stamper, recorded_messages
from hypothesis import given, settings
from hypothesis import strategies as st

from rankwatch.detect.engine import Engine
from rankwatch.observe.state import unpacking
from rankwatch.observe.state.validation import check_rows
from rankwatch.records.inputs import Received, Tick
from rankwatch.records.settings import DetectionSettings
from rankwatch.records.wire import MalformedBatchError, decode_batch
from rankwatch.store.models import load_model

FIELDS = msgspec.structs.asdict(recorded_messages(20)[0])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 2) | st.floats() | st.text() | st.binary(max_size=300),
    lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text(), inner, max_size=3),
) | st.builds(msgpack.ExtType, st.just(1), st.binary(max_size=20))
CHANGES = st.dictionaries(st.sampled_from([*FIELDS, "unknown", "\0cpu", "x" * 40]), VALUES, max_size=2)


def digest_of(payload):
    return unpacking.unpack([b"\xdb", payload, b"\1"])[1][1, unpacking.DIGEST]


def decoded(payload):
    with suppress(MalformedBatchError):
        check_rows(batch := decode_batch(payload))
        return batch.message
    return None


def assert_agrees(payload):
    if not (message := decoded(payload)):
        assert digest_of(payload) != digest_of(msgpack.packb(FIELDS))
        return
    data, (head,) = unpacking.unpack([payload])
    assert head[unpacking.DIGEST]
    for name in ("cpu", "sequence", "folded", "start_ns", "end_ns", "init_ns"):
        assert head[getattr(unpacking, name.upper())] == getattr(message, name)
    for name in ("totals", "held", "contexts", "events", "readings", "probes"):
        column = getattr(unpacking, name.upper())
        assert data[head[unpacking.AT + column] :][: head[column]] == getattr(message, name)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(CHANGES)
def test_a_batch_is_read_as_the_decoder_reads_it_or_else_is_left_to_it(changes):
    assert_agrees(msgpack.packb(FIELDS | changes))


def test_so_is_one_that_is_cut_short_or_has_a_wrong_byte():
    payload = msgpack.packb(FIELDS)
    for at in range(len(payload)):
        assert not digest_of(payload[:at])
        for bit in (1, 8, 128):
            assert_agrees(payload[:at] + bytes([payload[at] ^ bit]) + payload[at + 1 :])


def test_a_time_before_zero_gets_no_digest_so_that_a_collision_cannot_let_it_in():
    assert not digest_of(msgpack.packb(FIELDS | {"init_ns": -2, "start_ns": -1}))


def test_only_a_change_that_the_kernel_does_not_read_changes_the_digest():
    def digest(**changes):
        return digest_of(msgpack.packb(FIELDS | changes))

    assert digest(sequence=2**40, cpu=-1, folded=7, events=b"", readings=b"", held=bytes(8)) == digest()
    others = [{"last": True}, {"dropped": 1}, {"run": "b"}, {"exit_code": 0}, {"roles": b"\1"}, {"tid": 7}]
    assert len({digest(), *(digest(**change) for change in others)}) == 1 + len(others)


def test_batches_give_the_same_end_whether_they_are_decoded_one_by_one_or_unpacked_together(monkeypatch):
    def end_after(feed):
        engine, pids = Engine(DetectionSettings(host="n1"), load_model()), range(100, 104)
        stampers = {pid: Stamper(recorded_messages(200), pid=pid, tid=pid, rank=pid - 100, size=4) for pid in pids}
        for now in range(10**9, 9 * 10**9, 2 * 10**8):
            engine.feed(Tick(now, now, 0))
            feed(engine, [Received(0, pid, one.next(now, now + 2 * 10**8)) for pid, one in stampers.items()])
        return engine.tally, engine.end_of(*engine.jobs.values()), engine.signals.histories.rows.tobytes()

    together = end_after(Engine.feed_batches)
    monkeypatch.setattr("rankwatch.observe.state.registry.Registry.going_on", lambda *_: None)
    assert together == end_after(lambda engine, batches: list(map(engine.feed, batches)))
    assert together[0].events == 4 * 40 * 200
