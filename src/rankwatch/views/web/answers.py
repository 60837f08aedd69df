"""What each address answers, before it is made a page or JSON. Both come from here, so they cannot differ in access."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from flask import abort
from msgspec import Struct
from msgspec.structs import replace

from rankwatch.policy.node_evidence import MIN_USERS, is_charged_to_node
from rankwatch.policy.privacy import Viewer
from rankwatch.records.errors import UsageError
from rankwatch.records.job_list import MAX_NAME, MAX_ROWS, Grouping, JobFilter, JobRow, JobTotal
from rankwatch.store.job_index import DAY_SECONDS
from rankwatch.store.job_search import day_name
from rankwatch.summary.comparison import Comparison, compare
from rankwatch.views.fleet.draining import drain_times
from rankwatch.views.fleet.ledger import AlertRow, Costed, alert_rows
from rankwatch.views.fleet.nodes import NodeRow, hosts_of, node_rows
from rankwatch.views.job import JobRecord
from rankwatch.views.job_source import JobSource
from rankwatch.views.periods import job_filter

DEFAULT_SINCE = "1w"
MAX_PAGE_ROWS = 1000

_EARLIER_RUNS = 20
_NO_SUCH_JOB = "No job of that id is known among those that you may see."


class FaultDay(Struct, frozen=True):
    name: str  # the date, in UTC
    faults: int
    core_hours: float


class Nodes(Struct, frozen=True):
    nodes: list[NodeRow]
    days: list[FaultDay]
    alerts: list[AlertRow]  # the latest first


class Runs(Struct, frozen=True):
    """A job, against a run of the same code by the same user."""

    job_id: str
    uid: int
    earlier: list[JobRow]  # the latest first
    against: str | None
    comparison: Comparison | None


@dataclass(frozen=True, slots=True)
class Answers:
    """The answers to one request."""

    source: JobSource
    drain_marks: Path
    viewer: Viewer
    query: Mapping[str, str]
    problems: list[str] = field(default_factory=list)  # which leave the answer incomplete

    @property
    def wanted(self) -> JobFilter:
        wanted = job_filter({**self.query, "since": self.query.get("since") or DEFAULT_SINCE})
        if wanted.limit > MAX_PAGE_ROWS or wanted.offset + wanted.limit > MAX_ROWS:
            raise UsageError(f"`limit` may be {MAX_PAGE_ROWS:,}, and {MAX_ROWS:,} with `offset`; narrow the period")
        return wanted

    def jobs(self) -> list[JobRow]:
        return self.source.jobs(self.wanted, self.viewer, self.problems.append)

    def totals(self, by: str | None = None) -> list[JobTotal]:
        asked = by or self.query.get("by") or "user"
        if not (grouping := next((one for one in get_args(Grouping) if one == asked), None)):
            raise UsageError(f"`by` must be one of {', '.join(get_args(Grouping))}")
        wanted = replace(self.wanted, limit=MAX_ROWS, offset=0) if grouping == "day" else self.wanted
        return self.source.totals(wanted, grouping, self.viewer, self.problems.append)

    def job(self) -> JobRecord:
        job_id = self.query.get("id", "")
        return self._job_record(job_id, self._owner(job_id))

    def compare(self) -> Runs:
        record = self.job()
        (uid,), summary = record.uids, record.summary
        own = JobFilter(user=str(uid))
        rows = self.source.jobs(replace(own, search=record.job_id), self.viewer, self.problems.append)
        earlier = []
        if row := next((one for one in rows if one.job_id == record.job_id), None):
            before = replace(own, code=row.code, until=row.end or row.start, limit=_EARLIER_RUNS)
            rows = self.source.jobs(before, self.viewer, self.problems.append)
            earlier = [one for one in rows if one.job_id != record.job_id]
        finished = (one.job_id for one in earlier if one.finding not in ("failed", "hang", "launch"))
        against = self.query.get("against") or next(finished, None)
        other = self._job_record(against, uid).summary if against else None
        return Runs(record.job_id, uid, earlier, against, compare(other, summary) if other and summary else None)

    def nodes(self) -> Nodes:
        """Drain advice needs several users' jobs, so only an administrator's answer can have any."""
        wanted = self.wanted
        ledger = [
            one
            for one in self.source.alerts(wanted.since, wanted.until, self.viewer)
            if is_charged_to_node(one.alert) and wanted.node in (None, *hosts_of(one.alert))
        ]
        drained = drain_times(self.drain_marks) if self.viewer.sees_all else {}
        rows = node_rows(ledger, self.source.config.page_lost_seconds, MIN_USERS, drained)
        rows = [row for row in rows if wanted.node in (None, row.host)][wanted.offset :][: wanted.limit]
        return Nodes(rows, _fault_days(ledger), alert_rows(ledger[::-1][: wanted.limit]))

    def _owner(self, job_id: str) -> int:
        """Ids can be reused. Without `uid`, the job is the viewer's own, or for an administrator the latest."""
        if uid := self.query.get("uid"):
            if not re.fullmatch(r"\d{1,10}", uid, re.ASCII):
                raise UsageError("`uid` must be a number")
            return int(uid)
        if self.viewer.sees_all and 0 < len(job_id) <= MAX_NAME:
            rows = self.source.jobs(JobFilter(search=job_id), self.viewer, self.problems.append)
            if row := next((one for one in rows if one.job_id == job_id), None):
                return row.uid
        assert self.viewer.uid is not None
        return self.viewer.uid

    def _job_record(self, job_id: str, uid: int) -> JobRecord:
        if not 0 < len(job_id) <= MAX_NAME:
            raise UsageError(f"`id` must be a job's id, of at most {MAX_NAME} characters")
        return self.source.record(job_id, uid, self.viewer, self.problems.append) or abort(404, _NO_SUCH_JOB)


def _fault_days(ledger: list[Costed]) -> list[FaultDay]:
    days = defaultdict(list)
    for one in ledger:
        days[int(one.alert.start // DAY_SECONDS)].append(one.core_hours)
    return [FaultDay(day_name(day), len(costs), round(sum(costs), 7)) for day, costs in sorted(days.items())]
