"""The answer about one job, as `run --summary` writes it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rankwatch.records.account import FROM_OUTSIDE, EndingKind, HeldBy
from rankwatch.records.advice import Advice
from rankwatch.records.alert import Alert
from rankwatch.records.functions import Functions
from rankwatch.records.processes import FileUse
from rankwatch.records.profile import CallTotal
from rankwatch.records.times import Row
from rankwatch.records.trends import Growing

JOB_SUMMARY_VERSION = 2

_Amount = Annotated[float, Meta(ge=0, le=1e24)]

PartName = Literal["useful", "imbalance", "communication", "io", "idle", "startup", "stopped", "fault", "unseen"]
Finding = Literal[
    "well", "idle", "io", "imbalance", "communication", "startup", "stopped", "fault", "memory_growth", "failed",
    "launch", "hang", "unknown",
]  # fmt: skip
IoPattern = Literal["formatting", "small_calls", "syncs", "metadata", "slow_storage", "volume", "unknown"]


class Efficiency(Struct, frozen=True):
    """As the POP project defines them."""

    load_balance: float
    communication: float
    parallel: float


class Use(Struct, frozen=True, kw_only=True):
    """One part of the job's core time."""

    name: PartName
    core_seconds: _Amount
    share: float
    what: str
    rank: int | None = None
    place: str | None = None
    advice: str | None = None
    alert_id: str | None = None  # these two are of a fault
    delay_seconds: _Amount | None = None
    caused_waiting_seconds: _Amount = 0.0  # the core time that other ranks waited because of it; part of `imbalance`
    detail: str | None = None  # what was measured of it, in words
    large: bool = False  # it is worth a user's attention


class Cores(Struct, frozen=True, kw_only=True):
    held: int
    used: _Amount  # the job's CPU time over its wall time
    held_by: HeldBy
    cpus: str | None  # their numbers on the first node, as in `0-3,8`
    threads: int | None  # that were busy at once, on all nodes
    threads_a_rank: int | None  # the most
    unused_core_seconds: _Amount  # the part of `idle` on cores for which it had no thread
    spinning_core_seconds: _Amount  # and the part in which threads spun, waiting for each other


class FileIo(Struct, frozen=True, kw_only=True):
    core_seconds: _Amount
    formatting_seconds: _Amount  # these six are the threads' time, before it is fitted to the cores
    kernel_seconds: _Amount
    mpi_io_seconds: _Amount
    transfer_seconds: _Amount
    sync_seconds: _Amount
    metadata_seconds: _Amount
    read_bytes: int | None  # these four are None where they could not be read
    written_bytes: int | None
    calls: int | None
    mean_call_bytes: int | None
    ranks: list[tuple[int, int]]  # the first and last of each run of those that did most of it
    files: list[FileUse]
    pattern: IoPattern
    others_slowed: int = 0  # jobs on one of its nodes for which the same storage was slow at the same time
    paging_seconds: _Amount = 0.0  # blocked outside any call on a file, as for a mapped file or for swap


class NodePeak(Struct, frozen=True):
    host: str
    peak_bytes: int
    limit_bytes: int
    limited: bool  # or else the limit is all of the node's memory


class Growth(Struct, frozen=True, kw_only=True):
    host: str
    rank: int | None  # None if no one rank has most of it
    bytes_a_second: _Amount
    seconds_to_limit: _Amount


class Memory(Struct, frozen=True, kw_only=True):
    peak_bytes: int  # of the greatest rank or process
    peak_rank: int | None
    nodes: list[NodePeak]  # the fullest first
    step_seconds: _Amount
    course: list[int]  # of the first of those
    growth: Growth | None


class JobEnding(Struct, frozen=True, kw_only=True):
    kind: EndingKind
    rank: int | None = None  # that failed first
    host: str | None = None
    signal: str | None = None
    exit_code: int | None = None
    place: str | None = None


