"""Detection on a recorded run."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rankwatch.detect.alerts import TypeOf
from rankwatch.detect.detector import Detector
from rankwatch.records.alert import Alert
from rankwatch.records.inputs import Input, Scan, Stop, Tick
from rankwatch.records.trace import TraceCutShortError, read_trace


class Replay:
    """Iterating gives each alert message, with the Unix time at which it was sent.

    A trace that was cut short gives all that it holds, with its alerts closed, before the error is raised.
    """

    def __init__(self, run: Path, type_of: TypeOf, proc_sampling: bool = True) -> None:
        self.header, self._inputs = read_trace(run)
        self.watched_seconds = 0.0
        settings = self.header.settings
        self._detector = Detector(replace(settings, proc_sampling=settings.proc_sampling and proc_sampling), type_of)

    def __iter__(self) -> Iterator[tuple[float, Alert]]:
        clock = Tick(0, 0, 0)
        for record in self._chosen_inputs():
            if isinstance(record, Tick):
                if self._detector.jobs and clock.now_ns:
                    self.watched_seconds += (record.now_ns - clock.now_ns) * 1e-9
                clock = record
            outputs = self._detector.feed(record)
            yield from ((clock.unix_ns * 1e-9, output) for output in outputs if isinstance(output, Alert))

    def _chosen_inputs(self) -> Iterator[Input]:
        try:
            for record in self._inputs:
                if self._detector.settings.proc_sampling:
                    yield record
                elif not isinstance(record, Scan):
                    yield replace(record, samples=b"") if isinstance(record, Tick) else record
        except TraceCutShortError:
            yield Stop()
            raise
