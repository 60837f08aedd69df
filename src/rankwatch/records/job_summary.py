"""The answer about one job, as `run --summary` writes it. docs/summary.md describes every field."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from rankwatch.records.alert import Alert
from rankwatch.records.errors import RankwatchError
from rankwatch.records.times import Row

JOB_SUMMARY_VERSION = 1
MAX_SUMMARY_CHARACTERS = 64 << 20

_Amount = Annotated[float, Meta(ge=0, le=1e24)]


class Efficiency(Struct, frozen=True):
    """As the POP project defines them."""

    load_balance: float
    communication: float
    parallel: float


class Use(Struct, frozen=True, kw_only=True):
    """One part of the job's core time."""

    name: Literal["useful", "imbalance", "communication", "fault", "unseen"]
    core_seconds: _Amount
    share: float
    what: str
    rank: int | None = None
    place: str | None = None
    advice: str | None = None
    alert_id: str | None = None  # these two are of a fault
    delay_seconds: _Amount | None = None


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
    schema: int = JOB_SUMMARY_VERSION
    job_id: str
    program: str
    user: str | None
    verdict: str
    ranks: Annotated[int, Meta(ge=1)]
    launches: int
    finalized: bool
    run_seconds: Annotated[float, Meta(gt=0, le=1e24)]
    core_seconds: Annotated[float, Meta(gt=0, le=1e24)]
    delay_seconds: _Amount
    lost_core_hours: _Amount
    efficiency: Efficiency
    parts: list[Use]
    unwatched: list[str]
    mpi_calls: _Amount
    mpi_bytes: _Amount
    regions: list[NamedRegion]
    nodes: Annotated[list[NodeUse], Meta(min_length=1)]
    alerts: list[Alert]
    timeline: Timeline

    def core_seconds_of(self, name: str) -> float:
        return sum(part.core_seconds for part in self.parts if part.name == name)


def summary_json(summary: JobSummary) -> bytes:
    return msgspec.json.format(msgspec.json.encode(summary)) + b"\n"


def read_summary(path: Path) -> JobSummary:
    class Versioned(Struct):
        schema: int

    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_SUMMARY_CHARACTERS + 1)
    try:
        if len(text) > MAX_SUMMARY_CHARACTERS:
            raise ValueError(f"it is over {MAX_SUMMARY_CHARACTERS >> 20} MiB")
        if (version := msgspec.json.decode(text, type=Versioned).schema) > JOB_SUMMARY_VERSION:
            raise RankwatchError(f"{path} has format {version}, and this release reads {JOB_SUMMARY_VERSION}; upgrade")
        return msgspec.json.decode(text, type=JobSummary)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise RankwatchError(f"{path} is not a summary from `rankwatch run --summary`: {error}") from None
