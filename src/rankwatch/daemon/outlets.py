"""Passes what the detector says on to the subscribers, the metrics, the archive and the log."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
import structlog
from msgspec.structs import replace

from rankwatch.daemon.archive import Archive
from rankwatch.daemon.metrics import Metrics
from rankwatch.daemon.publisher import Publisher
from rankwatch.daemon.reloading import ModelFile
from rankwatch.daemon.users import UserNames
from rankwatch.detect.detector import Output, Rejected
from rankwatch.fingerprint.model import CodeModel
from rankwatch.fingerprint.policy import Policy, fingerprint
from rankwatch.records.alert import Alert
from rankwatch.records.profile import JobEnd
from rankwatch.records.unwatched import Unwatched

_REJECTION_LOG_SECONDS = 10.0

log = structlog.get_logger()


@dataclass(slots=True)
class Outlets:
    publisher: Publisher
    metrics: Metrics
    archive: Archive
    users: UserNames
    codes: ModelFile[CodeModel]
    policy: Policy
    _quiet_until: float = 0.0

    def send(self, outputs: Iterable[Output | Unwatched]) -> None:
        for output in outputs:
            match output:
                case Alert():
                    self._alert(self.with_user(output))
                case JobEnd():
                    end = replace(output, user=self.users.of(output.uid))
                    self._job_end(fingerprint(end, self.codes.current(), self.policy))
                case Unwatched():
                    self.metrics.unwatched[output.reason] += 1
                    self.archive.add(replace(output, user=self.users.of(output.uid)))
                    log.info("job_unwatched", job_id=output.job_id, uid=output.uid, reason=output.reason)
                case Rejected() if time.monotonic() >= self._quiet_until:
                    self._quiet_until = time.monotonic() + _REJECTION_LOG_SECONDS
                    log.warning("batch_rejected", **msgspec.to_builtins(output))

    def with_user(self, alert: Alert) -> Alert:
        return alert if alert.uid is None else replace(alert, user=self.users.of(alert.uid))

    def _alert(self, alert: Alert) -> None:
        self.archive.add(alert)
        self.metrics.note(alert)
        self.publisher.alert(alert)
        log.warning("fault", **msgspec.to_builtins(alert))

    def _job_end(self, end: JobEnd) -> None:
        self.archive.add(end)
        self.metrics.codes.note(end)
        self.publisher.job_end(end)
        fields = {key: value for key, value in msgspec.to_builtins(end).items() if key != "profile"}
        (log.warning if end.flags else log.info)("job_end", **fields)
