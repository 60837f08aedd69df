"""What the daemon found deleted or damaged, and made anew."""

import time

from rankwatch.log import log
from rankwatch.wording.text import clock_time

PARTS = ("speeds", "state", "history", "outbox", "ipm_ledger", "job_folder", "traces", "slurm_marks", "socket")
SHOWN_SECONDS = 3600.0


class Repairs:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(PARTS, 0)
        self._latest: dict[str, tuple[float, str]] = {}

    def note(self, part: str, what: str) -> None:
        self.counts[part] += 1
        self._latest[part] = time.monotonic(), f"at {clock_time(time.time())}, {what}"
        log.warning("repaired", part=part, reason=what)

    def recent(self) -> dict[str, str]:
        now = time.monotonic()
        return {part: what for part, (at, what) in self._latest.copy().items() if now - at < SHOWN_SECONDS}
