"""Which job ends, and which alerts, belong to one launch."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from rankwatch.records.alert import Alert
from rankwatch.records.profile import JobEnd
from rankwatch.records.times import Times, joined


@dataclass(slots=True)
class Launch:
    ends: list[JobEnd]  # of its nodes, or one from a judge
    alerts: list[Alert] = field(default_factory=list)

    def times(self) -> Times | None:
        """None unless every node has them, which an older daemon does not."""
        parts = [end.times for end in self.ends if end.times]
        return joined(parts) if len(parts) == len(self.ends) else None


def launches_of(ends: Iterable[JobEnd], alerts: Iterable[Alert] = ()) -> list[Launch]:
    """Under mpirun each node names the run differently, so the nth run of a program on each is taken for one launch."""
    seen: Counter[tuple[object, ...]] = Counter()
    groups = defaultdict(list)
    for number, end in enumerate(ends):
        whole = bool(end.hosts) or end.profile.ranks_read >= end.profile.ranks
        key = (end.uid, end.source, end.step, end.program, end.profile.ranks, number if whole else None)
        seen[*key, end.host] += 1
        groups[*key, seen[*key, end.host]].append(end)
    launches = [Launch(parts) for parts in groups.values()]
    spans = [(min(end.start for end in one.ends), max(end.end for end in one.ends)) for one in launches]
    runs = [{end.run for end in one.ends} for one in launches]
    for alert in alerts if launches else ():
        away = [
            (max(start - alert.start, alert.start - end, 0), alert.run not in own)
            for (start, end), own in zip(spans, runs, strict=True)
        ]
        launches[away.index(min(away))].alerts.append(alert)
    return launches
