"""What an alert says, by itself, of its cost to the whole job."""

from rankwatch.records.alert import Alert
from rankwatch.records.kinds import Cause, FaultType, Kind
from rankwatch.records.reasons import Reason

_UNEVEN_WORK = (Kind.OWN_WORK, Kind.LONG_TASK)


def is_uneven_work(alert: Alert) -> bool:
    """Then it is part of the job's imbalance, and no fault."""
    finding, reason = (alert.evidence.finding, alert.evidence.reason) if alert.evidence else (None, None)
    return (
        finding in _UNEVEN_WORK
        or reason == Reason.CAME_BACK
        or (finding == Kind.STRAGGLER and alert.cause != Cause.NODE)
    )


def is_nodes_fault(alert: Alert) -> bool:
    if alert.cause == Cause.UNKNOWN:
        return bool(alert.evidence and alert.evidence.finding == Kind.TAKEN)
    return alert.type != FaultType.HANG and alert.cause in (Cause.EXTERNAL, Cause.NODE, Cause.NETWORK)


def delay_of(alert: Alert) -> float:
    """Ranks move in step, so the job loses what one victim does, unless a judge has measured it."""
    measured = alert.evidence.measurements.get("delay_seconds") if alert.evidence else None
    return max(alert.lost_seconds / max(len(alert.ranks), 1) if measured is None else measured, 0.0)
