"""Why one run took longer than another."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from rankwatch.accounting.cost import is_jobs_own
from rankwatch.records.alert import Cause, FaultType, Kind
from rankwatch.records.job_summary import JobSummary
from rankwatch.records.samples import INTERPRETER
from rankwatch.summary.functions import seconds_by_function
from rankwatch.summary.parts import PART_WORDS
from rankwatch.wording.explanation import MPI4PY
from rankwatch.wording.text import aligned, counted, duration, printable

Change = Literal[
    "none", "unfinished", "ranks", "binding", "fault", "slow_core", "slow_link", "more_work", "imbalance",
    "communication", "io", "idle", "startup", "stopped", "threads",
]  # fmt: skip

SAME_RATIO = 1.1  # two like runs can differ by as much

_MAIN_PART = 0.4  # of the difference that a cause must explain
_MORE_RATIO = 1.1
_COSTLY_FAULT = 0.05  # of a run; a fault that cost as much is named even if noise hides it
_LISTED = 5
_OWN_CAUSES: dict[Change, str] = {
    "io": "the job spent longer on file I/O",
    "idle": "the job's cores were idle for longer",
    "startup": "start-up and ending took longer",
    "stopped": "the job was stopped for a while",
}


class Difference(Struct, frozen=True):
    """In seconds of the run: core-seconds over cores."""

    what: str
    first: float
    second: float


class Comparison(Struct, frozen=True, kw_only=True):
    """If either run failed or still runs, the `change` is `unfinished`, and no other cause is sought."""

    schema: int = 1
    ratio: float  # of the second run's time to the first's
    change: Change  # what the slower one had
    verdict: str
    parts: list[Difference]
    regions: list[Difference]
    nodes: list[Difference]  # the work of each one's busiest rank
    functions: list[Difference] = []


def compare(first: JobSummary, second: JobSummary) -> Comparison:
    if bool(first.cores) != bool(second.cores):
        first, second = _without_startup(first), _without_startup(second)
    change, verdict = _verdict(first, second)
    # The script of a Python job of a second or so may not be known.
    if first.program != second.program and not any(INTERPRETER.fullmatch(one.program) for one in (first, second)):
        verdict = f"A ran {first.program}, and B ran {second.program}. {verdict}"
    pair = first, second
    parts = [Difference(words, *(_seconds(one, name) for one in pair)) for name, words in PART_WORDS.items()]
    in_python = all(one.functions and one.functions.python for one in pair)
    before, after = (seconds_by_function(one, in_python) for one in pair)
    hosts = {node.host for node in first.nodes} & {node.host for node in second.nodes}
    return Comparison(
        ratio=round(second.run_seconds / first.run_seconds, 4),
        change=change,
        verdict=verdict,
        parts=[part for part in parts if part.first or part.second],
        regions=_greatest(_by_place(first), _by_place(second)),
        nodes=_greatest(*({node.host: node.most_seconds for node in one.nodes if node.host in hosts} for one in pair)),
        functions=_greatest(before, after) if before and after else [],
    )


def comparison_text(comparison: Comparison) -> str:
    lines = [printable(comparison.verdict)]
    tables = {"seconds of the run": comparison.parts, "region": comparison.regions}
    tables |= {"function": comparison.functions, "busiest rank of": comparison.nodes * bool(comparison.nodes[1:])}
    for title, rows in tables.items() if comparison.change not in ("none", "unfinished") else ():
        cells = [
            [f"{one.first:.2f}", f"{one.second:.2f}", f"{one.second - one.first:+z.2f}", printable(one.what)]
            for one in rows
        ]
        lines += ["", aligned([["A", "B", "change", title], *cells])] if rows else []
    return "\n".join(lines)


def _without_startup(summary: JobSummary) -> JobSummary:
    """A summary of format 1 begins when MPI_Init returns, and ends when MPI_Finalize is called."""
    startup = summary.core_seconds_of("startup")
    kept = max(1 - startup / summary.core_seconds, 1e-6)
    parts = [part for part in summary.parts if part.name != "startup"]
    return replace(
        summary, parts=parts, run_seconds=kept * summary.run_seconds, core_seconds=kept * summary.core_seconds
    )


def _has_finished(summary: JobSummary) -> bool:
    return summary.ending.kind == "finished" if summary.ending else summary.finalized


def _verdict(first: JobSummary, second: JobSummary) -> tuple[Change, str]:
    ratio = second.run_seconds / first.run_seconds
    times = f"{duration(second.run_seconds)} against {duration(first.run_seconds)}"
    if cut := " and ".join(name for name, one in (("A", first), ("B", second)) if not _has_finished(one)):
        how = "did not finish well" if first.finalized and second.finalized else "did not reach MPI_Finalize"
        return "unfinished", f"{cut} {how}, so the times say nothing of speed. B ran for {times}."
    if max(ratio, 1 / ratio) >= SAME_RATIO:
        change, why = _cause(first, second) if ratio > 1 else _cause(second, first)
        how = f"{ratio:.2f} times as long as A" if ratio > 1 else f"{1 - ratio:.0%} less time than A"
        return change, f"B took {how}, {times}. In {'B' if ratio > 1 else 'A'}, {why}."
    for name, hit, other in (("B", second, first), ("A", first, second)):
        if found := _added_fault(other, hit, _COSTLY_FAULT * hit.run_seconds):
            return found[0], f"The times are within the usual noise, {times}. But in {name}, {found[1]}."
    return "none", f"Nothing differs beyond the usual noise: B took {times}."


def _seconds(summary: JobSummary, name: str) -> float:
    return round(summary.core_seconds_of(name) / summary.core_seconds * summary.run_seconds, 3)


def _by_place(summary: JobSummary) -> dict[str, float]:
    """Line numbers are left out, since an edit moves them. Python's functions say more than the calls of mpi4py."""
    seconds: dict[str, float] = defaultdict(float)
    for region in summary.regions:
        if not MPI4PY.search(region.key):
            seconds[re.sub(r":\d+\)", ")", region.place)] += region.core_seconds / max(summary.ranks, 1)
    return seconds


