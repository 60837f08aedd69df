"""How one node's part of a launch changed over the run."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rankwatch.records.alert import Region
from rankwatch.records.processes import Seconds

POINTS = 13

Held = Literal["communicators", "datatypes", "requests", "messages"]
HELD: tuple[Held, ...] = ("communicators", "datatypes", "requests", "messages")
"""In the order of a batch's `held`."""


class Pile(Struct, frozen=True):
    """What the ranks have made and not freed, or sent and not received, at evenly spaced moments."""

    counts: Annotated[list[Annotated[float, Meta(ge=-1e30, le=1e30)]], Meta(min_length=POINTS, max_length=POINTS)]
    gross: Annotated[float, Meta(ge=0, le=1e30)]  # the sum of the ranks' last counts, without their signs
    region: Region | None = None  # the call that most likely makes them


class Slowing(Struct, frozen=True):
    first_seconds: Annotated[float, Meta(gt=0, le=1e18)]  # of a step
    last_seconds: Seconds
    lost_seconds: Seconds  # against the first pace
    seconds: Seconds  # over which it grew
    region: Region  # that grew most


class Trends(Struct, frozen=True, omit_defaults=True):
    piles: dict[Held, Pile] = {}  # those that stay small are left out
    counts_messages: bool = False  # of all its ranks
    slowing: Slowing | None = None
    with_denormals: Slowing | None = None


Grows = Literal["step_seconds", "step_seconds_with_denormals", "communicators", "datatypes", "requests", "messages"]
_Amount = Annotated[float, Meta(ge=0)]


class Growing(Struct, frozen=True, kw_only=True):
    """Over all nodes, as a summary gives it."""

    what: Grows
    first: _Amount
    last: _Amount
    a_second: _Amount
    place: str | None
    lost_share: float | None = None  # of the run, against steps as quick as the first
