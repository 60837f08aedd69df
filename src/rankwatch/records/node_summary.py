"""What a node tells the judge of one job, and what the judge asks back. docs/reference/formats.md describes it."""

import zlib
from enum import IntEnum
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from rankwatch.records.alert import Alert, Region
from rankwatch.records.profile import JobEnd
from rankwatch.records.roles import Role, role_by_name
from rankwatch.records.scheduled import ScheduledJob
from rankwatch.records.traffic import Traffic
from rankwatch.records.unwatched import Unwatched

SUMMARY_VERSION = 2
MAX_REPORT_BYTES = 1 << 20
MAX_UNPACKED_BYTES = 16 << 20
MAX_JOB_SIZE = 1 << 22
TOP_FUNCTIONS = 3

_Rank = Annotated[int, Meta(ge=0, lt=MAX_JOB_SIZE)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Amount = Annotated[float, Meta(ge=0, le=1e15)]
_Name = Annotated[str, Meta(max_length=255)]
_Nanoseconds = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_WIRE_KEYS = {"no_progress_since_ns": "still_since_ns", "positions": "stands"}


class MalformedReportError(ValueError):
    """The bytes are not a report that this release can use."""


class Activity(IntEnum):
    WAITING = 0  # inside an MPI call
    POLLING = 1
    FINALIZING = 2
    AWAY = 3  # in its own code, or in the kernel
    STOPPED = 4
    STARVED = 5  # kept from its core
    FINALIZED = 6
    DIED = 7
    UNHEARD = 8


class RankPosition(Struct, frozen=True, array_like=True):
    """Where one rank is, in a job that makes no progress."""

    rank: _Rank
    pid: int
    activity: Activity
    region: Region | None = None
    traffic: Traffic | None = None
    role: Role | None = None  # of the region's call

    def __post_init__(self) -> None:
        if self.region and not self.role:
            force_setattr(self, "role", role_by_name(self.region.call))


class Busiest(Struct, frozen=True, array_like=True):
    """The node's rank that spends the most time outside MPI. Shares are of the last few seconds, or steps."""

    rank: _Rank
    pid: int
    share: _Share
    alike: list[_Rank]  # the node's ranks that are nearly as busy, itself too
    preempted: bool
    probes: tuple[_Amount, _Amount, _Amount] | None  # the clock's nanoseconds, and units and memory a clock
    region: Region | None
    functions: Annotated[dict[_Name, _Share], Meta(max_length=TOP_FUNCTIONS)] = {}  # its top ones lately, outside MPI


class Links(Struct, frozen=True, array_like=True):
    """What the node's kernel says of the network. Addresses are those of other nodes."""

    address: _Name | None  # the node's own, on the busiest TCP connections of the job's owner
    port: Annotated[int, Meta(ge=0, lt=2**16)]  # on which it answers handshakes; 0 if none
    segments_a_second: _Amount
    retransmits: dict[_Name, tuple[_Amount, _Amount]]  # of the last few seconds, and the segments that were sent then
    round_trip_seconds: dict[_Name, _Amount]
    infiniband_errors: _Amount  # of the last few seconds
    infiniband_full_counters: _Amount = 0  # error counters that are at their maximum, and so hide new errors


class NodeSummary(Struct, frozen=True, kw_only=True, omit_defaults=True, rename=_WIRE_KEYS):
    """One node's part of one launch. It needs no earlier summary, so losing one costs little."""

    part: int  # tells it from the sender's others
    launch: _Name
    uid: int
    job_id: _Name
    step: _Name | None = None
    account: _Name | None = None
    run: _Name
    program: _Name
    size: Annotated[int, Meta(ge=1, le=MAX_JOB_SIZE)]
    ranks: list[tuple[_Rank, _Rank]]  # the first and last of each run of them
    nodes: _Name = ""  # the launch's, as a Slurm host list
    held_cores: Annotated[int, Meta(ge=0, le=2**40)] = 0  # by the whole launch, if its other nodes are like this one
    cpu_model: _Name = ""
    busy_cpus: _Rank = 0  # of the whole node; 0 if it is not known
    busiest: Busiest | None = None
    mean_share: _Share = 0.0  # that its ranks spend outside MPI
    step_seconds: _Amount = 0.0  # the longest that a rank has lately gone without finishing a call
    repeated_seconds: _Amount = 0.0  # the same, if it has happened twice
    peer_waits: dict[_Rank, _Share] = {}  # the most that a rank here waits for that rank elsewhere
    links: Links | None = None
    moved_ns: _Nanoseconds = 0  # when a rank last finished a call
    no_progress_since_ns: _Nanoseconds | None = None
    positions: list[RankPosition] | None = None  # while it makes no progress; left out if they have been sent lately
    open_ids: list[_Name] = []
    alerts: list[Alert] = []  # that opened, rose or closed; now and then the open ones again
    end: JobEnd | None = None
    so_far: bytes = b""  # if the judge asked for it: its end as far as it has come, in MessagePack


class Delivery(Struct, frozen=True):
    """Marks a report that its node keeps, and sends again, until a judge has stored it."""

    origin: _Name  # the sender that made it, which may be an earlier start of the daemon
    number: _Nanoseconds  # counts the origin's kept reports from 1
    after: _Nanoseconds = 0  # the number of the kept report before it, or 0 if the node holds none
    age_ns: _Nanoseconds = 0  # for how long it had waited when it was sent
    unix_ns: _Nanoseconds = 0  # when it was made
    lost: _Nanoseconds = 0  # kept reports that the origin had dropped by then


class NodeMessage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One message to the judge. Without a summary it says only that the node is there."""

    version: int
    host: _Name
    sender: _Name  # new at each start
    sequence: _Nanoseconds
    now_ns: _Nanoseconds
    unix_ns: _Nanoseconds
    summary: NodeSummary | None = None
    left_open: list[Alert] = []  # of a daemon that was killed, as the next one has closed them
    scheduled: ScheduledJob | None = None
    unwatched: Unwatched | None = None
    delivery: Delivery | None = None
    backlog: _Nanoseconds = 0  # kept reports that the node has yet to send
    wants_receipt: bool = False


class Receipt(Struct, frozen=True):
    """How far a judge has come with the kept reports of one origin."""

    origin: _Name
    taken: _Nanoseconds  # the node may send those after this number
    stored: _Nanoseconds  # and may forget those up to this one


class NodeRequest(Struct, frozen=True):
    """The judge asks a node to time handshakes with others for a while, or else how far a launch has come."""

    sender: str
    seconds: Annotated[float, Meta(gt=0, le=60)]
    targets: Annotated[list[tuple[_Name, Annotated[int, Meta(gt=0, lt=2**16)]]], Meta(max_length=4)]
    so_far_of: int | None = None  # the number of that launch's part


_decode = msgspec.msgpack.Decoder(NodeMessage).decode


def encode_report(report: NodeMessage) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(report))


def decode_report(payload: bytes) -> NodeMessage:
    try:
        unpacker = zlib.decompressobj()
        unpacked = unpacker.decompress(payload, MAX_UNPACKED_BYTES)
        if not unpacker.eof:
            raise ValueError(f"it is cut short, or over {MAX_UNPACKED_BYTES >> 20} MiB")
        report = _decode(unpacked)
    except (zlib.error, msgspec.DecodeError, ValueError, RecursionError) as error:
        raise MalformedReportError(str(error)) from error
    if not 1 <= report.version <= SUMMARY_VERSION:
        raise MalformedReportError(f"it has format {report.version}, and this release reads 1 to {SUMMARY_VERSION}")
    if report.unwatched and not 0 <= report.unwatched.uid < 2**32:
        raise MalformedReportError("it has a uid that no user can")
    if summary := report.summary:
        if not summary.ranks or not all(first <= last < summary.size for first, last in summary.ranks):
            raise MalformedReportError("its ranks are not the job's")
        if sum(last - first for first, last in summary.ranks) > 8192:
            raise MalformedReportError("it has more ranks than a node can")
        if not all(0 <= (one.uid or 0) < 2**32 for one in (summary, *summary.alerts, summary.end) if one):
            raise MalformedReportError("it has a uid that no user can")
    return report
