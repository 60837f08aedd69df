"""All that a batch does to its lane, in one call, because calls from Python cost more than the events do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.events import classify_events
from rankwatch.detect.histograms import find_rows
from rankwatch.detect.kernels import kernel
from rankwatch.detect.pace import note_batch
from rankwatch.detect.scoring import score_events


@kernel(allocates=True)
def take_batch(
    contexts: NDArray[Any],
    events: NDArray[Any],
    readings: NDArray[Any],
    keys: NDArray[np.uint64],
    slots: NDArray[np.int32],
    used: int,
    most: int,
    rows: NDArray[Any],
    lanes: NDArray[Any],
    rings: NDArray[np.float32],
    paces: NDArray[Any],
    regions: NDArray[Any],
    index: int,
    start_ns: int,
    end_ns: int,
    cpu: int,
    last: bool,
    window_seconds: float,
    warm: bool,
    shedding: bool,
    scores: NDArray[Any],
) -> int:
    """Returns the baseline's rows in use. If `rows` has fewer it does no more, and must be called again."""
    row_of = np.empty(len(contexts), np.int32)
    used = find_rows(keys, slots, used, most, contexts, row_of)
    if used > len(rows):
        return used
    start, lane, ring = start_ns * 1e-9, lanes[index], rings[index]
    score_events(events, readings, row_of, rows, shedding, scores)
    classify_events(contexts, events, readings, row_of, rows, lane, ring, start, window_seconds, warm, shedding, scores)
    note_batch(contexts, events, readings, row_of, lanes, paces, regions, index, start_ns, end_ns)
    lane["events_until_ns"], lane["cpu"], lane["ending"] = end_ns, cpu, last
    return used
