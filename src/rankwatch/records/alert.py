"""The alert: one fault, as subscribers see it."""

from msgspec import Struct


class Culprit(Struct, frozen=True):
    pid: int
    tid: int
    comm: str
    uid: int


class Region(Struct, frozen=True):
    """A place in the job's code, given by the MPI call that is next to it."""

    where: str  # `before`, `in` or `after` the call
    call: str
    module: str
    offset: int  # of the call's return address in the module
    path: str | None  # of the module
    ranks: list[int]


class Evidence(Struct, frozen=True, omit_defaults=True):
    finding: str  # a Kind
    share: float  # of its time that the worst-hit rank lost
    regions: list[Region]
    reason: str | None = None  # these three are for the type `slow`
    measurements: dict[str, float] = {}
    advice: str | None = None


class Alert(Struct, frozen=True, kw_only=True):
    """Its enums are read as plain strings, because a newer daemon may send values that this release lacks."""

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
    evidence: Evidence | None = None
