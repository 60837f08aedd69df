"""The alert: one fault, as subscribers see it."""

from msgspec import Struct

TYPES = ("cpu", "mem", "sock", "slow", "hang", "unknown")
CAUSES = ("external", "own_job", "quota", "io", "unknown")
SEVERITIES = ("info", "page")


class Culprit(Struct, frozen=True):
    pid: int
    tid: int
    comm: str
    uid: int


class Alert(Struct, frozen=True, kw_only=True):
    schema: int = 1
    id: str
    state: str
    type: str
    cause: str
    severity: str
    confidence: float
    host: str
    job_id: str
    step: str | None = None
    account: str | None = None
    run: str | None = None
    uid: int | None = None  # the job's owner
    user: str | None = None
    rank: int | None
    ranks: list[int]
    pid: int | None
    cpu: int | None
    start: float
    end: float | None
    lost_seconds: float
    abnormality: float
    culprit: Culprit | None
