"""Finds the fields of many batches in one pass, without making an object for any.

Most fields are the same in each of a thread's batches. They are decoded and checked once, by `decode_batch`, and after
that only their digest is compared.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.kernels import kernel
from rankwatch.observe.state.validation import first_problem
from rankwatch.records.wire import CONTEXT, EVENT, MAX_BATCH_BYTES, MAX_PROBES, PROBE, READING, TOTAL

_TABLES = ("totals", "held", "contexts", "events", "readings", "probes")
_CHANGING = (*_TABLES, "cpu", "sequence", "folded", "start_ns", "end_ns")
_KEYS = np.array([int.from_bytes(name.encode()) for name in (*_CHANGING, "init_ns", "modules")])

TOTALS, HELD, CONTEXTS, EVENTS, READINGS, PROBES, CPU, SEQUENCE, FOLDED, START_NS, END_NS, INIT_NS, _MODULES = range(13)
AT, DIGEST = 13, 19
"""The columns of a batch's head. A table has its size in its own column, and its start in that one plus AT."""

_NUMBER, _SIGNED, _BINARY, _BYTES, _ARRAY, _MAP, _FLAG = range(7)
_TAGS = np.array(  # msgpack's: the kind, how many bytes follow with its value or length, and what to add to that
    [
        *((_NUMBER, 0, value) for value in range(128)),
        *((kind, 0, length) for kind, most in ((_MAP, 16), (_ARRAY, 16), (_BYTES, 32)) for length in range(most)),
        *((_FLAG, 0, 0), (_BYTES, 0, MAX_BATCH_BYTES), (_FLAG, 0, 0), (_FLAG, 0, 1)),  # the second is no tag
        *((kind, width, more) for kind, more in ((_BINARY, 0), (_BYTES, 1)) for width in (1, 2, 4)),
        *((_BYTES, 0, length) for length in (4, 8)),
        *((kind, width, 0) for kind in (_NUMBER, _SIGNED) for width in (1, 2, 4, 8)),
        *((_BYTES, 0, 1 + length) for length in (1, 2, 4, 8, 16)),
        *((_BYTES, width, 0) for width in (1, 2, 4)),
        *((kind, width, 0) for kind in (_ARRAY, _MAP) for width in (2, 4)),
        *((_SIGNED, 0, value) for value in range(-32, 0)),
    ],
    np.int32,
)
_PADDING = bytes(16)  # so that a tag's bytes can be read before it is known whether its batch has them all
_MIXER = 0x2545F4914F6CDD1D
_TOTAL_BYTES, _CONTEXT_BYTES, _EVENT_BYTES = TOTAL.itemsize, CONTEXT.itemsize, EVENT.itemsize
_READING_BYTES, _PROBE_BYTES = READING.itemsize, PROBE.itemsize


def unpack(payloads: Sequence[bytes]) -> tuple[bytes, NDArray[np.int64]]:
    """The batches joined, and a head for each. The DIGEST is 0 unless all that changes in a batch is sound."""
    data, heads = b"".join([*payloads, _PADDING]), np.zeros((len(payloads), DIGEST + 1), np.int64)
    _fill_heads(data, np.array(list(map(len, payloads)), np.int64), heads)
    return data, heads


@kernel(allocates=True, inline="always")
def table_of(data: NDArray[np.uint8], head: NDArray[np.int64], column: int) -> Any:
    return data[head[AT + column] : head[AT + column] + head[column]]


