"""A job's summary as one row of a list."""

import math
from collections.abc import Sequence

from rankwatch.log import log
from rankwatch.records.alert import Alert
from rankwatch.records.entries import Accounted, Entry, JobEntry
from rankwatch.records.job_list import END_OF_TIME, PARTS, WASTED_PARTS, JobRow, hosts_of
from rankwatch.records.job_summary import JobSummary
from rankwatch.records.profile import UNCLASSIFIED, JobEnd
from rankwatch.records.scheduled import ScheduledJob
from rankwatch.records.unwatched import LEFT_ALONE, Unwatched
from rankwatch.summary.symbols import NO_FILES, time_limit
from rankwatch.summary.whole_job import summarise
from rankwatch.wording.findings import WHY_UNWATCHED

_MAX_CORE_SECONDS = 1e12  # a million cores for 11 days; a row that claims more would spoil every sum that it joins


def job_row(entries: Sequence[Entry]) -> JobRow:
    """Of one user's job, of which they must tell more than its alerts. It reads no file, so the daemon may call it."""
    ends = sorted((one for one in entries if isinstance(one, JobEnd)), key=lambda end: end.start)
    alerts = sorted((one for one in entries if isinstance(one, Alert)), key=lambda alert: alert.start)
    scheduled = [one for one in entries if isinstance(one, ScheduledJob)]
    unwatched = [one for one in entries if isinstance(one, Unwatched)]
    timed: list[Accounted] = [*ends, *scheduled]
    every: list[JobEntry] = [*timed, *unwatched]
    main = max(ends, key=lambda end: end.profile.ranks * (end.end - end.start), default=None)
    if summary := _summary(ends, alerts, scheduled):
        parts = {name: summary.core_seconds_of(name) for name in PARTS}
    else:
        unseen = sum(end.profile.ranks_read * end.profile.wall_seconds for end in ends)
        parts = dict.fromkeys(PARTS, 0.0) | {"unseen": unseen if 0 <= unseen <= _MAX_CORE_SECONDS else 0.0}
    program = summary.program if summary else (main or timed[0]).program if timed else ""
    return JobRow(
        job_id=every[0].job_id,
        uid=every[0].uid,
        user=next((one.user for one in every if one.user), str(every[0].uid)),
        account=next((one.account for one in timed if one.account), None),
        program=program,
        code=main.code if main and main.code and main.code != UNCLASSIFIED else program,
        start=_moment(min((one.start for one in timed), default=every[0].end)),
        end=_moment(max(one.end for one in timed or every)),
        ranks=max((end.profile.ranks for end in ends), default=0),
        nodes=len(hosts_of(every)),
        launches=summary.launches if summary else len(ends),
        faults=max(len(alerts), sum(end.faults for end in ends)),
        finding=summary.finding if summary else "unknown",
        verdict=summary.verdict if summary else _without_account(program, unwatched),
        core_seconds=round(sum(parts.values()), 6),
        wasted_core_seconds=round(sum(parts[name] for name in WASTED_PARTS), 6),
        parts=parts,
    )


def _without_account(program: str, unwatched: Sequence[Unwatched]) -> str:
    if program or not unwatched:
        return f"{program} has ended, and it is not known where its time went."
    if reason := next((one.reason for one in unwatched if one.reason in LEFT_ALONE), None):
        return f"It has no account, because {WHY_UNWATCHED[reason]}."
    return "It has no account: it ended before it was found, or the daemon was not following the scheduler's jobs."


def _summary(ends: Sequence[JobEnd], alerts: Sequence[Alert], scheduled: Sequence[ScheduledJob]) -> JobSummary | None:
    try:
        with time_limit(NO_FILES):
            summary = summarise([end for end in ends if end.source != "ipm"], alerts, scheduled=scheduled)
    except Exception:  # the figures are the job's own, and one job's must not keep the others from being stored
        log.exception("summary_failed", job_id=(ends or scheduled)[0].job_id)
        return None
    return summary if summary and all(0 <= part.core_seconds <= _MAX_CORE_SECONDS for part in summary.parts) else None


def _moment(unix_seconds: float) -> float:
    return min(max(unix_seconds, 0.0), END_OF_TIME - 1) if math.isfinite(unix_seconds) else 0.0
