"""What `run` says when its job has ended."""

from collections.abc import Iterator

from rankwatch.records.alert import Alert
from rankwatch.records.job_summary import JobSummary
from rankwatch.records.profile import JobEnd
from rankwatch.records.text import counted, describe_end, printable
from rankwatch.report.answers.text import detail_lines, split_line
from rankwatch.report.symbols import last_positions, told

_NOTHING_WATCHED = (
    "nothing was watched: the shim needs a rank that is linked dynamically to an MPI that it knows, "
    "and RANKWATCH_DISABLE unset"
)


def closing_lines(
    summary: JobSummary | None, alerts: list[Alert], ends: list[JobEnd], failed: bool = False
) -> Iterator[str]:
    """There is no summary under the paper's method."""
    if not ends:
        yield "nothing was watched: the command failed, and no rank had reported" if failed else _NOTHING_WATCHED
    if summary:
        yield from (printable(summary.verdict), split_line(summary))
    for end in ends:
        yield f"watched {describe_end(end)}"
        yield from [f"at its end: {last_positions(end)}"] if end.positions else []
    if summary:
        yield from detail_lines(summary)
    elif ends:
        yield counted(len(alerts), "alert") + ":" * bool(alerts)
        yield from (line for alert in alerts[:10] for line in told(alert, "  "))
