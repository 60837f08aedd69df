"""The CPU time that the daemon may still spend on taking events in."""

import time

_SAVED_SECONDS = 2.0  # of wall time, whose share may be saved up for a burst, or owed after one


class Budget:
    def __init__(self) -> None:
        self._credit = 0.0
        self._wall, self._cpu = time.monotonic() - _SAVED_SECONDS, time.process_time()

    def seconds_left(self, share: float) -> float:
        """Every thread's time counts, libzmq's too. `share` is of one core."""
        wall, cpu, most = time.monotonic(), time.process_time(), share * _SAVED_SECONDS
        self._credit = min(max(self._credit + share * (wall - self._wall) - (cpu - self._cpu), -most), most)
        self._wall, self._cpu = wall, cpu
        return self._credit
