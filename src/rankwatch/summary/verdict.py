"""The sentence that a summary opens with: a failure, a bad launch, the largest loss, or that the job ran well."""

from msgspec.structs import replace

from rankwatch.records.account import FROM_OUTSIDE
from rankwatch.records.alert import ENDLESS, FaultType, Kind
from rankwatch.records.job_summary import Finding, Growth, JobEnding, JobSummary, Memory, Use
from rankwatch.summary.parts import has_few_calls, spare_seconds
from rankwatch.wording.sizes import byte_size
from rankwatch.wording.text import core_time, duration

WELL_SHARE = 0.6  # of the core time that must be computing

_NOTABLE_DELAY = 0.01
_COSTLY_FAULTS = 0.1  # of the core time; they lead the verdict even if the job's own losses are greater
_DOING = {
    "communication": "communicating",
    "io": "on file I/O",
    "idle": "with its cores idle",
    "startup": "starting up and ending",
    "stopped": "stopped",
}


def percents(shares: list[float]) -> list[int]:
    """Whole numbers that add up to 100."""
    whole = [int(100 * share) for share in shares]
    for at in sorted(range(len(shares)), key=lambda at: whole[at] - 100 * shares[at])[: 100 - sum(whole)]:
        whole[at] += 1
    return whole


def percent_by_name(summary: JobSummary) -> dict[str, int]:
    """All that is said of a share takes it from here, so that no two lines disagree."""
    names = list(dict.fromkeys(part.name for part in summary.parts))
    shares = [summary.core_seconds_of(name) / summary.core_seconds for name in names]
    return dict(zip(names, percents(shares), strict=True))


def large_losses(summary: JobSummary) -> list[Use]:
    """Of the job's own making, the greatest first. Cores that nobody gave it come last."""
    spare = spare_seconds(summary)
    large = (part for part in summary.parts if part.large)
    return sorted(large, key=lambda part: spare * (part.name == "idle") - summary.loss_of(part))


def with_verdict(summary: JobSummary, measured: bool) -> JobSummary:
    """Unless `measured`, it is not known whether the time outside MPI was spent computing."""
    finding, verdict = _hang(summary) or _failure(summary) or _loss(summary) or _no_loss(summary, measured)
    if finding == "failed" and (loss := _loss(summary)) and loss[0] not in ("idle", "startup"):
        verdict += f" It{loss[1].removeprefix(summary.program)}"
    if summary.launch_problem and finding != "hang":
        ended = f" {verdict}" if finding == "failed" and summary.ranks else ""
        finding, verdict = "launch", f"{summary.program} did not start as one MPI job: {summary.launch_problem}{ended}"
    if summary.memory and (growth := summary.memory.growth):
        words = growth_words(growth, summary.memory, running=_is_running(summary))
        only_spare_cores = finding == "idle" and spare_seconds(summary) >= 0.8 * summary.core_seconds_of("idle")
        if finding in ("well", "unknown") or only_spare_cores:
            finding, verdict = "memory_growth", f"{summary.program} keeps taking more memory."
        verdict += f" {words}"
    return replace(summary, finding=finding, verdict=verdict)


def with_advice_in_verdict(summary: JobSummary) -> JobSummary:
    """Computing can be wasteful too, and a job that is told how to be faster has not run well."""
    first = next((advice for advice in summary.advice if advice.saves == "time"), None)
    if summary.finding != "well" or not first:
        return summary
    computing = f"spent {percent_by_name(summary)['useful']}% of its core time computing"
    return replace(summary, verdict=f"{summary.program} {computing}, but it can be improved. {first.cause}")


def growth_words(growth: Growth, memory: Memory, running: bool) -> str:
    whose = "Its memory" if growth.rank is None else f"Rank {growth.rank}'s memory"
    node = next(one for one in memory.nodes if one.host == growth.host)
    size = node.peak_bytes if growth.rank is None or growth.rank != memory.peak_rank else memory.peak_bytes
    grew, will = ("has grown", "will") if running else ("grew", "would")
    words = f"{whose} {grew} steadily, by {byte_size(growth.bytes_a_second)} a second, to {byte_size(size)}."
    limit = (
        f"its limit of {byte_size(node.limit_bytes)}" if node.limited else f"the node's {byte_size(node.limit_bytes)}"
    )
    if growth.seconds_to_limit < 1:
        return words
    return f"{words} At that rate it {will} reach {limit} in another {duration(growth.seconds_to_limit)}."


def _is_running(summary: JobSummary) -> bool:
    return bool(summary.ending and summary.ending.kind == "running")


def _hang(summary: JobSummary) -> tuple[Finding, str] | None:
    last = summary.timeline.start + summary.timeline.seconds - 3  # it counts only if it lasted to the end
    hangs = {one.id: one.evidence for one in summary.alerts if one.type == FaultType.HANG and (one.end or last) >= last}
    hang = next((part for part in summary.parts if part.alert_id in hangs), None)
    if not hang or summary.finalized:
        return None
    stood, proof = duration(hang.delay_seconds or 0), hangs[hang.alert_id or ""]
    proven = bool(proof and proof.finding == Kind.DEADLOCK and proof.reason in ENDLESS)
    if summary.ending and summary.ending.kind == "out_of_memory" and not proven:  # it was busy taking memory
        return None
    if _is_running(summary):
        return "hang", f"{summary.program} has made no progress for {stood}.{' It is deadlocked.' * proven}"
    words = f"{summary.program} hung for {stood} until it was ended, which cost {core_time(hang.core_seconds)}."
    outside = (
        summary.ending and summary.ending.kind in ("time_limit", "cancelled", "out_of_memory") and _failure(summary)
    )
    return "hang", words + " It was deadlocked." * proven + (f" {outside[1]}" if outside else "")


