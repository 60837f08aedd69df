"""What one user may learn of another's job. Only the fields named here pass, so a new field is private."""

from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from rankwatch.records.alert import Alert, Evidence
from rankwatch.records.profile import JobEnd
from rankwatch.records.status import RunningJob, Status

_JOB = ("job_id", "step", "account", "run", "uid", "user")
_PUBLIC_JOB = (*_JOB, "program", "ranks", "ranks_here", "seconds", "faults", "lost_seconds")
_PUBLIC_ALERT = (
    *("schema", "id", "state", "type", "cause", "severity", "confidence", "host", *_JOB),
    *("job_ranks", "job_cores", "rank", "ranks", "pid", "cpu", "start", "end", "lost_seconds", "abnormality"),
)
_PUBLIC_CULPRIT = ("pid", "tid", "comm", "uid", "parents", "cgroup", "service", "ignored")
_PUBLIC_EVIDENCE = ("finding", "share", "hosts")
_PUBLIC_STATUS = (
    *("schema", "host", "pid", "started", "time", "monotonic", "publish", "metrics", "state", "job_folder"),
    *("sees_other_users", "repaired", "pause_seconds"),
)
_HIDDEN_PROBLEM = "only an administrator sees the reason"

S = TypeVar("S", bound=Struct)


class Viewer(Struct, frozen=True):
    uid: int | None = None  # None for one who is not known, as on another host
    sees_all: bool = False
    sees_names: bool = True  # of others' jobs, users and processes; not where the site hides them from `ps` or `squeue`

    def may_see(self, owner: int | None) -> bool:
        return self.sees_all or (owner is not None and owner == self.uid)

    def alert(self, alert: Alert) -> Alert:
        if self.may_see(alert.uid):
            return alert
        return _outline(alert) if self.sees_names else _without_names(_outline(alert))

    def ends(self, ends: list[JobEnd]) -> list[JobEnd]:
        """Another user's end is left out: without its profile, it says no more than `ps`."""
        return [end for end in ends if self.may_see(end.uid)]

    def jobs(self, jobs: list[RunningJob]) -> list[RunningJob]:
        listed = (job for job in jobs if self.sees_names or self.may_see(job.uid))
        return [job if self.may_see(job.uid) else _only(job, _PUBLIC_JOB) for job in listed]

    def status(self, status: Status) -> Status:
        if self.sees_all:
            return status
        return _only(
            status,
            _PUBLIC_STATUS,
            # A store's error may name the folder of a user's job.
            problems=status.problems if self.sees_names else dict.fromkeys(status.problems, _HIDDEN_PROBLEM),
            jobs=self.jobs(status.jobs),
            other_jobs=self.jobs(status.other_jobs),
            open_alerts=list(map(self.alert, status.open_alerts)),
            recent_alerts=list(map(self.alert, status.recent_alerts)),
            recent_ends=self.ends(status.recent_ends),
            sees_all_jobs=False,
        )


ANYONE, ADMINISTRATOR = Viewer(), Viewer(sees_all=True)


def _outline(alert: Alert) -> Alert:
    """That a job was hit, when and by what, but not where in its code."""
    evidence: Evidence | None = alert.evidence and _only(alert.evidence, _PUBLIC_EVIDENCE, regions=[])
    culprit = alert.culprit and _only(alert.culprit, _PUBLIC_CULPRIT)
    return _only(alert, _PUBLIC_ALERT, culprit=culprit, evidence=evidence)


def _without_names(alert: Alert) -> Alert:
    """The job's id stays, since the names of the node's cgroups show it to everyone."""
    whose = dict.fromkeys(("account", "run", "uid", "user", "pid", "culprit", "job_ranks", "job_cores"))
    return replace(alert, **whose)


def _only(record: S, names: tuple[str, ...], **others: Any) -> S:
    """The fields that are not named get their defaults."""
    return type(record)(**{name: getattr(record, name) for name in names}, **others)
