"""A job's summary as one page that needs no network, or as its picture alone."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from rankwatch.records.job_summary import JobSummary, NamedRegion, Use
from rankwatch.records.ranks import some_ranks
from rankwatch.records.text import core_time, duration, printable
from rankwatch.report.answers import picture
from rankwatch.report.answers.summary import large_losses
from rankwatch.report.answers.text import loss_words, percents
from rankwatch.report.symbols import explained

_MAX_FAULTS, _MAX_ALERTS, _MAX_REGIONS, _MAX_NODES = 10, 50, 15, 10


def render(summary: JobSummary, path: Path) -> bytes:
    costs = {part.alert_id: part.core_seconds for part in summary.parts}
    alerts = sorted(summary.alerts, key=lambda alert: -costs.get(alert.id, 0.0))[:_MAX_ALERTS]
    png = picture.draw(summary, alerts)
    if path.suffix.lower() == ".png":
        return png
    environment = Environment(
        loader=PackageLoader("rankwatch.report.answers", "."), autoescape=True, undefined=StrictUndefined,
        trim_blocks=True, lstrip_blocks=True, finalize=lambda value: printable(value) if type(value) is str else value,
    )  # fmt: skip
    environment.filters.update(
        core_time=core_time, duration=duration, explained=explained, loss_words=loss_words, ranks=some_ranks
    )
    parts, regions = _parts(summary), _regions(summary)
    page = environment.get_template("page.html.j2").render(
        job=summary,
        png=b64encode(png).decode(),
        parts=list(zip(parts, percents([part.share for part in parts]), strict=True)),
        large=large_losses(summary),
        alerts=alerts,
        regions=list(zip(regions, percents([one.core_seconds / summary.core_seconds for one in regions]), strict=True)),
        nodes=sorted(summary.nodes, key=lambda node: -node.most_seconds)[:_MAX_NODES],
    )
    return page.encode(errors="backslashreplace")


def _parts(summary: JobSummary) -> list[Use]:
    own = sum(part.name != "fault" for part in summary.parts)
    shown, rest = summary.parts[: own + _MAX_FAULTS], summary.parts[own + _MAX_FAULTS :]
    seconds, share = sum(part.core_seconds for part in rest), sum(part.share for part in rest)
    return shown + [Use(name="fault", core_seconds=seconds, share=share, what=f"{len(rest):,} more faults")] * bool(
        rest
    )


def _regions(summary: JobSummary) -> list[NamedRegion]:
    shown = summary.regions[:_MAX_REGIONS]
    rest = max(summary.core_seconds - sum(region.core_seconds for region in shown), 0.0)
    return [*shown, NamedRegion("", "everything else", False, rest, 0, 0, 0)]
