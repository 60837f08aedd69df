"""Each watched thread has a lane: a ring of open time windows, on which both senses book what they see."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.kernels import kernel
from rankwatch.records.wire import CONTEXT

RING = 256

EVENT_LOSS, SAMPLE_LOSS, EXCUSED, ASLEEP, ABNORMALITY = range(5)
FIELDS = 5
"""All but the last are seconds, and add up. EXCUSED is time that the job's other ranks or the daemon took."""

LANE = np.dtype(
    [
        ("job", "i8"),  # 0 while the lane is free
        ("pid", "i8"),
        ("cpu", "i8"),
        ("next_window", "i8"),  # the oldest that is still open
        ("events_until_ns", "i8"),
        ("sampled_until_ns", "i8"),
        ("run_ns", "i8"),
        ("wait_ns", "i8"),
        ("moved_ns", "i8"),  # when it last got on with its work
        ("step_seconds", "f8"),  # the longest that it has lately gone without doing so
        ("blocked_share", "f8"),  # of the recent samples that found it in the kernel, waiting for a disk
        ("peak", "f8"),  # the abnormality of its latest batch
        ("hit", CONTEXT),  # the one that lost most, if one lost more than all others together
        ("hit_seconds", "f8"),  # by how much more
        ("contended", "?"),  # its latest sample showed a loss
        ("starved", "?"),  # and that it did not run at all
        ("roaming", "?"),
        ("ending", "?"),
    ],
    align=True,
)


@kernel()
def spread(
    lane: Any, ring: NDArray[np.float32], field: int, start: float, end: float, amount: float, window_seconds: float
) -> None:
    """Books `amount` evenly from `start` to `end`. What falls outside the open windows is lost."""
    first = max(int(start / window_seconds), lane["next_window"])
    last = min(int(end / window_seconds), lane["next_window"] + RING - 1)
    for window in range(first, last + 1):
        if field == ABNORMALITY:
            ring[window % RING, field] = max(ring[window % RING, field], amount)
        elif end > start:
            overlap = min(end, (window + 1) * window_seconds) - max(start, window * window_seconds)
            ring[window % RING, field] += amount * max(overlap, 0.0) / (end - start)
