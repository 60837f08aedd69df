"""Logs alerts, job ends and refused batches."""

import time

import msgspec

from rankwatch.agent.sinks.dispatch import Message
from rankwatch.detect.engine import Rejected
from rankwatch.log import log
from rankwatch.records.alert import Alert
from rankwatch.records.profile import JobEnd
from rankwatch.records.unwatched import Unwatched

_REJECTION_LOG_SECONDS = 10.0
# Logs are copied to many places, so they get no profile, and no name of a file or a function from a job's end.
_OF_A_JOB_END = (
    *("schema", "host", "job_id", "step", "account", "run", "uid", "user", "program", "application", "start", "end"),
    *("finalized", "faults", "lost_seconds", "events", "events_dropped", "source", "code", "score", "flags"),
    *("hosts", "unheard_hosts", "unheard_ranks"),
)


class LogSink:
    def __init__(self) -> None:
        self._quiet_until = 0.0

    def emit(self, message: Message) -> None:
        match message:
            case Alert():
                log.warning("fault", **msgspec.to_builtins(message))
            case JobEnd():
                fields = {key: getattr(message, key) for key in _OF_A_JOB_END}
                (log.warning if message.flags else log.info)("job_end", **fields)
            case Unwatched():
                log.info("job_unwatched", job_id=message.job_id, uid=message.uid, reason=message.reason)
            case Rejected() if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _REJECTION_LOG_SECONDS
                log.warning("batch_rejected", **msgspec.to_builtins(message))
