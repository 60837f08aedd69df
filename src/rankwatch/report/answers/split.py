"""Splits one launch's core time into parts that add up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rankwatch.records.alert import Alert, Region
from rankwatch.records.cost import is_uneven_work
from rankwatch.records.explanation import advice_on
from rankwatch.records.job_summary import Use
from rankwatch.records.kinds import FaultType
from rankwatch.records.text import lost_to
from rankwatch.records.times import RegionTime, Times
from rankwatch.report.answers.delay import delays, victims_work

_IMBALANCE = (
    "Share that work more evenly, by another decomposition or by the code's load balancing, or use fewer ranks."
)
_COLLECTIVES = "Call it less often, or use fewer ranks. It may also be waiting for work that moves from rank to rank."
_MESSAGES = "Send fewer, larger messages, overlap them with work, or use fewer ranks."
_FILES = "Write less often, or check the file system and its striping."
_POINT_TO_POINT = ("send", "recv", "wait", "test", "probe")


@dataclass(frozen=True, slots=True)
class Split:
    """All are core seconds."""

    whole: float
    outside_mpi: float
    if_all_were_busiest: float
    parts: list[Use]


def split(times: Times, alerts: Sequence[Alert], place: Callable[[Region], str]) -> Split:
    """A fault's cost is taken out of the parts that it has inflated: its victims' work, and the others' waiting."""
    ranks, busiest = times.ranks, max(times.nodes, key=lambda node: node.most_seconds)
    whole = ranks * times.run_seconds
    level = min(ranks * busiest.most_seconds, whole)
    outside = min(sum(node.useful_seconds for node in times.nodes), level)
    left = {"useful": outside, "imbalance": level - outside, "communication": whole - level, "unseen": 0.0}
    _move(left, "unseen", times.unseen_seconds if times.unseen_seconds > 0.02 * whole else 0.0, ["communication"])
    faults, parts = [alert for alert in alerts if not is_uneven_work(alert)], []
    delay_by_id = delays(times, faults)
    for fault in faults:
        cost, left["fault"] = ranks * delay_by_id[fault.id], 0.0
        _move(left, "fault", min(victims_work(times, fault), cost), ["useful"])
        order = {FaultType.HANG.value: ["unseen"], FaultType.NETWORK.value: ["communication"]}.get(fault.type, [])
        _move(left, "fault", cost - left["fault"], [*order, "imbalance", "communication", "useful"])
        regions = fault.evidence.regions if fault.evidence else []
        parts.append(
            Use(
                name="fault", core_seconds=left["fault"], share=0.0, what=f"{lost_to(fault)} on {fault.host}",
                rank=fault.ranks[0] if len(fault.ranks) == 1 else None, place=place(regions[0]) if regions else None,
                advice=advice_on(fault), alert_id=fault.id, delay_seconds=left["fault"] / ranks,
            )
        )  # fmt: skip
    own = [
        Use(name="useful", core_seconds=left["useful"], share=0.0, what="useful work"),
        _imbalance(times, left["imbalance"], busiest.most_rank, place),
        _communication(times, left["communication"], place),
        Use(name="unseen", core_seconds=left["unseen"], share=0.0, what="not seen"),
    ]
    return Split(whole, outside, level, own + parts)


def _move(left: dict[str, float], to: str, amount: float, sources: list[str]) -> None:
    for source in sources:
        taken = max(min(amount, left[source]), 0.0)
        left[source], left[to], amount = left[source] - taken, left[to] + taken, amount - taken


def _imbalance(times: Times, seconds: float, rank: int, place: Callable[[Region], str]) -> Use:
    def excess(one: RegionTime) -> tuple[bool, float]:
        more = one.most_seconds - one.seconds / times.ranks
        return one.region.ranks == [rank] and more > 0.1 * seconds / times.ranks, more

    worst = max((one for one in times.regions if one.region.where == "before"), key=excess, default=None)
    where = place(worst.region) if worst else None
    return Use(
        name="imbalance", core_seconds=seconds, share=0.0, what="waiting on imbalance", rank=rank, place=where,
        advice=_IMBALANCE,
    )  # fmt: skip


def _communication(times: Times, seconds: float, place: Callable[[Region], str]) -> Use:
    """The call in which even the rank that waits least spends most."""
    calls = (one for one in times.regions if one.region.where == "in")
    if not (worst := max(calls, key=lambda one: (one.least_seconds * one.ranks, one.seconds), default=None)):
        return Use(name="communication", core_seconds=seconds, share=0.0, what="communication")
    call = worst.region.call.lower()
    advice = _FILES if "file" in call else _MESSAGES if any(word in call for word in _POINT_TO_POINT) else _COLLECTIVES
    return Use(
        name="communication", core_seconds=seconds, share=0.0, what="communication",
        rank=next(iter(worst.region.ranks), None), place=place(worst.region), advice=advice,
    )  # fmt: skip
