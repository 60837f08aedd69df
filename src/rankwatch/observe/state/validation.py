"""numba checks no bounds, so every row of a batch is checked here before another kernel sees it."""

import math
from typing import Any

from numpy.typing import NDArray

from rankwatch.kernels import kernel
from rankwatch.records.wire import POLLS, Batch, MalformedBatchError

_MAX_SECONDS = 1e8
_PROBLEMS = (
    "",
    "a context names a call, module or kind that is not there",
    "an event has no context, or an impossible length",
    "a reading is out of order, or holds an impossible time",
)


def check_rows(batch: Batch) -> None:
    if problem := first_problem(
        batch.contexts, batch.events, batch.readings, len(batch.calls), len(batch.message.modules)
    ):
        raise MalformedBatchError(_PROBLEMS[problem])


@kernel()
def first_problem(
    contexts: NDArray[Any], events: NDArray[Any], readings: NDArray[Any], calls: int, modules: int
) -> int:
    for context in contexts:
        if context["call"] >= calls or context["module"] >= modules or context["kind"] > POLLS:
            return 1
    for event in events:
        if event["context"] >= len(contexts) or not _is_duration(event["seconds"]):
            return 2
    previous = -1
    for reading in readings:
        if not previous < reading["event"] < len(events):
            return 3
        if not (_is_duration(reading["span_seconds"]) and _is_duration(reading["off_cpu_seconds"])):
            return 3
        previous = reading["event"]
    return 0


@kernel(inline="always")
def _is_duration(seconds: float) -> bool:
    return not math.isnan(seconds) and 0 <= seconds < _MAX_SECONDS
