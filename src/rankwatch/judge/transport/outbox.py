"""A node's reports with an alert or a job's end, which it keeps until the judge has stored them."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from rankwatch.log import log
from rankwatch.records.node_summary import (
    MAX_REPORT_BYTES,
    Delivery,
    MalformedReportError,
    NodeMessage,
    Receipt,
    decode_report,
    encode_report,
)
from rankwatch.store.outbox import ReportKey
from rankwatch.store.write_behind import WriteBehind

MAX_OUTBOX_BYTES = 64 << 20

_WINDOW = 200  # reports on their way at once; the socket's queue holds more
_RESEND_SECONDS = 15.0
_ROOM_FOR_STAMPS = 256  # bytes by which a report may grow when it is sent
_LOG_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class _Kept:
    uid: int | None
    payload: bytes


class Outbox:
    """Past its size, the user with the most bytes loses the oldest report, so that no one can push out another's."""

    def __init__(self, disk: WriteBehind[ReportKey] | None = None, stored: Iterable[bytes] = ()) -> None:
        self.lost = 0
        self._disk = disk
        self._kept: dict[ReportKey, _Kept] = {}  # the oldest first
        self._bytes: Counter[int | None] = Counter()  # by uid
        self._number = 0
        self._taken: dict[str, int] = {}  # these two are the highest number, by origin
        self._sent: dict[str, int] = {}
        self._progressed, self._quiet_until = time.monotonic(), 0.0
        for payload in stored:
            try:
                self._hold(decode_report(payload), payload)
            except (MalformedReportError, TypeError) as error:
                self._lose(f"a stored report is damaged: {error}")

    def __len__(self) -> int:
        return len(self._kept)

    @property
    def unsent(self) -> int:
        return sum(number > self._sent.get(origin, 0) for origin, number in self._kept)

    def put(self, report: NodeMessage) -> None:
        self._number += 1
        delivery = Delivery(report.sender, self._number, unix_ns=report.unix_ns)
        payload = encode_report(replace(report, delivery=delivery))
        try:
            if len(payload) > MAX_REPORT_BYTES - _ROOM_FOR_STAMPS:
                raise MalformedReportError(f"it is over {MAX_REPORT_BYTES >> 20} MiB")
            decode_report(payload)
        except MalformedReportError as error:  # it would hold up all that follow
            self._lose(f"the judge would refuse a report: {error}")
            return
        while self._kept and self._bytes.total() + len(payload) > MAX_OUTBOX_BYTES:
            ((heaviest, _),) = self._bytes.most_common(1)
            self._remove(next(key for key, kept in self._kept.items() if kept.uid == heaviest))
            self._lose(f"the reports that wait for the judge are over {MAX_OUTBOX_BYTES / 2**20:g} MiB")
        if not self._kept:
            self._progressed = time.monotonic()
        report = replace(report, delivery=replace(delivery, lost=self.lost))
        self._hold(report, payload := encode_report(report))
        if self._disk:
            self._disk.change({(report.sender, self._number): payload})

    def due(self, sender: str) -> Iterator[NodeMessage]:
        """The reports to send now. Each counts as sent once the next is asked for. `sender` is the daemon's own id."""
        if time.monotonic() - self._progressed > _RESEND_SECONDS:
            self.rewind()
        before: dict[str, int] = {}
        untaken: list[tuple[ReportKey, int]] = []
        for origin, number in self._kept:
            if number > self._taken.get(origin, 0):
                if len(untaken) == _WINDOW or (untaken and untaken[0][0][0] != origin):  # the judge orders each origin
                    break
                untaken.append(((origin, number), before.get(origin, 0)))
            before[origin] = number
        for (origin, number), after in untaken:
            if number > self._sent.get(origin, 0):
                report = decode_report(self._kept[origin, number].payload)
                assert report.delivery
                # The monotonic clock cannot be set, but an earlier daemon's may be that of an earlier boot.
                age_ns = time.monotonic_ns() - report.now_ns if origin == sender else time.time_ns() - report.unix_ns
                yield replace(report, delivery=replace(report.delivery, after=after, age_ns=max(age_ns, 0)))
                self._sent[origin] = number

    def settle(self, receipt: Receipt) -> None:
        origin = receipt.origin
        stored = [key for key in self._kept if key[0] == origin and key[1] <= receipt.stored]
        if stored or receipt.taken > self._taken.get(origin, 0):
            self._progressed = time.monotonic()
        self._taken[origin], self._sent[origin] = receipt.taken, max(receipt.taken, self._sent.get(origin, 0))
        for key in stored:
            self._remove(key)

    def rewind(self) -> None:
        """All that is kept will be sent again."""
        self._taken, self._sent, self._progressed = {}, {}, time.monotonic()

    def _hold(self, report: NodeMessage, payload: bytes) -> None:
        if not report.delivery:
            raise MalformedReportError("it has no number")
        about = report.summary or report.scheduled or report.unwatched
        kept = _Kept(about.uid if about else None, payload)
        self._kept[report.delivery.origin, report.delivery.number] = kept
        self._bytes[kept.uid] += len(payload)

    def _remove(self, key: ReportKey) -> None:
        kept = self._kept.pop(key)
        self._bytes -= Counter({kept.uid: len(kept.payload)})
        if self._disk and not self._disk.cancel(key):
            self._disk.change({key: None})

    def _lose(self, reason: str) -> None:
        self.lost += 1
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _LOG_SECONDS
            log.error("reports_lost", reason=reason, so_far=self.lost)
