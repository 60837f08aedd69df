"""The alert: one fault, as subscribers see it, and the values of its fields.

The garbage collector does not track these types: they form no cycles, and a history holds tens of thousands.
"""

from enum import StrEnum

from msgspec import Struct

MAX_REGIONS = 12


class AlertState(StrEnum):
    OPEN = "open"
    CLOSED = "closed"


class FaultType(StrEnum):
    CPU = "cpu"
    MEM = "mem"
    SOCK = "sock"
    SLOW = "slow"
    HANG = "hang"
    NETWORK = "network"
    UNKNOWN = "unknown"


class Cause(StrEnum):
    EXTERNAL = "external"
    NODE = "node"
    NETWORK = "network"
    OWN_JOB = "own_job"
    QUOTA = "quota"
    IO = "io"
    UNKNOWN = "unknown"


class Severity(StrEnum):
    INFO = "info"
    PAGE = "page"


class Kind(StrEnum):
    """An alert's `evidence.finding`."""

    TAKEN = "taken"
    CROWDED = "crowded"
    THROTTLED = "throttled"
    STALLED = "stalled"
    SLOW = "slow"
    OWN_WORK = "own_work"
    STUCK = "stuck"
    DEADLOCK = "deadlock"
    LONG_TASK = "long_task"
    LONG_CALL = "long_call"
    STRAGGLER = "straggler"
    SLOW_LINK = "slow_link"


class Reason(StrEnum):
    """An alert's `evidence.reason`: why a rank is slow, or a job hangs."""

    SHARED_CORE = "shared_core"
    CLOCK = "clock"
    MEMORY = "memory"
    INTERRUPTS = "interrupts"
    STEAL_TIME = "steal_time"
    DISK_TRAFFIC = "disk_traffic"
    PAGING = "paging"
    UNKNOWN = "unknown"
    CYCLE = "cycle"
    WRONG_TAG = "wrong_tag"
    MISMATCHED_COLLECTIVES = "mismatched_collectives"
    FINALIZED = "finalized"
    DIED = "died"
    SILENT_NODE = "silent_node"
    CAME_BACK = "came_back"


ENDLESS = (Reason.CYCLE, Reason.WRONG_TAG, Reason.MISMATCHED_COLLECTIVES, Reason.FINALIZED, Reason.DIED)
"""The reasons of hangs that cannot end."""


class Culprit(Struct, frozen=True, gc=False):
    pid: int
    tid: int
    comm: str
    uid: int
    parents: list[str] = []  # their names, the nearest first. No command line is ever read.
    cgroup: str | None = None
    service: str | None = None  # its systemd unit
    ignored: bool = False  # by the site's rules


class Region(Struct, frozen=True, omit_defaults=True, gc=False):
    """A place in the job's code, given by the MPI call that is next to it."""

    where: str  # `before`, `in` or `after` the call
    call: str
    module: str
    offset: int  # of the call's return address in the module
    path: str | None  # of the module
    ranks: list[int]
    source: str | None = None  # the function and line, where the module and offset cannot give them
    detail: str | None = None  # what the ranks wait for there


class Evidence(Struct, frozen=True, omit_defaults=True, gc=False):
    finding: str  # a Kind
    share: float  # of its time that the worst-hit rank lost
    regions: list[Region]
    reason: str | None = None
    measurements: dict[str, float] = {}
    advice: str | None = None
    verdict: str | None = None  # a sentence on why it hangs, or on which link is slow
    others: list[Region] = []  # the positions of the ranks that only wait
    hosts: list[str] = []  # the nodes at fault, from a judge


class Alert(Struct, frozen=True, kw_only=True, gc=False):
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
    job_ranks: int | None = None
    job_cores: int | None = None  # that the whole launch holds; a node takes the other nodes to be like itself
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
