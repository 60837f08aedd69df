"""An alert's evidence in a sentence or two: what was abnormal, where in the code, and what to do next."""

from collections.abc import Callable

from rankwatch.records.alert import Alert, Region
from rankwatch.records.kinds import Cause, rule_of
from rankwatch.records.reasons import MEASURED
from rankwatch.records.text import printable, ranks_words

_ADVICE: dict[str, str] = {
    Cause.EXTERNAL: "Stop the culprit, or bind it to cores that jobs do not get.",
    Cause.OWN_JOB: "Give each rank a core for each of its busy threads, or start fewer.",
    Cause.UNKNOWN: "Look for interrupts on that core, and for short-lived processes.",
}
_WHERE = {"before": "the computation before {}", "in": "{}", "after": "its own code after {}"}


def explain(alert: Alert, name_site: Callable[[Region], str | None]) -> str:
    """`name_site` gives a call's function and line, where it can."""
    if not (evidence := alert.evidence):
        return ""

    def words(region: Region) -> str:
        site = name_site(region) or f"{region.module}+{region.offset:#x}"
        return _WHERE.get(region.where, "{}").format(region.call) + ("" if region.module == "?" else f" at {site}")

    rule, regions = rule_of(evidence.finding), [(region.ranks, words(region)) for region in evidence.regions]
    seen = rule.seen.format(
        who="It" if len(alert.ranks) == 1 else "The worst hit",
        core="its core" if alert.cpu is None else f"core {alert.cpu}",
        share=f"{evidence.share:.0%}",
        most=f", most of all in {regions[0][1]}" if regions else "",
        positions="; ".join(f"{ranks_words(ranks)} in {where}" for ranks, where in regions),
    )
    measured = [form.format(value) for name, value in evidence.measurements.items() if (form := MEASURED.get(name))]
    why = f" Measured: {'; '.join(measured)}." if measured else ""
    return printable(f"{seen}.{why} {evidence.advice or rule.advice or _ADVICE.get(alert.cause, '')}".strip())
