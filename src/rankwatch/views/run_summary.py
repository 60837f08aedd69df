"""What `run` says of an alert, and when its job has ended."""

import time
from collections.abc import Iterator

from rankwatch.records.alert import Alert, FaultType
from rankwatch.records.job_summary import JobSummary
from rankwatch.records.profile import JobEnd
from rankwatch.summary.symbols import alert_lines, last_positions
from rankwatch.views.summary.text import detail_lines, opening_lines
from rankwatch.wording.text import alert_words, clock_time, describe_end, printable

NO_MPI = (
    "no MPI was seen, so no fault was looked for; "
    "if the program uses MPI, check that it is linked dynamically, and that RANKWATCH_DISABLE is not set"
)


def live_alert_lines(alert: Alert, again: bool) -> list[str]:
    """An alert comes `again` when it has become graver."""
    line = f"{clock_time(time.time())} {'still going on' if again else 'alert'}: {alert_words(alert)}"
    return [line, *alert_lines(alert)[1:]] if alert.type == FaultType.HANG else [line]


def closing_lines(summary: JobSummary | None, ends: list[JobEnd], failed: bool = False) -> Iterator[str]:
    if summary:
        yield from (printable(summary.verdict), *opening_lines(summary))
    if not ends and not (summary and summary.launch_problem):
        yield "no MPI was seen before the command ended" if failed else NO_MPI
    for end in ends:
        yield f"watched {describe_end(end)}"
        yield from [f"at its end: {last_positions(end)}"] if end.positions else []
    if summary:
        yield from detail_lines(summary)
