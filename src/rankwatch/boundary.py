"""The error boundary: a bug costs the one batch, job, finder, sensor or sink in which it shows, and nothing else."""

import os
import traceback
from dataclasses import dataclass
from enum import StrEnum

from rankwatch.log import log

STRICT = "RANKWATCH_STRICT"  # the tests set it, so that the boundary hides no bug from them


class Component(StrEnum):
    BATCH = "batch"
    JOB = "job"
    FINDER = "finder"
    SENSOR = "sensor"
    SINK = "sink"


class Cap(StrEnum):
    THREADS = "threads"  # that call MPI
    WORKERS = "workers"
    SUSPECTS = "suspects"
    DESCRIPTORS = "descriptors"


class Boundary:
    """Every error is counted. One that recurs at the same line of the source is logged only the first time."""

    def __init__(self, strict: bool = False) -> None:
        self.errors = dict.fromkeys(Component, 0)
        self.caps = dict.fromkeys(Cap, 0)
        self._strict = strict or bool(os.environ.get(STRICT))
        self._logged: set[tuple[str, type[Exception], str, int | None]] = set()

    def around(self, component: Component, name: str) -> "_Guard":
        """`name` says which one of its kind. It comes from the source, never from a user."""
        return _Guard(self, component, name)

    def reach(self, cap: Cap) -> None:
        """Something was left unwatched, to keep within a limit. That too is counted, and logged once."""
        if not self.caps[cap]:
            # Suspects past their cap are still counted, and only not named.
            (log.info if cap is Cap.SUSPECTS else log.warning)("cap_reached", cap=cap)
        self.caps[cap] += 1

    def contain(self, error: Exception, component: Component, name: str) -> None:
        """For a caller that has its own `except`, because it must also clean up."""
        if self._strict:
            raise error
        self.errors[component] += 1
        origin = traceback.extract_tb(error.__traceback__)[-1]
        if (key := (name, type(error), origin.filename, origin.lineno)) not in self._logged:
            self._logged.add(key)
            log.error("error_contained", part=component, name=name, exc_info=error)


@dataclass(slots=True)
class _Guard:
    """A class, because `contextmanager` costs several times as much, and the main loop enters many."""

    boundary: Boundary
    component: Component
    name: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        if isinstance(error, Exception):
            self.boundary.contain(error, self.component, self.name)
        return isinstance(error, Exception)
