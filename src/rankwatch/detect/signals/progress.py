"""When each thread last got on with its work, and how long its steps take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.kernels import kernel
from rankwatch.records.wire import CALL, COMPUTE

PROGRESS = np.dtype(
    [
        ("moved_ns", "i8"),
        ("step_seconds", "f8"),  # the longest that it has lately gone without moving
    ]
)

_STEP_FADING = 0.5  # seconds a second


@kernel()
def note_progress(
    contexts: NDArray[Any], events: NDArray[Any], readings: NDArray[Any], progress: Any, start_ns: int, end_ns: int
) -> None:
    span, longest, computed = (end_ns - start_ns) * 1e-9, 0.0, 0.0
    for reading in readings:
        event = events[reading["event"]]
        longest = max(longest, event["seconds"])
        if contexts[event["context"]]["kind"] == COMPUTE:
            computed += event["seconds"] - min(reading["off_cpu_seconds"], event["seconds"])
    moved = computed > span / 2  # polling is waiting, unless there is work between the polls
    for context in contexts:
        moved |= context["kind"] == CALL
    if moved:
        polled = (start_ns - progress["moved_ns"]) * 1e-9 if progress["moved_ns"] else 0.0
        progress["step_seconds"] = max(longest, polled, progress["step_seconds"] - _STEP_FADING * span)
        progress["moved_ns"] = end_ns
