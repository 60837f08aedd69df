"""The alerts of a period, each with what it cost its job, and as rows or totals."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from rankwatch.accounting.cost import cores_delayed, delays_without_overlap
from rankwatch.agent.settings.config import Config
from rankwatch.records.alert import Alert
from rankwatch.records.entries import Entry
from rankwatch.records.errors import RankwatchError
from rankwatch.records.profile import JobEnd
from rankwatch.store.job_folder import read_recent
from rankwatch.store.visible_history import VisibleHistory
from rankwatch.wording.ranks import some_ranks

_SHELLS = ("sh", "bash", "dash", "zsh", "tcsh", "env", "nice", "timeout", "taskset", "sudo", "xargs")


class Costed(Struct, frozen=True, gc=False):
    alert: Alert
    core_hours: float

    @property
    def job(self) -> tuple[int | None, str]:
        return self.alert.uid, self.alert.job_id

    @property
    def user(self) -> str:
        return self.alert.user or str(self.alert.uid)

    @property
    def culprit(self) -> str | None:
        """What an administrator would stop."""
        if not (culprit := self.alert.culprit):
            return None
        starter = next((name for name in culprit.parents if name not in _SHELLS), None)
        return culprit.service or (f"{culprit.comm} of {starter}" if starter else culprit.comm)


def read_ledger(config: Config, since: float, until: float, complain: Callable[[str], None]) -> list[Costed]:
    """From the job folder, which has all nodes, and from this host's history. Root needs no daemon for that."""
    history = VisibleHistory(config.history_folder, config.socket)
    if not (config.job_folder or history.exists()):
        raise RankwatchError(f"there is no history at {history.path}, and no job folder; give --state or --job-folder")
    entries: list[Entry] = list(read_recent(Path(config.job_folder), since, complain)) if config.job_folder else []
    entries += history.alerts_since(since) if history.exists() else []
    return ledger_of(entries, since, until)


def ledger_of(entries: Sequence[Entry], since: float, until: float) -> list[Costed]:
    """The alerts among them that reach into that period."""
    sizes = {(end.uid, end.run): end.profile.ranks for end in entries if isinstance(end, JobEnd)}
    alerts: dict[str, Alert] = {}
    for alert in entries:
        if isinstance(alert, Alert) and not (alert.id in alerts and alerts[alert.id].end):
            alerts[alert.id] = alert
    launches = defaultdict(list)
    for alert in alerts.values():
        # Under mpirun each node names the run differently, but a scheduler's step is the same on all.
        launches[alert.uid, alert.job_id, alert.step].append(alert)
    delays = {key: delay for faults in launches.values() for key, delay in delays_without_overlap(faults).items()}
    return [
        Costed(alert, delays[alert.id] * cores_delayed(alert, sizes.get((alert.uid or 0, alert.run or ""))) / 3600)
        for alert in sorted(alerts.values(), key=lambda alert: alert.start)
        if (alert.end or time.time()) >= since and alert.start < until
    ]


class AlertRow(Struct, frozen=True):
    start: str
    seconds: float | None  # None while it is open
    host: str
    job_id: str
    user: str
    ranks: str
    type: str
    cause: str
    severity: str
    lost_seconds: float
    core_hours: float
    culprit: str | None
    ignored: bool


class Total(Struct, frozen=True):
    name: str
    alerts: int
    lost_seconds: float
    core_hours: float
    jobs: int
    users: int
    nodes: int


def alert_rows(ledger: Sequence[Costed]) -> list[AlertRow]:
    return [
        AlertRow(
            datetime.fromtimestamp(alert.start).astimezone().isoformat(timespec="seconds"),
            alert.end and round(alert.end - alert.start, 3), alert.host, alert.job_id, one.user,
            some_ranks(alert.ranks).partition(" ")[2], alert.type, alert.cause, alert.severity, alert.lost_seconds,
            round(one.core_hours, 7), one.culprit, bool(alert.culprit and alert.culprit.ignored),
        )
        for one in ledger
        for alert in [one.alert]
    ]  # fmt: skip


def totals(ledger: Sequence[Costed], by: str) -> list[Total]:
    """`by` is job, user or culprit."""
    groups = defaultdict(list)
    for one in ledger:
        groups[{"job": one.alert.job_id, "user": one.user, "culprit": one.culprit or "(none)"}[by]].append(one)
    rows = [
        Total(
            name, len(group), round(sum(one.alert.lost_seconds for one in group), 3),
            round(sum(one.core_hours for one in group), 7), len({one.job for one in group}),
            len({one.alert.uid for one in group}), len({one.alert.host for one in group}),
        )
        for name, group in groups.items()
    ]  # fmt: skip
    return sorted(rows, key=lambda row: -row.core_hours)
