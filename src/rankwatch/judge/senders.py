"""The order and the times of one sender's reports, whose clocks have nothing to do with the judge's."""

from dataclasses import dataclass

from rankwatch.records.summary import Report

_REMEMBERED = 64  # reports; one that is later than that is taken for a double
_DRIFT = 1e-3  # seconds a second that two clocks may part
_TOLERATED_SKEW_SECONDS = 1.0


@dataclass(slots=True)
class Sender:
    host: str
    heard: float = 0.0
    clock_offset: float = float("inf")  # from its monotonic clock to the judge's: the least that a report has shown
    highest: int = -1
    seen: int = 0  # a bit for each sequence number, from the highest down

    def admit(self, report: Report, now: float) -> bool:
        """False for a report that has come before."""
        ahead = report.sequence - self.highest
        if ahead > 0:
            self.highest, self.seen = report.sequence, (self.seen << min(ahead, _REMEMBERED) | 1) % 2**_REMEMBERED
        elif -ahead >= _REMEMBERED or self.seen >> -ahead & 1:
            return False
        else:
            self.seen |= 1 << -ahead
        self.clock_offset = min(self.clock_offset + _DRIFT * (now - self.heard), now - report.now_ns * 1e-9)
        self.heard = now
        return True

    def made_at(self, report: Report) -> float:
        return report.now_ns * 1e-9 + self.clock_offset

    def skew(self, report: Report, unix_offset: float) -> float:
        """What to add to its Unix times to get the judge's. A small skew cannot be told from a delay."""
        skew = self.made_at(report) + unix_offset - report.unix_ns * 1e-9
        return skew if abs(skew) > _TOLERATED_SKEW_SECONDS else 0.0