def _greatest(first: dict[str, float], second: dict[str, float]) -> list[Difference]:
    names = first.keys() | second.keys()
    rows = (Difference(name, round(first.get(name, 0.0), 3), round(second.get(name, 0.0), 3)) for name in sorted(names))
    shown = (row for row in rows if max(row.first, row.second) >= 0.005)
    return sorted(shown, key=lambda row: -abs(row.second - row.first))[:_LISTED]


def _cause(quick: JobSummary, slow: JobSummary) -> tuple[Change, str]:
    """The words follow "In B,"."""
    apart = slow.run_seconds - quick.run_seconds
    grown = {name: _seconds(slow, name) - _seconds(quick, name) for name in PART_WORDS}
    if slow.ranks != quick.ranks:
        return "ranks", f"the job had {counted(slow.ranks, 'rank')}, not {quick.ranks:,}"
    if found := _added_fault(quick, slow, _MAIN_PART * apart):
        return found
    cores = [sum(node.cores for node in one.nodes) for one in (quick, slow)]
    if cores[1] < cores[0]:
        return "binding", f"the ranks were bound otherwise: they shared {cores[1]:,} of the {cores[0]:,} cores"
    if found := _fewer_threads(quick, slow) or _own_cause(quick, slow):
        return found
    if not (quick.nodes and slow.nodes):
        return "more_work", "the work was greater, or the cores were slower"
    volume = max(slow.mpi_bytes / max(quick.mpi_bytes, 1), slow.mpi_calls / max(quick.mpi_calls, 1))
    busiest = [max(one.nodes, key=lambda node: node.most_seconds) for one in (quick, slow)]
    if grown["communication"] >= grown["useful"] + grown["imbalance"]:
        if volume >= _MORE_RATIO:
            return "communication", f"the job made or sent {volume:.2f} times as much in MPI"
        return "slow_link", "the network was slower: the same messages took longer"
    if volume >= _MORE_RATIO:
        return "more_work", f"the work was greater: the job made or sent {volume:.2f} times as much in MPI"
    speeds = [node.core_slowness for node in busiest]
    work = max(busiest[1].most_seconds, 1e-9) / max(busiest[0].most_seconds, 1e-9)
    if speeds[0] and speeds[1] and math.log(speeds[1] / speeds[0]) >= 0.6 * math.log(work) > 0:
        return (
            "slow_core",
            f"the machine was slower: fixed work took {speeds[1] / speeds[0]:.2f} times as long on {busiest[1].host}",
        )
    known = ", on cores that were as fast" if all(speeds) else ", or the cores were slower"
    if grown["imbalance"] > 2 * max(grown["useful"], 0):
        return "imbalance", f"the work was shared less evenly{known}"
    return "more_work", f"the work was greater{known}"


