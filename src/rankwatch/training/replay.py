"""Detection on a recorded run."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from rankwatch.detect.alerts import TypeOf
from rankwatch.detect.detector import Detector
from rankwatch.records.alert import Alert
from rankwatch.records.inputs import Input, Scan, Stop, Tick
from rankwatch.records.trace import TraceCutShortError, TraceHeader, read_trace

Messages = Iterator[tuple[float, Alert]]
"""Alert messages, each with the Unix time at which it was sent."""


def replay_run(run: Path, type_of: TypeOf, proc_sampling: bool = True) -> tuple[TraceHeader, Messages]:
    header, inputs = read_trace(run)
    settings = header.settings
    if not proc_sampling:
        settings, inputs = replace(settings, proc_sampling=False), _without_proc(inputs)
    return header, replay(Detector(settings, type_of), inputs)


def replay(detector: Detector, inputs: Iterable[Input]) -> Messages:
    """A trace that was cut short still gives all that it holds, with its alerts closed, before the error is raised."""
    now = 0.0
    for record in _ending_in_stop(inputs):
        if isinstance(record, Tick):
            now = record.unix_ns * 1e-9
        yield from ((now, output) for output in detector.feed(record) if isinstance(output, Alert))


def _without_proc(inputs: Iterable[Input]) -> Iterator[Input]:
    for record in inputs:
        if not isinstance(record, Scan):
            yield replace(record, samples=b"") if isinstance(record, Tick) else record


def _ending_in_stop(inputs: Iterable[Input]) -> Iterator[Input]:
    try:
        yield from inputs
    except TraceCutShortError:
        yield Stop()
        raise
