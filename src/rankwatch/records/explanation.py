"""An alert's evidence in a sentence or two: what was abnormal, where in the code, and what to do next."""

from collections.abc import Callable

from rankwatch.records.alert import Alert, Evidence, Region
from rankwatch.records.text import printable, ranks_words

_ADVICE = {
    "external": "Stop the culprit, or bind it to cores that jobs do not get.",
    "own_job": "Give each rank a core for each of its busy threads, or start fewer.",
    "unknown": "Look for interrupts on that core, and for short-lived processes.",
    "crowded": "Give each rank and thread a core of its own (srun --cpus-per-task, mpirun --map-by slot:PE=N), "
    "or start fewer (OMP_NUM_THREADS).",
    "throttled": "Raise the CPU quota of the job's cgroup, or start fewer ranks and threads.",
    "stalled": "Unless this is a checkpoint, check the file system, and whether the job fits in memory.",
    "slow": "Unless its share of the work has grown, check the core's clock and temperature, and its cache neighbours.",
    "stuck": "Unless this is a long serial stretch, take its stack with a debugger.",
    "deadlock": "Unless this is a long collective write, look for a call that has no partner.",
}
_WHERE = {"before": "the computation before {}", "in": "{}", "after": "its own code after {}"}


def explain(alert: Alert, name_site: Callable[[Region], str | None]) -> str:
    """`name_site` gives a call's function and line, where it can."""
    if not (evidence := alert.evidence):
        return ""

    def place(region: Region) -> str:
        site = name_site(region) or f"{region.module}+{region.offset:#x}"
        return _WHERE.get(region.where, "{}").format(region.call) + ("" if region.module == "?" else f" at {site}")

    if evidence.finding in ("stuck", "deadlock"):
        places = "; ".join(f"{ranks_words(region.ranks)} in {place(region)}" for region in evidence.regions)
        seen = "Every rank waited" if evidence.finding == "deadlock" else "The other ranks waited for"
        seen += f"{':' if evidence.finding == 'deadlock' else ''} {places}"
    else:
        seen = _loss(alert, evidence) + "".join(f", most of all in {place(one)}" for one in evidence.regions[:1])
    return printable(f"{seen}. {_ADVICE.get(evidence.finding) or _ADVICE.get(alert.cause, '')}".strip())


def _loss(alert: Alert, evidence: Evidence) -> str:
    who, core = (
        "It" if len(alert.ranks) == 1 else "The worst hit",
        "its core" if alert.cpu is None else f"core {alert.cpu}",
    )
    if evidence.finding == "slow":
        return f"{who} kept {core}, but lost {evidence.share:.0%} of its time by computing slower than it usually does"
    waited_for = {"throttled": "its cgroup's next period", "stalled": "a disk or swap"}.get(evidence.finding, core)
    return f"{who} spent {evidence.share:.0%} of its time waiting for {waited_for}"
