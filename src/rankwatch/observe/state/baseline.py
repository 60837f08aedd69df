"""A job's baseline: for each context, one histogram an observable, learnt from the job's own events on top of
what a model holds for its application.

Buckets are half an octave wide and fixed, so learning is one addition. Scoring is one lookup in a table of -log p,
which is rebuilt each time that a context's history has grown by an eighth.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.kernels import kernel
from rankwatch.observe.histograms import BUCKETS, fill_surprise
from rankwatch.records.wire import CONTEXT, MAX_COUNTERS

DURATION, PREEMPTED_SHARE, SWITCH_RATE, FAULT_RATE, FIRST_COUNTER = range(5)
OBSERVABLES = FIRST_COUNTER + MAX_COUNTERS
MAX_CONTEXTS = 2048
POOLED = 0  # the row that learns from every context, and stands in for those with too little history

_FORGET_AT_EVENTS = 1 << 16

HISTORY = np.dtype(
    [
        ("events", "f8"),
        ("seconds", "f8"),
        ("rebuild_at", "f8"),
        ("weights", "f4", (OBSERVABLES, BUCKETS)),
        ("surprise", "f4", (OBSERVABLES, BUCKETS)),
        ("padding", "u1", 296),  # rows that are 4 KiB apart would all share a few sets of the processor's cache
    ],
    align=True,
)
LEARNT = np.dtype([("id", "<u8"), ("events", "<f8"), ("seconds", "<f8"), ("weights", "<f4", (OBSERVABLES, BUCKETS))])
"""A context's history as a model keeps it. The first row of such a table is the pooled one."""
_LEARNT_FIELDS = ("events", "seconds", "weights")


class Baseline:
    """`rows` holds a HISTORY for each context; `keys` and `slots` are the hash table from context id to row."""

    def __init__(self) -> None:
        self.keys = np.zeros(2 * MAX_CONTEXTS, np.uint64)
        self.slots = np.zeros(2 * MAX_CONTEXTS, np.int16)
        self.rows = np.zeros(4, HISTORY)
        self.used = 1

    def rows_of(self, contexts: NDArray[Any], room: int = MAX_CONTEXTS) -> NDArray[np.int32]:
        """The row of each context. New ones past `room`, or past MAX_CONTEXTS in all, get the pooled row."""
        found = np.empty(len(contexts), np.int32)
        self.used = _find_rows(self.keys, self.slots, self.used, self.used + room, contexts, found)
        if self.used > len(self.rows):
            grown = np.zeros(min(self.used + self.used // 2, MAX_CONTEXTS), HISTORY)
            grown[: len(self.rows)] = self.rows
            self.rows = grown
        return found

    def add(self, learnt: NDArray[Any]) -> None:
        contexts = np.zeros(len(learnt) - 1, CONTEXT)
        contexts["id"] = learnt["id"][1:]
        rows = np.concatenate([[POOLED], self.rows_of(contexts)])
        for name in _LEARNT_FIELDS:
            np.add.at(self.rows[name], rows, learnt[name])

    def learnt(self) -> NDArray[Any]:
        table = np.zeros(self.used, LEARNT)
        table["id"][self.slots[self.slots != POOLED]] = self.keys[self.slots != POOLED]
        for name in _LEARNT_FIELDS:
            table[name] = self.rows[name][: self.used]
        return table


@kernel(entry=True)
def _find_rows(
    keys: NDArray[np.uint64],
    slots: NDArray[np.int16],
    used: int,
    most: int,
    contexts: NDArray[Any],
    found: NDArray[np.int32],
) -> int:
    for index in range(len(contexts)):
        key = contexts[index]["id"]
        at = key % np.uint64(2 * MAX_CONTEXTS)
        while slots[at] != POOLED and keys[at] != key:
            at = (at + np.uint64(1)) % np.uint64(2 * MAX_CONTEXTS)
        if slots[at] == POOLED and used < min(most, MAX_CONTEXTS):
            keys[at], slots[at] = key, used
            used += 1
        found[index] = slots[at]
    return used


@kernel()
def rebuild(history: Any) -> None:
    """Turns the weights into -log p, and halves a long history so that the baseline follows the job."""
    for observable in range(OBSERVABLES):
        fill_surprise(history["weights"][observable], history["surprise"][observable], False)
    if history["events"] >= _FORGET_AT_EVENTS:
        history["events"] /= 2
        history["seconds"] /= 2
        for observable in range(OBSERVABLES):
            for bucket in range(BUCKETS):
                history["weights"][observable, bucket] /= 2
    history["rebuild_at"] = history["events"] * 1.125
