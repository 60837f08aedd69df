"""Scans for culprits on a thread of its own, because a read of another process's /proc files can stall."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from pathlib import Path

from msgspec.structs import replace

from rankwatch.boundary import Boundary, Cap, Component
from rankwatch.observe.constants import NOTABLE_SHARE
from rankwatch.records.finding import Requests
from rankwatch.records.inputs import Scan
from rankwatch.sources.privileged_helper import PrivateReader, answers
from rankwatch.sources.sensor import Sensor
from rankwatch.sources.suspects import CulpritScan
from rankwatch.sources.tlb import evict_translations

_FIRST_LOOK_SECONDS = 0.03
_LOOK_SECONDS = 0.09
_LASTING_LOOK_SECONDS = 0.5
_LASTING_AFTER_LOOKS = 30
_MAX_NEW_CULPRITS = 64  # a build starts new ones for as long as it lasts
_REST_A_SECOND_USED = 3.0  # a look at 20,000 processes takes longer than the usual pause


def without_own_culprits(scan: Scan, samplers: Collection[int]) -> Scan:
    """Marks our stack samplers and the py-spy that they start, so that nobody is told to stop them."""
    suspects = [
        replace(one, kin="helper") if any(pid in samplers for pid in (one.pid, *one.ancestors)) else one
        for one in scan.suspects
    ]
    return replace(scan, suspects=suspects)


class Scanner(Sensor):
    def __init__(
        self, boundary: Boundary, helper: Path | None, mark: bytes | None, samplers: Callable[[], Collection[int]]
    ) -> None:
        """`helper` is the privileged helper's socket, which need not exist. `samplers` gives our own samplers' pids."""
        self._boundary, self._mark, self._samplers = boundary, mark, samplers
        self._private = PrivateReader(helper)
        self._request: tuple[frozenset[int], frozenset[int]] = (frozenset(), frozenset())
        self._changed = threading.Condition()
        self._closed = False
        self._scans: deque[Scan] = deque(maxlen=64)
        evict_translations(None)  # compiles its kernel now, and not in the middle of a fault
        threading.Thread(target=self._work, name="scanner", daemon=True).start()
        if helper:  # systemd starts it at the first question, which would be too late for the first fault
            threading.Thread(target=answers, args=[helper], name="helper", daemon=True).start()

    def prepare(self, wanted: Requests) -> None:
        if not (wanted.contended_cpus or self._request[0]):
            return
        with self._changed:
            self._request = (wanted.contended_cpus, frozenset(wanted.ranks if wanted.contended_cpus else ()))
            if wanted.contended_cpus:
                self._changed.notify()

    def poll(self, now_ns: int, wanted: Requests) -> list[Scan]:
        return [without_own_culprits(self._scans.popleft(), self._samplers()) for _ in range(len(self._scans))]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._request[0] or self._closed)
                if self._closed:
                    return
            try:
                self._search()
            except Exception as error:  # Alerts must go on without a culprit, and the next scan may do better.
                self._boundary.contain(error, Component.SENSOR, "scanner")
                time.sleep(_LASTING_LOOK_SECONDS)

    def _search(self) -> None:
        """A lasting fault is scanned less often, until another core is hit or a new thread is busy there."""
        search, pause, looks, seen = CulpritScan(self._private, self._mark), _FIRST_LOOK_SECONDS, 0, self._request[0]
        culprits: set[int] = set()
        while not self._closed:
            time.sleep(pause)
            cpus, ranks = self._request
            if not cpus:
                return
            used = time.thread_time()
            if scan := search.look(cpus, ranks):
                self._scans.append(scan)
                if any(core.unlisted for core in scan.cores):
                    self._boundary.reach(Cap.SUSPECTS)
                least = NOTABLE_SHARE * (scan.end_ns - scan.start_ns) * 1e-9
                new = {one.tid for one in scan.suspects if one.run_seconds >= least} - culprits
                if new and len(culprits) < _MAX_NEW_CULPRITS:
                    looks, culprits = 0, culprits | new
            looks, seen = looks + 1 if cpus <= seen else 0, seen | cpus
            pause = _LOOK_SECONDS if looks < _LASTING_AFTER_LOOKS else _LASTING_LOOK_SECONDS
            if scan:  # until then the culprit is not known
                pause = max(pause, _REST_A_SECOND_USED * (time.thread_time() - used))
