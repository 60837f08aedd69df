"""The paper's features. Most move with the machine, the job's size or its length. What is not known is zero."""

from collections.abc import Iterator

from rankwatch.fingerprint.calls import GROUPS, POLLS, STEADY, short
from rankwatch.records.profile import CallTotal, Profile, Spread


def paper_features(profile: Profile) -> dict[str, float]:
    usage, calls = profile.usage, profile.calls
    wall = usage.wall_seconds.total if usage.wall_seconds else profile.wall_seconds * profile.ranks_read
    mpi = sum(total.seconds for total in calls.values())
    features = {"wall:MPI": _ratio(mpi, wall), "gflops:": usage.gflops.total if usage.gflops else 0.0}
    for name, spread in (("user code", usage.user_seconds), ("the kernel", usage.system_seconds)):
        features[f"wall:{name}"] = _ratio(spread.total, wall) if spread else 0.0
    for name, spread in (
        ("wall time", usage.wall_seconds),
        ("user time", usage.user_seconds),
        ("system time", usage.system_seconds),
        ("MPI time", usage.mpi_seconds),
        ("flop rate", usage.gflops),
        ("memory", usage.memory_bytes),
    ):
        features[f"range:{name}"] = _relative_range(spread, profile.ranks_read)
    for name, totals in _subjects(calls):
        seconds = sum(total.seconds for total in totals)
        features[f"count:{name}"] = sum(total.count for total in totals)
        features[f"seconds:{name}"] = seconds
        features[f"mpi:{name}"] = _ratio(seconds, mpi)
        features[f"wall:{name}"] = _ratio(seconds, wall)
    return features


def _subjects(calls: dict[str, CallTotal]) -> Iterator[tuple[str, list[CallTotal]]]:
    for group, pattern in GROUPS.items():
        yield group, [total for call, total in calls.items() if pattern.fullmatch(call)]
    for call in STEADY + POLLS:
        if call in calls:
            yield short(call), [calls[call]]


def _relative_range(spread: Spread | None, ranks: int) -> float:
    return _ratio((spread.most - spread.least) * ranks, spread.total) if spread else 0.0


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0