def _fewer_threads(quick: JobSummary, slow: JobSummary) -> tuple[Change, str] | None:
    if not (quick.cores and slow.cores):
        return None
    if quick.cores.threads and slow.cores.threads and slow.cores.threads < quick.cores.threads:
        return "threads", f"the job ran {counted(slow.cores.threads, 'busy thread')}, not {quick.cores.threads:,}"
    if slow.cores.held < quick.cores.held and slow.cores.used * SAME_RATIO < quick.cores.used:
        return (
            "binding",
            f"the job was bound otherwise: it had {counted(slow.cores.held, 'core')}, not {quick.cores.held:,}",
        )
    return None


def _own_cause(quick: JobSummary, slow: JobSummary) -> tuple[Change, str] | None:
    """A part that has grown more than the work has, with the waiting that it caused. Format 1 has no such parts."""

    def seconds(one: JobSummary, name: str) -> float:
        loss = sum(part.core_seconds + part.caused_waiting_seconds for part in one.parts if part.name == name)
        unused = one.cores.unused_core_seconds if one.cores and name == "idle" else 0.0
        return (loss - unused) * one.run_seconds / one.core_seconds

    def grown(name: str) -> float:
        return seconds(slow, name) - seconds(quick, name)

    change = max(_OWN_CAUSES, key=grown)
    enough = max(_MAIN_PART * (slow.run_seconds - quick.run_seconds), grown("useful"))
    if not (slow.cores and grown(change) >= enough):
        return None
    return change, _OWN_CAUSES[change] + (
        ", though the other summary is too old to have measured that" * (not quick.cores)
    )


def _added_fault(usual: JobSummary, hit: JobSummary, least_seconds: float) -> tuple[Change, str] | None:
    """The kind whose delay has grown most, if by this much. A longer run loses more to the same fault."""
    longer = (hit.run_seconds - hit.delay_seconds) / max(usual.run_seconds - usual.delay_seconds, 1e-9)
    before = {change: seconds * max(longer, 1.0) for change, seconds, _ in _faults(usual)}
    added = [(seconds - before.get(change, 0.0), change, words) for change, seconds, words in _faults(hit)]
    return max(added)[1:] if added and max(added)[0] >= least_seconds else None


def _faults(summary: JobSummary) -> Iterator[tuple[Change, float, str]]:
    """By kind: the delay, and the worst in words."""
    alerts = {alert.id: alert for alert in summary.alerts if not is_jobs_own(alert)}
    found: dict[Change, tuple[float, str]] = {}
    for part in summary.parts:
        if alert := alerts.get(part.alert_id or ""):
            change: Change = "fault"
            words = f"the job lost time to {part.what}"
            own_thread = alert.culprit and alert.culprit.pid == alert.pid
            if alert.type == FaultType.NETWORK:
                change, words = "slow_link", f"the network was slower: {words}"
            elif own_thread or (alert.evidence and alert.evidence.finding == Kind.CROWDED):
                change, words = "binding", f"the ranks were bound otherwise: {words}"
            elif alert.type == FaultType.SLOW and alert.cause == Cause.NODE:
                change, words = "slow_core", f"the machine was slower: {words}"
            seconds, words = found.get(change, (0.0, words))
            found[change] = seconds + (part.delay_seconds or 0.0), words
    return ((change, seconds, words) for change, (seconds, words) in found.items())