@kernel(allocates=True, entry=True)
def _fill_heads(joined: bytes, sizes: NDArray[np.int64], heads: NDArray[np.int64]) -> None:
    data, start = np.frombuffer(joined, np.uint8), 0
    for index in range(len(sizes)):
        head = heads[index]
        digest, calls = _walk(data, start, start + sizes[index], head), head[TOTALS] // _TOTAL_BYTES
        if digest and sizes[index] <= MAX_BATCH_BYTES and _is_in_range(head):
            contexts = np.frombuffer(table_of(data, head, CONTEXTS), CONTEXT)
            events = np.frombuffer(table_of(data, head, EVENTS), EVENT)
            readings = np.frombuffer(table_of(data, head, READINGS), READING)
            # Anyone can make two digests collide, so the number of calls, which bounds an index, is in it as it is.
            if not first_problem(contexts, events, readings, calls, head[_MODULES]):
                head[DIGEST] = digest << 16 | calls + 1
        start += sizes[index]


@kernel()
def _walk(data: NDArray[np.uint8], start: int, end: int, head: NDArray[np.int64]) -> int:
    """Fills in the head. Returns the digest of all but the changing values, or 0 if this is no map with such values."""
    kind, keys, at = _item(data, start)
    digest = 0
    for _ in range(keys if kind == _MAP else 0):
        if at >= end:
            return 0
        kind, length, at = _item(data, at)
        if kind != _BYTES or at + length >= end:
            return 0
        key, column = 0, 0
        for letter in range(at, at + length if length <= 8 and data[at] else at):
            key = key << 8 | data[letter]
        while column < len(_KEYS) and _KEYS[column] != key:
            column += 1
        value_at = at + length
        kind, value, body = _item(data, value_at)
        at = _skip(data, value_at, end)
        if column < len(_KEYS):
            head[column] = value
        if column < CPU:
            head[AT + column] = body
        if column < INIT_NS:
            if kind != _BINARY if column < CPU else kind > _SIGNED:
                return 0
            digest, start = _mixed(digest, data, start, value_at), at
    return _mixed(digest, data, start, end) | 1 if at == end else 0


@kernel(forceinline=True)
def _item(data: NDArray[np.uint8], at: int) -> tuple[int, int, int]:
    """Its kind, its value or length, and where that ends."""
    kind, width, number = _TAGS[data[at], 0], _TAGS[data[at], 1], 0
    for byte in range(at + 1, at + 1 + width):
        number = number << 8 | data[byte]
    if kind == _SIGNED and width:
        number = number << 64 - 8 * width >> 64 - 8 * width
    return kind, number + _TAGS[data[at], 2], at + 1 + width


@kernel(forceinline=True)
def _skip(data: NDArray[np.uint8], at: int, end: int) -> int:
    """Where the item ends, with all that is inside it. That is past `end` if it is cut short."""
    items = 1
    while items and at < end:
        kind, length, at = _item(data, at)
        at += length if kind in (_BINARY, _BYTES) else 0
        items += length * (kind == _ARRAY) + 2 * length * (kind == _MAP) - 1
    return end + 1 if items else at


@kernel(forceinline=True)
def _mixed(digest: int, data: NDArray[np.uint8], start: int, end: int) -> int:
    for at in range(start, end, 8):
        word = 0
        for byte in range(8):
            word |= int(np.int64(data[np.uint64(at + byte)])) << 8 * byte
        digest = (digest ^ word << 8 * max(at + 8 - end, 0)) * _MIXER
        digest ^= digest >> 29 & 2**35 - 1
    return digest


@kernel()
def _is_in_range(head: NDArray[np.int64]) -> bool:
    """As `decode_batch` has it."""
    odd = head[TOTALS] % _TOTAL_BYTES + head[CONTEXTS] % _CONTEXT_BYTES + head[EVENTS] % _EVENT_BYTES
    odd += head[READINGS] % _READING_BYTES + head[PROBES] % _PROBE_BYTES
    small = head[HELD] <= 32 and head[PROBES] <= MAX_PROBES * _PROBE_BYTES
    counts = -1 <= head[CPU] < 2**16 and head[SEQUENCE] >= 0 and 0 <= head[FOLDED] < 2**31
    return bool(not odd and small and counts and 0 <= head[INIT_NS] <= head[START_NS] <= head[END_NS])
