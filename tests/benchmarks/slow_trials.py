"""The rows of the slow ranks' trials, and the truth that is kept beside each trace."""

from dataclasses import dataclass

import msgspec

TRUTH = "slowdowns.json"
REASONS = {
    "timer": "interrupts",
    "membarrier": "interrupts",
    "shootdown": "interrupts",
    "stream": "memory",
    "paging": "paging",
    "store_bypass": "unknown",
}
NODE_WAYS = tuple(REASONS)


@dataclass(frozen=True)
class Row:
    seconds: float
    speed: float | None  # None is 5 to 50 times slower, as `denormals` always is
    ways: tuple[str, ...] = ()  # if it has no choice
    from_start: int = 0  # how many cores


ROWS = {
    "70": Row(2, 0.7),
    "85": Row(10, 0.85),
    "severe": Row(2, None, ("timer", "denormals")),
    "start-core": Row(11, 0.7, from_start=1),
    "start-node": Row(11, 0.7, from_start=2),
    "own": Row(4, 1 / 1.8, ("more_work", "denormals")),
}


class Trial(msgspec.Struct):
    rank: int
    start: float
    end: float
    intended_speed: float
    share: float
    period_seconds: float
    witnessed_speed: float | None = None

    @property
    def took_effect(self):
        return self.witnessed_speed is not None and 1 - self.witnessed_speed >= (1 - self.intended_speed) / 2


class Truth(msgspec.Struct):
    row: str
    way: str
    application: str
    trials: list[Trial]


def read_truth(run):
    return msgspec.json.decode((run / TRUTH).read_bytes(), type=Truth)