def _failure(summary: JobSummary) -> tuple[Finding, str] | None:
    if not (ending := summary.ending) or ending.kind in ("finished", "running"):
        return None
    if ending.kind == "unknown" and not summary.ranks:
        return None
    job, after = summary.program, f"after {duration(summary.run_seconds)}"
    by_signal = f" by {ending.signal}" if ending.signal else ""
    if ending.kind == "time_limit":
        return "failed", f"{job} reached its time limit, and was ended{by_signal} {after}."
    if ending.kind == "cancelled":
        return "failed", f"{job} was cancelled{by_signal} {after}."
    if ending.rank is None:
        return "failed", f"{job} {_fate(ending, summary)} {after}."
    host = f" on {ending.host}" if ending.host and len(summary.nodes) > 1 else ""
    first = "; it was the first to end" * (summary.ranks > 1)
    place = f" It was last seen in {ending.place}." if ending.place else ""
    return "failed", f"{job} failed {after}: rank {ending.rank}{host} {_fate(ending, summary)}{first}.{place}"


def _fate(ending: JobEnding, summary: JobSummary) -> str:
    match ending.kind:
        case "out_of_memory":
            node = summary.memory.nodes[0] if summary.memory else None
            limit = f" at its limit of {byte_size(node.limit_bytes)}" if node and node.limited else ""
            return f"ran out of memory{limit}, and was killed by SIGKILL"
        case "signal":
            return f"{'was killed by' if ending.signal in (*FROM_OUTSIDE, 'SIGKILL') else 'died of'} {ending.signal}"
        case "abort":
            return "called MPI_Abort" + f" with code {ending.exit_code}" * (ending.exit_code is not None)
        case "exit":
            return f"exited with code {ending.exit_code}" + " before MPI_Finalize" * (not summary.finalized)
    if ending.rank is None:
        return "did not reach MPI_Finalize"
    return "ended before MPI_Finalize, for a reason that was not seen"


def _loss(summary: JobSummary) -> tuple[Finding, str] | None:
    faults, losses = [part for part in summary.parts if part.name == "fault"], large_losses(summary)
    job, lost, percent = summary.program, summary.core_seconds_of("fault"), percent_by_name(summary)
    has = "has " * _is_running(summary)
    own = summary.loss_of(losses[0]) - spare_seconds(summary) * (losses[0].name == "idle") if losses else 0.0
    trifling = summary.delay_seconds < _NOTABLE_DELAY * summary.run_seconds
    if faults and (not losses or (lost >= min(own, _COSTLY_FAULTS * summary.core_seconds) and not trifling)):
        to = faults[0].what if len(faults) == 1 else f"{len(faults):,} faults, most of all {faults[0].what}"
        if trifling:
            return "fault", f"{job} {has}lost under {_NOTABLE_DELAY:.0%} of its time, or {core_time(lost)}, to {to}."
        later = f"{duration(summary.delay_seconds)} ({percent['fault']}%)"
        return "fault", f"{job} {has}lost about {later}, or {core_time(lost)}, to {to}."
    if not losses:
        return None
    worst = losses[0]
    waiting = "waiting for ranks that take turns to be late" if worst.rank is None else f"waiting for rank {worst.rank}"
    words = f"{job} {has}spent {percent[worst.name]}% of its core time {_DOING.get(worst.name, waiting)}"
    words += f", which is {core_time(worst.core_seconds)}."
    if worst.caused_waiting_seconds >= 0.03 * summary.core_seconds:
        whose = "" if worst.rank is None else f" for rank {worst.rank}"
        words += f" Because of that, the other ranks waited{whose} for {core_time(worst.caused_waiting_seconds)}."
    return worst.name, words  # type: ignore[return-value]


def _no_loss(summary: JobSummary, measured: bool) -> tuple[Finding, str]:
    job, percent = summary.program, percent_by_name(summary)
    if not measured:
        return "unknown", f"{job} showed no fault, and spent {percent['useful']}% of its ranks' time outside MPI."
    computing = f"{percent['useful']}% of its core time was computing"
    if summary.unwatched:
        return "unknown", f"{job} showed no fault as far as it was watched; {computing}."
    if has_few_calls(summary) and percent["imbalance"] >= 15:
        return "unknown", f"{job} made too few MPI calls to tell how well its ranks are balanced; {computing}."
    if summary.parts[0].share < WELL_SHARE:
        brief = percent.get("startup", 0) >= 25 or summary.run_seconds < 1
        return "unknown", f"{job} {'ran too briefly to tell much' if brief else 'has no one large loss'}; {computing}."
    faultless = ", with no faults" * bool(summary.ranks)  # they are looked for only in ranks
    return "well", f"{job} {'is running' if _is_running(summary) else 'ran'} well{faultless}: {computing}."
