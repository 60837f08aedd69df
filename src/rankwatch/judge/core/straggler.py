"""The node that the others wait for: one of its ranks spends far more of its time outside MPI than theirs do.

A rank that only waits spends little time there, so it is never blamed.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

from msgspec import structs

from rankwatch.detect.alerting.severity import has_lasted
from rankwatch.detect.second_sign import Sign, blame, second_sign
from rankwatch.judge.core.labels import Run
from rankwatch.judge.core.lateness import Lateness
from rankwatch.judge.core.node_state import NodeState
from rankwatch.observe.constants import MEMORY_SECONDS, NOTABLE_SHARE
from rankwatch.records.alert import Alert, Cause, Kind, Reason, Severity
from rankwatch.records.finding import Finding, Victim
from rankwatch.records.functions import RankDifference
from rankwatch.records.node_summary import TOP_FUNCTIONS, Busiest
from rankwatch.records.settings import DetectionSettings
from rankwatch.wording.ranks import difference_words


@dataclass(frozen=True, slots=True)
class StragglerRule:
    """A node's share is that of its busiest rank. The others' is their upper quartile, so only a few can be late."""

    min_seconds: float = 4.0  # after a node's own finders, which can name a culprit
    min_steps: float = 10.0  # times the job's longest recent step, since uneven work moves from rank to rank
    turns: int = 3  # nodes that have lately been late for a while; work then takes turns, and one must stay late longer
    turn_ratio: float = 3.0  # times the longest of those turns
    steady_share: float = 0.8
    max_gap_seconds: float = 2.5  # τ
    node_part: float = 0.6  # of the ratio's logarithm that the probes must show, if the node is to be blamed
    own_part: float = 0.45  # and the most that they may show, if the job is
    memory_ratio: float = 1.5  # the probe of memory differs by less between sound nodes
    as_full: float = 0.85  # of a node's ranks and busy CPUs; an emptier node has more turbo, cache and bandwidth each
    sign_share: float = 0.5  # of the time for which a node is late, that comparable nodes must be faster


RULE = StragglerRule()

_MORE_WORK = "Its core is as fast as those of the other nodes, so it has more work."
_COMPARED_NODES = 32
_LEAST_DIFFERENCE = 0.1  # between the late rank's share of a function and the others'


@dataclass(frozen=True, slots=True)
class Label:
    """The node that holds the others up most. If it is not `faulty`, it only keeps an interval open."""

    part: NodeState
    busiest: Busiest
    faulty: bool
    measurements: dict[str, float]
    difference: RankDifference | None = None


def label(parts: Sequence[NodeState], size: int, lateness: Lateness) -> Label | None:
    shares = sorted(((busy.share, index, busy) for index, part in enumerate(parts) if (busy := part.summary.busiest)))
    if len(shares) < 2:
        return None
    *others, (share, index, busiest) = shares
    usual = others[len(others) * 3 // 4][0]
    if share - usual < NOTABLE_SHARE:
        return None
    measurements = {"share": share, "usual": usual, "preempted": float(busiest.preempted)}
    measurements["waiting"] = (share - usual) * (size - len(busiest.alike))
    alike = [one for one in others if _is_comparable(parts[one[1]], parts[index])]
    faster = bool(alike) and lateness.is_faulty(share, alike[len(alike) * 3 // 4][0])
    # If the others have alerts too, then what this node's alert shows may be common to the job.
    undisturbed = faster and 2 * sum(not parts[at].summary.open_ids for _, at, _ in alike) > len(alike)
    measurements |= {"seconds": 1.0, "faster": float(faster), "undisturbed": float(undisturbed)}
    if busiest.probes and (probes := [busy.probes for _, _, busy in alike or others if busy.probes]):
        for name, own, theirs in zip(
            ("clock", "units", "memory"), busiest.probes, zip(*probes, strict=True), strict=True
        ):
            measurements[name] = math.log(max(own, 1e-3) / max(median(theirs), 1e-3))
    difference = _difference(busiest, [busy for _, _, busy in others])
    return Label(parts[index], busiest, lateness.is_faulty(share, usual), measurements, difference)


def _is_comparable(other: NodeState, late: NodeState) -> bool:
    """Whether `other` would be no faster if both were healthy, and had as much work."""
    theirs, own = other.summary, late.summary
    return (
        (theirs.program, theirs.cpu_model, _longest_region(other))
        == (own.program, own.cpu_model, _longest_region(late))
        and other.rank_count >= RULE.as_full * late.rank_count
        and theirs.busy_cpus >= RULE.as_full * own.busy_cpus
    )


def _longest_region(part: NodeState) -> tuple[str, str, int] | None:
    region = part.summary.busiest.region if part.summary.busiest else None
    return (region.call, region.module, region.offset) if region else None


def _difference(late: Busiest, others: Sequence[Busiest]) -> RankDifference | None:
    """A function that is not among a node's top ones is taken to be as large there as it can be."""
    if not (sampled := [one.functions for one in others[:: 1 + len(others) // _COMPARED_NODES] if one.functions]):
        return None

    def usual(name: str) -> float:
        return median(own.get(name, min(own.values()) * (len(own) == TOP_FUNCTIONS)) for own in sampled)

    found = (RankDifference(late.rank, name, share, usual(name)) for name, share in late.functions.items())
    greatest = max(found, key=lambda one: one.share - one.others_share, default=None)
    return greatest if greatest and greatest.share - greatest.others_share >= _LEAST_DIFFERENCE else None


def set_beside_other_nodes(
    alert: Alert, before: Alert | None, sums: Mapping[str, float], settings: DetectionSettings
) -> Alert:
    """For a node's slowdown of unknown cause, the job's other nodes can be the second sign.

    `before` is the alert as it was last sent, and `sums` are of the labels since the node first sent it.
    """
    if not (evidence := alert.evidence) or (evidence.finding, alert.cause) != (Kind.SLOW, Cause.UNKNOWN):
        return alert
    reason, seconds = evidence.reason or Reason.UNKNOWN, sums.get("seconds", 0.0)
    shown = False
    if seconds >= RULE.min_seconds and second_sign(reason, {Sign.FASTER_NODES}):
        if reason in (Reason.CLOCK, Reason.SHARED_CORE):
            faster, explained = sums["faster"], (sums.get("clock", 0.0) + sums.get("units", 0.0)) / seconds
        else:
            faster, explained = sums["undisturbed"], math.log(max(evidence.measurements.get("slowdown", 1.0), 1.0))
        lateness = math.log(sums["share"] / max(sums["usual"], 0.01 * seconds))
        shown = faster >= RULE.sign_share * seconds and explained >= RULE.node_part * lateness
    if not shown and not (before and before.cause == Cause.NODE):
        return alert
    pages = (shown and has_lasted(seconds, alert.lost_seconds, settings)) or (
        before and before.severity == Severity.PAGE
    )
    verdict = before.evidence.verdict if before and before.evidence and not shown else Sign.FASTER_NODES.verdict
    return structs.replace(
        alert,
        cause=Cause.NODE,
        severity=Severity.PAGE if pages else alert.severity,
        evidence=structs.replace(evidence, verdict=verdict),
    )


class Straggler:
    """Of one job."""

    def __init__(self) -> None:
        self._runs: dict[NodeState, Run] = {}
        self._turns: dict[NodeState, Run] = {}  # the latest of each node that came to nothing
        self._sent: tuple[NodeState, Finding] | None = None

    def step(self, found: Label | None, now: float, seconds: float, step_seconds: float) -> list[Finding]:
        if found and (found.faulty or found.part in self._runs):
            run = self._runs.setdefault(found.part, Run())
            run.add(now, seconds, found.measurements)
            if found.faulty and not self._sent:
                run.confirm(self._patience(now, step_seconds), RULE.steady_share)
            if run.confirmed:
                self._sent = found.part, _finding(found, run)
        gap = max(RULE.max_gap_seconds, step_seconds)
        over = {part: run for part, run in self._runs.items() if run.has_ended(now, gap) or not _may_become(run)}
        self._turns |= {part: run for part, run in over.items() if not run.confirmed and run.labelled > 1.5}
        self._runs = {part: run for part, run in self._runs.items() if part not in over}
        if self._sent and self._sent[0] not in self._runs:
            return self.end()
        return [self._sent[1]] if self._sent else []

    def end(self) -> list[Finding]:
        sent, self._sent, self._runs = self._sent, None, {}
        return [replace(sent[1], ended=True)] if sent else []

    def _patience(self, now: float, step_seconds: float) -> float:
        turns = [run.labelled for run in self._turns.values() if now - run.end < MEMORY_SECONDS]
        by_turns = RULE.turn_ratio * max(turns) if len(turns) >= RULE.turns else 0.0
        return max(RULE.min_seconds, RULE.min_steps * step_seconds, by_turns)


def cost_of(sums: dict[str, float]) -> dict[str, float]:
    return {"delay_seconds": sums["share"] - sums["usual"], "waiting_core_seconds": sums["waiting"]}


def _may_become(run: Run) -> bool:
    return run.confirmed or run.end - run.start < RULE.min_seconds or run.labelled >= 0.5 * (run.end - run.start)


def _finding(found: Label, run: Run) -> Finding:
    busiest, cost = found.busiest, cost_of(run.sums)
    slowdown = run.sums["share"] / max(run.sums["usual"], 0.01 * run.labelled)
    cause, reason, probes = _cause(run, math.log(slowdown))
    sentences = [_MORE_WORK, difference_words(found.difference) if found.difference else None]
    finding = Finding(
        kind=Kind.STRAGGLER,
        key=(Kind.STRAGGLER.value, run.start),
        victims=(
            Victim(busiest.rank, busiest.pid, busiest.pid),
            *(Victim(r, 0, 0) for r in busiest.alike if r != busiest.rank),
        ),
        hosts=(found.part.host,),
        start=run.start,
        end=run.end,
        lost_seconds=cost["delay_seconds"] * max(len(busiest.alike), 1),
        cause=cause,
        reason=reason,
        verdict=" ".join(filter(None, sentences)) if cause is Cause.OWN_JOB else None,
        regions=(busiest.region,) if busiest.region else (),
        measurements={"slowdown": slowdown, **probes, **cost},
    )
    faster = run.mean("faster") >= RULE.sign_share
    return blame(finding, {Sign.FASTER_NODES} if faster else set()) if cause is Cause.NODE else finding


def _cause(run: Run, slowdown: float) -> tuple[Cause, Reason, dict[str, float]]:
    """`slowdown` is a logarithm, as the probes' ratios to those of the other nodes are. `node` is only a suspicion."""
    if "clock" not in run.sums:
        return Cause.UNKNOWN, Reason.UNKNOWN, {}
    clock, units, memory = (run.mean(name) for name in ("clock", "units", "memory"))
    if clock + units >= RULE.node_part * slowdown:
        name, reason = ("clock", Reason.CLOCK) if clock > units else ("units", Reason.SHARED_CORE)
        return Cause.NODE, reason, {f"{name}_ratio": math.exp(run.mean(name))}
    sound = clock + units <= RULE.own_part * slowdown and memory < math.log(RULE.memory_ratio)
    own = sound and run.mean("preempted") < 0.5
    return Cause.OWN_JOB if own else Cause.UNKNOWN, Reason.UNKNOWN, {}
