"""An alert's evidence in a sentence or two: what was abnormal, where in the code, and what to do next."""

import re
from collections.abc import Callable, Iterable
from itertools import groupby

from rankwatch.records.alert import ENDLESS, Alert, Cause, Culprit, Kind, Region
from rankwatch.wording.findings import MEASURED, phrases_of
from rankwatch.wording.ranks import some_ranks
from rankwatch.wording.text import printable

_ADVICE: dict[str, str] = {
    Cause.EXTERNAL: "Stop the culprit, or bind it to cores that jobs do not get.",
    Cause.OWN_JOB: "Give each rank a core for each of its busy threads, or start fewer.",
    Cause.UNKNOWN: "Look for interrupts on that core, and for short-lived processes.",
}
_WHERE = {
    "before": "the computation before {}",
    "in": "{}",
    "after": "the computation after {}",
    "kernel": "the kernel after {}",
}
MPI4PY = re.compile(r"MPI\..*so")  # whose own functions say nothing of the script

NameSite = Callable[[Region], str | None]
"""Gives a call's function and line, where it can."""


def explain(alert: Alert, name_site: NameSite) -> str:
    if not (evidence := alert.evidence):
        return ""
    seen = phrases_of(evidence.finding).seen.format(
        who="It" if len(alert.ranks) == 1 else "The worst-hit rank",
        core="its core" if alert.cpu is None else f"core {alert.cpu}",
        share=f"{evidence.share:.0%}",
        most=f", most of all in {place_words(evidence.regions[0], name_site)}" if evidence.regions else "",
        positions=positions(evidence.regions, name_site) or some_ranks(alert.ranks),
    )
    if evidence.reason in ENDLESS:
        seen = f"Where they stopped: {positions(evidence.regions, name_site)}"
    measured = [form.format(value) for name, value in evidence.measurements.items() if (form := MEASURED.get(name))]
    sentences = [
        evidence.verdict,
        f"{seen}.",
        evidence.others and f"Where the others are: {positions(evidence.others, name_site)}.",
        measured and f"Measured: {'; '.join(measured)}.",
        alert.culprit and alert.cause in (Cause.EXTERNAL, Cause.NODE) and _origin(alert.culprit),
        advice_on(alert),
    ]
    return printable(" ".join(sentence for sentence in sentences if sentence))


def advice_on(alert: Alert) -> str | None:
    if alert.culprit and alert.culprit.ignored:
        return "The site has chosen to ignore this culprit."
    if not (evidence := alert.evidence):
        return None
    if alert.cause == Cause.OWN_JOB and alert.culprit and alert.pid not in (None, alert.culprit.pid):
        own = "The culprit is part of this job: run it before or after the ranks, or give it a core of its own."
        return own if evidence.finding != Kind.CROWDED else phrases_of(evidence.finding).advice
    return evidence.advice or phrases_of(evidence.finding).advice or _ADVICE.get(alert.cause)


def _origin(culprit: Culprit) -> str | None:
    home = f"the service {culprit.service}" if culprit.service else f"the cgroup {culprit.cgroup}"
    parents = [name for name, _ in groupby(culprit.parents)][:3]
    facts = [f"was started by {', under '.join(parents)}"] * bool(parents)
    facts += [f"is in {home}"] * (culprit.cgroup not in (None, "/"))
    return f"The culprit {' and '.join(facts)}." if facts else None


def positions(regions: Iterable[Region], name_site: NameSite) -> str:
    return "; ".join(f"{some_ranks(region.ranks)} in {place_words(region, name_site)}" for region in regions)


def place_words(region: Region, name_site: NameSite) -> str:
    through_python = MPI4PY.fullmatch(region.module)
    if through_python and region.where == "before" and not region.source:  # mpi4py adds calls, such as MPI_Comm_size
        return "the Python code between MPI calls"
    site = region.source or (None if through_python else name_site(region) or f"{region.module}+{region.offset:#x}")
    at = "" if region.module == "?" else f" at {site}" if site else " through mpi4py"
    return _WHERE.get(region.where, "{}").format(region.call) + at + (f" ({region.detail})" if region.detail else "")
