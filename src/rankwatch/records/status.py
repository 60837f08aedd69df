"""What a daemon says of itself, for `status`, `job` and `doctor`."""

from msgspec import Struct

from rankwatch.records.alert import Alert
from rankwatch.records.profile import JobEnd


class RunningJob(Struct, frozen=True, kw_only=True):
    job_id: str
    step: str | None
    account: str | None
    run: str
    uid: int
    user: str | None
    program: str
    ranks: int
    ranks_here: int
    seconds: float
    faults: int
    lost_seconds: float


class Status(Struct, frozen=True, kw_only=True):
    schema: int = 1
    host: str
    pid: int
    started: float
    time: float
    monotonic: float  # by which a reader tells its age, whatever the wall clock has done
    pause_seconds: float = 0.0  # by which the next comes later than usual, since the node has long been idle
    publish: str
    metrics: str
    state: str | None
    job_folder: str | None
    sees_other_users: bool
    problems: dict[str, str]  # by part
    jobs: list[RunningJob]
    open_alerts: list[Alert]
    recent_alerts: list[Alert]
    recent_ends: list[JobEnd]
    other_jobs: list[RunningJob] = []  # the scheduler's, in which no MPI launch runs here now; they have no ranks
    repaired: tuple[str, ...] = ()  # the parts in `problems` that work again, but have lost something lately
    sees_all_jobs: bool = True  # if not, other users' alerts are outlines, and their ends are left out
