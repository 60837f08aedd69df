"""Each thread's useful time over its whole run: in all, along the run, and by region. Polling is waiting, not work."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.kernels import kernel
from rankwatch.records.times import COLUMNS
from rankwatch.records.wire import COMPUTE, CONTEXT, POLLS, UNITS

SITES = 128  # past these, a thread's regions count only in its sums
FIRST_COLUMN_SECONDS = 0.125

TIME_USE = np.dtype(
    [
        ("began", "f8"),  # at the end of MPI_Init, on the monotonic clock
        ("until", "f8"),
        ("seen", "f8"),
        ("useful", "f8"),
        ("probed", "f8"),  # the seconds that the next sum is weighted by
        ("units", "f8"),  # the logarithm of that probe's nanoseconds
        ("spin", "f8"),
        ("gaps", "f8"),
        ("polling", "?"),  # whether its latest event was a fruitless poll
        ("column_seconds", "f8"),
        ("columns", "f4", (2, COLUMNS)),  # seen and useful seconds
        ("sites", [("context", CONTEXT), ("seconds", "f8"), ("passes", "f8")], (SITES,)),
    ],
    align=True,
)

_POLLING_GAP_SECONDS = 2e-6  # as in the shim, which merges such polls


@kernel(allocates=True)
def note_time_use(
    contexts: NDArray[Any],
    events: NDArray[Any],
    readings: NDArray[Any],
    probes: NDArray[Any],
    use: Any,
    start: float,
    edge_calls: tuple[int, int],
) -> None:
    """`edge_calls` are the numbers of the calls that enter and leave MPI in this thread's batches, or -1."""
    sums = np.zeros(2 * len(contexts))
    seen = useful = after_polls = 0.0
    next_reading, polling = 0, use["polling"]
    for index in range(len(events)):
        context, seconds = contexts[events[index]["context"]], float(events[index]["seconds"])
        if context["kind"] != COMPUTE and context["call"] in edge_calls:
            start += 0.0 if seen else seconds
            seconds = 0.0
        elif context["kind"] == COMPUTE and not (polling and seconds <= _POLLING_GAP_SECONDS):
            useful += seconds
            after_polls += seconds if polling else 0.0
        seen, polling = seen + seconds, context["kind"] == POLLS
        sums[2 * events[index]["context"]] += seconds
        sums[2 * events[index]["context"] + 1] += 1
        if next_reading < len(readings) and readings[next_reading]["event"] == index:
            reading = readings[next_reading]
            if reading["voluntary_switches"] > reading["involuntary_switches"]:  # it sleeps between its polls
                useful -= min(after_polls, 2 * reading["off_cpu_seconds"])
            next_reading, after_polls = next_reading + 1, 0.0
    use["polling"] = polling
    if not use["column_seconds"]:
        use["began"], use["column_seconds"] = start, FIRST_COLUMN_SECONDS
    use["until"] = max(use["until"], start + seen)
    use["seen"] += seen
    use["useful"] += useful
    _spread(use, max(start - use["began"], 0.0), seen, useful)
    _note_speed(probes, use, useful)
    for index in range(len(contexts)):
        if sums[2 * index]:
            _add_site(use["sites"], contexts[index], sums[2 * index], sums[2 * index + 1])


@kernel()
def _spread(use: Any, start: float, seen: float, useful: float) -> None:
    """When the run outgrows its columns, each two become one."""
    columns = use["columns"]
    while start + seen >= COLUMNS * use["column_seconds"]:
        use["column_seconds"] *= 2
        for row in range(2):
            for at in range(COLUMNS):
                columns[row, at] = columns[row, 2 * at] + columns[row, 2 * at + 1] if 2 * at < COLUMNS else 0.0
    width = use["column_seconds"]
    for at in range(int(start / width), int((start + seen) / width) + 1 if seen else 0):
        overlap = min(start + seen, (at + 1) * width) - max(start, at * width)
        columns[0, at] += overlap
        columns[1, at] += overlap * useful / seen


@kernel()
def _note_speed(probes: NDArray[Any], use: Any, useful: float) -> None:
    total = quickest = 0.0
    for probe in probes:
        quickest = min(quickest, float(probe["pieces"][UNITS])) if quickest else float(probe["pieces"][UNITS])
        use["spin"] += probe["spin"]
        use["gaps"] += probe["gap_time"]
    for probe in probes:
        total += min(float(probe["pieces"][UNITS]), 3 * quickest)  # an interrupt in one must not move the mean
    if total > 0:
        use["probed"] += useful
        use["units"] += useful * math.log(total / len(probes))


@kernel()
def _add_site(sites: NDArray[Any], context: Any, seconds: float, passes: float) -> None:
    """Contexts that differ only in their callers or their message size are one site."""
    computes, first = context["kind"] == COMPUTE, np.int64(context["offset"] % np.uint64(2**31))
    for step in range(16):
        site = sites[(first * 2654435761 // 65536 + computes + step) % SITES]
        if not site["passes"]:
            site["context"] = context
        known = site["context"]
        if known["offset"] == context["offset"] and known["call"] == context["call"]:  # noqa: SIM102
            if known["module"] == context["module"] and (known["kind"] == COMPUTE) == computes:
                site["seconds"] += seconds
                site["passes"] += passes
                return
