"""Logs alerts, job ends and refused batches."""

import time

import msgspec
import structlog

from rankwatch.daemon.sinks.sink import Message
from rankwatch.detect.engine import Rejected
from rankwatch.records.alert import Alert
from rankwatch.records.profile import JobEnd
from rankwatch.records.unwatched import Unwatched

_REJECTION_LOG_SECONDS = 10.0
_BULKY = ("profile", "times")

log = structlog.get_logger()


class LogSink:
    def __init__(self) -> None:
        self._quiet_until = 0.0

    def emit(self, message: Message) -> None:
        match message:
            case Alert():
                log.warning("fault", **msgspec.to_builtins(message))
            case JobEnd():
                fields = {key: value for key, value in msgspec.to_builtins(message).items() if key not in _BULKY}
                (log.warning if message.flags else log.info)("job_end", **fields)
            case Unwatched():
                log.info("job_unwatched", job_id=message.job_id, uid=message.uid, reason=message.reason)
            case Rejected() if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _REJECTION_LOG_SECONDS
                log.warning("batch_rejected", **msgspec.to_builtins(message))
