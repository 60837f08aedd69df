"""What a job did, and the message that ends it."""

from collections.abc import Iterable

from msgspec import Struct

MAX_COUNT = 2**64 - 1  # msgpack holds no more, and a sum of what senders claim could be


class CallTotal(Struct, frozen=True):
    count: int
    seconds: float
    bytes: int


class Profile(Struct, frozen=True):
    """Counts and seconds are sums over the `ranks_read` ranks; `wall_seconds` is the slowest one's."""

    ranks: int
    ranks_read: int
    wall_seconds: float
    calls: dict[str, CallTotal]


class JobEnd(Struct, frozen=True, kw_only=True):
    """One node's part of one run."""

    schema: int = 1
    host: str
    job_id: str
    run: str
    uid: int
    program: str
    application: str | None  # whose trained model watched it
    start: float
    end: float
    finalized: bool  # false if a rank died inside MPI
    faults: int
    lost_seconds: float
    events: int
    events_dropped: int
    profile: Profile


def add_calls(totals: Iterable[tuple[str, CallTotal]]) -> dict[str, CallTotal]:
    sums: dict[str, CallTotal] = {}
    for name, total in totals:
        so_far = sums.get(name, CallTotal(0, 0.0, 0))
        count, size = min(so_far.count + total.count, MAX_COUNT), min(so_far.bytes + total.bytes, MAX_COUNT)
        sums[name] = CallTotal(count, so_far.seconds + total.seconds, size)
    return dict(sorted(sums.items()))