class NamedRegion(Struct, frozen=True):
    key: str  # the same in every run of one program
    place: str
    in_mpi: bool
    core_seconds: _Amount
    passes: _Amount
    most_seconds: _Amount
    most_rank: int


class NodeUse(Struct, frozen=True):
    host: str
    ranks: Annotated[int, Meta(ge=1)]
    cores: int
    useful_seconds: _Amount
    most_seconds: _Amount
    core_slowness: Annotated[float, Meta(gt=0, le=1e24)] | None


class Timeline(Struct, frozen=True):
    start: float
    seconds: _Amount
    column_seconds: _Amount
    rows: list[Row]


class JobSummary(Struct, frozen=True, kw_only=True):
    """With several launches, the parts are added, and the rest is of the largest launch.

    - `run_seconds` runs from the launch, at the Unix time `start`, to the exit. `core_seconds` is that times the cores
      held. In format 1 they are the ranks' time from MPI_Init to MPI_Finalize.
    - `delay_seconds` is how much later faults made the job end, and `lost_core_hours` what that cost.
    - `efficiency` covers MPI_Init to MPI_Finalize, faults included. Its `load_balance` is the ranks' mean time outside
      MPI over the greatest, `communication` is that greatest time over the run time, and `parallel` is their product.
    - `unwatched` names the ranks and stretches that the summary says nothing about.
    - `regions` has the heaviest 256 stretches of code, each named for the MPI call that ends it.
    - A node's `core_slowness` is the nanoseconds that a probe took.
    - `timeline` is the heat map. A row has its first and last rank, and in Base64 a byte for each cell: the share of
      time outside MPI from 0 to 250, or 255 if it was not seen.
    """

    schema: int = JOB_SUMMARY_VERSION
    job_id: str
    program: str
    user: str | None
    verdict: str
    finding: Finding = "unknown"  # what the verdict leads with
    ranks: Annotated[int, Meta(ge=0)]  # 0 without MPI
    launches: int
    finalized: bool
    run_seconds: Annotated[float, Meta(gt=0, le=1e24)]
    core_seconds: Annotated[float, Meta(gt=0, le=1e24)]
    delay_seconds: _Amount
    lost_core_hours: _Amount
    efficiency: Efficiency | None  # None without MPI
    parts: list[Use]
    unwatched: list[str]
    mpi_calls: _Amount
    mpi_bytes: _Amount
    calls: dict[str, CallTotal] = {}  # by name; format 1 lacks them
    regions: list[NamedRegion]
    nodes: list[NodeUse]
    alerts: list[Alert]
    timeline: Timeline
    start: float | None = None  # format 1 has none of the rest
    cores: Cores | None = None
    io: FileIo | None = None
    memory: Memory | None = None
    ending: JobEnding | None = None
    launch_problem: str | None = None
    functions: Functions | None = None
    unsampled: str | None = None  # why stacks could not be sampled
    growing: list[Growing] = []
    advice: list[Advice] = []
    advice_problem: str | None = None  # why the site's settings for advice were not used

    @property
    def has_broken(self) -> bool:
        """It failed by itself. One that was cut short was doing its usual work, and may have been too slow."""
        if self.finding != "failed" or not self.ending:
            return False
        return self.ending.kind not in ("time_limit", "cancelled") and self.ending.signal not in FROM_OUTSIDE

    def core_seconds_of(self, name: str) -> float:
        return sum(part.core_seconds for part in self.parts if part.name == name)

    def costliest_alerts(self) -> list[Alert]:
        costs = {part.alert_id: part.core_seconds for part in self.parts}
        return sorted(self.alerts, key=lambda alert: -costs.get(alert.id, 0.0))

    def loss_of(self, part: Use) -> float:
        """The core time that would be won by mending it. Waiting is laid to what the late rank was doing."""
        if part.name == "imbalance":
            return max(part.core_seconds - sum(one.caused_waiting_seconds for one in self.parts), 0.0)
        return part.core_seconds + part.caused_waiting_seconds
