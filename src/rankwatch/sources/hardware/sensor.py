"""Reads the hardware while a CPU seems slow, on a thread of its own, because a read of /sys can stall."""

import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from rankwatch.boundary import Boundary, Component
from rankwatch.records.finding import Requests
from rankwatch.records.inputs import Hardware
from rankwatch.sources.hardware.reading import Reading
from rankwatch.sources.procfs import PROC
from rankwatch.sources.sensor import Sensor

_FIRST_SECONDS, _USUAL_SECONDS, _LASTING_SECONDS = 0.25, 0.5, 5.0
_LASTING_AFTER_SECONDS = 10.0
_CPU_SHARE = 0.01


class HardwareSensor(Sensor):
    def __init__(self, boundary: Boundary, proc: Path = PROC, sys: Path = Path("/sys")) -> None:
        self._boundary, self._proc, self._sys = boundary, proc, sys
        self._cpus: frozenset[int] = frozenset()
        self._changed = threading.Condition()
        self._closed = False
        self._records: deque[Hardware] = deque(maxlen=64)
        self._rested_at = 0.0  # no reading starts before this, which keeps their CPU time to _CPU_SHARE
        threading.Thread(target=self._work, name="hardware", daemon=True).start()

    def prepare(self, wanted: Requests) -> None:
        if wanted.slow_cpus != self._cpus:
            with self._changed:
                self._cpus = wanted.slow_cpus
                self._changed.notify()

    def poll(self, now_ns: int, wanted: Requests) -> list[Hardware]:
        return [self._records.popleft() for _ in range(len(self._records))]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _work(self) -> None:
        while self._wait(None, lambda: bool(self._cpus)) and self._wait(self._rested_at):
            try:
                self._follow()
            except Exception as error:  # Alerts must go on without this evidence.
                self._boundary.contain(error, Component.SENSOR, "hardware")
                self._rested_at = max(self._rested_at, time.monotonic() + _LASTING_SECONDS)

    def _follow(self) -> None:
        """Until no CPU is wanted. The limit on CPU time applies from the third reading, so evidence is never late."""
        before: Reading | None = None
        added_at = 0.0
        while (cpus := self._cpus) and not self._closed:
            start, used = time.monotonic(), time.thread_time()
            try:
                reading = Reading(self._proc, self._sys, cpus, time.monotonic_ns())
                if before and cpus & before.cpus:
                    self._records.append(reading.since(before))
            finally:
                self._rested_at = max(self._rested_at, start) + (time.thread_time() - used) / _CPU_SHARE
            if not before or cpus - before.cpus:
                added_at, pause = start, _FIRST_SECONDS
            else:
                pause = _USUAL_SECONDS if start - added_at < _LASTING_AFTER_SECONDS else _LASTING_SECONDS
            self._wait(max(start + _FIRST_SECONDS, self._rested_at if before else 0), lambda: not self._cpus)
            self._wait(start + pause, lambda: not self._cpus or not self._cpus <= cpus)
            before = reading

    def _wait(self, until: float | None, done: Callable[[], bool] = lambda: False) -> bool:
        """False once the sensor is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or done(), None if until is None else until - time.monotonic())
            return not self._closed
