"""All that a batch does to its lane, in one call, because calls from Python cost more than the events do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.events import score_events
from rankwatch.detect.kernels import kernel
from rankwatch.detect.pace import note_batch


@kernel(allocates=True)
def take_batch(
    contexts: NDArray[Any],
    events: NDArray[Any],
    readings: NDArray[Any],
    row_of: NDArray[np.int32],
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
) -> None:
    start, lane = start_ns * 1e-9, lanes[index]
    score_events(
        contexts, events, readings, row_of, rows, lanes, rings, index, start, window_seconds, warm, shedding, scores
    )
    note_batch(contexts, events, readings, row_of, lanes, paces, regions, index, start_ns, end_ns)
    lane["events_until_ns"], lane["cpu"], lane["ending"] = end_ns, cpu, last
