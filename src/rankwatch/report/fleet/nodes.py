"""Which nodes cost jobs the most, and which to drain. What a job does to itself never counts against a node."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct

from rankwatch.records.cost import is_nodes_fault
from rankwatch.records.kinds import Cause
from rankwatch.report.fleet.ledger import Costed

MIN_JOBS = 2

_LISTED_CULPRITS = 3


class NodeRow(Struct, frozen=True):
    host: str
    core_hours: float
    faults: int
    jobs: int
    users: int
    reason: str
    culprits: list[str]  # that have come more than once
    drain: bool


def node_rows(
    ledger: Sequence[Costed], min_seconds: float, min_users: int, drained: Mapping[str, float]
) -> list[NodeRow]:
    """A job is evidence once it has lost `min_seconds` there. Faults before the time in `drained` do not count."""
    groups = defaultdict(list)
    for one in ledger:
        if is_nodes_fault(one.alert):
            for host in (one.alert.evidence.hosts if one.alert.evidence else None) or [one.alert.host]:
                groups[host].append(one)
    rows = []
    for host, group in groups.items():
        reasons: dict[str, float] = defaultdict(float)
        lost: dict[tuple[int | None, str], float] = defaultdict(float)
        for one in group:
            reasons[_reason(one)] += one.core_hours
            if _is_evidence(one) and one.alert.start > drained.get(host, 0.0):
                lost[one.job] += one.alert.lost_seconds
        hurt = [job for job, seconds in lost.items() if seconds >= min_seconds]
        culprits = Counter(one.culprit for one in group if one.culprit).most_common(_LISTED_CULPRITS)
        row = NodeRow(
            host, round(sum(reasons.values()), 7), len(group), len({one.job for one in group}),
            len({one.alert.uid for one in group}), max(reasons, key=reasons.__getitem__),
            [name for name, count in culprits if count > 1],
            len(hurt) >= MIN_JOBS and len({uid for uid, _ in hurt}) >= min_users,
        )  # fmt: skip
        rows.append(row)
    return sorted(rows, key=lambda row: -row.core_hours)


def _reason(one: Costed) -> str:
    alert = one.alert
    if alert.cause == Cause.NETWORK:
        return "slow_link"
    if alert.cause == Cause.NODE:
        reason = alert.evidence.reason if alert.evidence else None
        return reason if reason and reason != "unknown" else "slow_core"
    return "stolen_core"


def _is_evidence(one: Costed) -> bool:
    """Not a culprit that the site has chosen to live with, nor a link of which either end may be at fault."""
    alert = one.alert
    return not (alert.culprit and alert.culprit.ignored) and not (alert.evidence and len(alert.evidence.hosts) > 1)
