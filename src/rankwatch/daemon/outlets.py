"""Passes what the detector says on to the subscribers, the metrics and the log."""

import time
from collections.abc import Iterable

import msgspec
import structlog

from rankwatch.daemon.metrics import Metrics
from rankwatch.daemon.publisher import Publisher
from rankwatch.daemon.reloading import ModelFile
from rankwatch.detect.detector import Output, Rejected
from rankwatch.fingerprint.model import CodeModel
from rankwatch.fingerprint.policy import Policy, fingerprint
from rankwatch.records.alert import Alert
from rankwatch.records.profile import JobEnd

_REJECTION_LOG_SECONDS = 10.0

log = structlog.get_logger()


class Outlets:
    def __init__(self, publisher: Publisher, metrics: Metrics, codes: ModelFile[CodeModel], policy: Policy) -> None:
        self._publisher = publisher
        self._metrics = metrics
        self._codes = codes
        self._policy = policy
        self._quiet_until = 0.0

    def send(self, outputs: Iterable[Output]) -> None:
        for output in outputs:
            match output:
                case Alert():
                    self._alert(output)
                case JobEnd():
                    self._job_end(fingerprint(output, self._codes.current(), self._policy))
                case Rejected() if time.monotonic() >= self._quiet_until:
                    self._quiet_until = time.monotonic() + _REJECTION_LOG_SECONDS
                    log.warning("batch_rejected", **msgspec.to_builtins(output))

    def _alert(self, alert: Alert) -> None:
        self._metrics.note(alert)
        self._publisher.alert(alert)
        log.warning("fault", **msgspec.to_builtins(alert))

    def _job_end(self, end: JobEnd) -> None:
        self._metrics.codes.note(end)
        self._publisher.job_end(end)
        fields = {key: value for key, value in msgspec.to_builtins(end).items() if key != "profile"}
        (log.warning if end.flags else log.info)("job_end", **fields)
