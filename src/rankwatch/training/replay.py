"""Detection on a recorded run."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rankwatch.detect.detector import Detector
from rankwatch.detect.model import Model
from rankwatch.records.alert import Alert
from rankwatch.records.inputs import Input, Scan, Stop, Tick
from rankwatch.records.trace import TraceCutShortError, read_trace


class Replay:
    """Iterating gives each alert message, with the Unix time at which it was sent.

    A trace that was cut short gives all that it holds, with its alerts closed, before the error is raised.
    """

    def __init__(self, run: Path, model: Model, proc_sampling: bool = True) -> None:
        self.header, self._inputs = read_trace(run)
        self.watched_seconds = 0.0
        self.clock = Tick(0, 0, 0)  # the latest
        settings = self.header.settings
        self.detector = Detector(replace(settings, proc_sampling=settings.proc_sampling and proc_sampling), model)

    def __iter__(self) -> Iterator[tuple[float, Alert]]:
        for record in self._chosen_inputs():
            if isinstance(record, Tick):
                if self.detector.jobs and self.clock.now_ns:
                    self.watched_seconds += (record.now_ns - self.clock.now_ns) * 1e-9
                self.clock = record
            outputs = self.detector.feed(record)
            yield from ((self.clock.unix_ns * 1e-9, output) for output in outputs if isinstance(output, Alert))

    def _chosen_inputs(self) -> Iterator[Input]:
        try:
            for record in self._inputs:
                if self.detector.settings.proc_sampling:
                    yield record
                elif not isinstance(record, Scan):
                    yield replace(record, samples=b"") if isinstance(record, Tick) else record
        except TraceCutShortError:
            yield Stop()
            raise
