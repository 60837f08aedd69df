"""A slow link: every rank waits, so that nobody is late, and one node or pair stands out in what the network shows.

That every rank waits proves nothing by itself, since it is the nature of some codes and phases.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from rankwatch.judge.core.labels import Run
from rankwatch.judge.core.node_state import NodeState
from rankwatch.records.alert import Cause, Kind
from rankwatch.records.finding import Finding, Victim
from rankwatch.records.node_summary import NodeRequest

Pair = frozenset[str]  # of hosts


@dataclass(frozen=True, slots=True)
class SlowLinkRule:
    min_wait_share: float = 0.1  # of its time that the job's busiest rank spends in MPI
    min_lost_share: float = 0.05  # more than it did while the links were sound
    min_seconds: float = 3.0
    steady_share: float = 0.6
    max_gap_seconds: float = 4.0  # τ; losses come at random
    carrying_segments: float = 10.0  # a second; with fewer, MPI uses another fabric than TCP
    slow_round_trip_seconds: float = 0.001  # no sound cluster network takes as long
    round_trip_ratio: float = 4.0  # against the job's quickest link
    min_retransmits: float = 3.0
    min_retransmit_share: float = 0.002
    full_counter_errors: float = 100.0  # what a full InfiniBand counter weighs against the errors of other nodes
    common_share: float = 0.75  # of the bad pairs that one host must be in, to be named alone
    mutual_share: float = 0.08  # of the time that a node and its neighbours wait for each other
    mutual_ratio: float = 3.0  # against the median node
    runner_up_ratio: float = 1.15  # and against the next, which is a neighbour
    first_seconds: float = 4.0  # of a job, in which its links are timed in any case
    timing_seconds: float = 6.0  # for which an RTT request holds


RULE = SlowLinkRule()

_OLD_ERRORS = "its errors are old; reset its counters with `perfquery -R` to see"

_Evidence = tuple[Counter[Pair], dict[str, float]]


class SlowLink:
    """Of one job."""

    def __init__(self) -> None:
        self._run: Run | None = None
        self._votes: Counter[Pair] = Counter()
        self._sent: Finding | None = None
        self._usual_wait: float | None = None
        self._quickest = float("inf")
        self._requested_at = -float("inf")
        self._waits = False
        self._sound_seconds = 0.0

    def step(
        self, parts: Sequence[NodeState], part_of: Mapping[int, NodeState], now: float, seconds: float
    ) -> list[Finding]:
        """`parts` is empty unless all of them are moving."""
        wait = 1 - max((part.summary.busiest.share for part in parts if part.summary.busiest), default=1.0)
        self._waits = wait >= RULE.min_wait_share
        over_tcp = _over_tcp(parts)
        bad, measurements = self._by_tcp(parts) if over_tcp else self._by_errors(parts, wait)
        if not over_tcp and "infiniband_errors" not in measurements and self._waits:
            mutual = _by_mutual_waits(parts, part_of)
            bad, measurements = mutual if mutual[0] else (bad, measurements)
        # Mutual waits need no usual share, since they are compared with the other nodes' at the same moment.
        lost = measurements.get("mutual_wait_share") or wait - min(self._usual_wait or 0.0, wait)
        if self._waits and lost >= RULE.min_lost_share and _named(bad):
            self._run = self._run or Run()
            self._run.add(now, seconds, measurements | {"lost": lost})
            self._run.confirm(RULE.min_seconds, RULE.steady_share)
            self._votes.update(bad)
            if self._run.confirmed and (hosts := _named(self._votes)):
                self._sent = _finding(self._run, hosts, parts, len(part_of))
        timed = not over_tcp or all(part.summary.links and part.summary.links.round_trip_seconds for part in parts)
        sound = bool(parts) and not bad and not self._run and (timed or not self._waits)
        self._sound_seconds = self._sound_seconds + seconds if sound else 0.0
        if self._sound_seconds >= RULE.min_seconds:  # a link that is slow from the start must not become the usual
            self._usual_wait = wait if self._usual_wait is None else 0.9 * self._usual_wait + 0.1 * wait
        if self._run and self._run.has_ended(now, RULE.max_gap_seconds):
            return self.end()
        return [self._sent] if self._sent else []

    def end(self) -> list[Finding]:
        sent, self._sent, self._run, self._votes = self._sent, None, None, Counter()
        return [replace(sent, ended=True)] if sent else []

    def requests(self, parts: Sequence[NodeState], now: float) -> list[NodeRequest]:
        """Each node times the next one and the one opposite, so that each is in at least two pairs."""
        first = self._requested_at < 0
        if now - self._requested_at < RULE.timing_seconds - 2 or not (first or self._waits) or not _over_tcp(parts):
            return []
        ends = [
            (part, (one.address, one.port))
            for part in parts
            if (one := part.summary.links) and one.address and one.port
        ]
        if len({address for _, (address, _) in ends}) < max(len(parts), 2):
            return []
        self._requested_at, count = now, len(ends)
        seconds = RULE.timing_seconds if self._waits else RULE.first_seconds
        return [
            NodeRequest(part.sender, seconds, [ends[(at + ahead) % count][1] for ahead in sorted({1, count // 2})])
            for at, (part, _) in enumerate(ends)
        ]

    def _by_tcp(self, parts: Sequence[NodeState]) -> _Evidence:
        hosts = {links.address: part.host for part in parts if (links := part.summary.links)}
        trips: dict[Pair, float] = {}
        losses: dict[Pair, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for part in parts:
            if links := part.summary.links:
                for address in links.round_trip_seconds.keys() & hosts:
                    pair, trip = frozenset([part.host, hosts[address]]), links.round_trip_seconds[address]
                    trips[pair] = max(trips.get(pair, 0.0), trip)
                for address in links.retransmits.keys() & hosts:
                    for column, count in enumerate(links.retransmits[address]):
                        losses[frozenset([part.host, hosts[address]])][column] += count
        self._quickest = min([self._quickest, *trips.values()])
        # Two nodes have no other link to be compared with.
        limit = max(RULE.slow_round_trip_seconds, RULE.round_trip_ratio * self._quickest if len(parts) > 2 else 0.0)
        slow = {pair: trip for pair, trip in trips.items() if trip >= limit}
        lossy = {
            pair: min(again / max(sent, 1), 1.0)
            for pair, (again, sent) in losses.items()
            if again >= max(RULE.min_retransmits, RULE.min_retransmit_share * sent)
        }
        measurements = {"round_trip_seconds": median(slow.values())} if slow else {}
        measurements |= {"usual_round_trip_seconds": self._quickest} if slow and self._quickest < limit else {}
        measurements |= {"retransmit_share": median(lossy.values())} if lossy else {}
        return Counter(slow.keys() | lossy.keys()), measurements

    def _by_errors(self, parts: Sequence[NodeState], wait: float) -> _Evidence:
        """A few errors are common and harmless, so they count only once the job waits more than it did."""
        errors = {
            part: one.infiniband_errors + RULE.full_counter_errors * bool(one.infiniband_full_counters)
            for part in parts
            if (one := part.summary.links) and _port_counts(part)
        }
        if not errors or self._usual_wait is None or wait - self._usual_wait < 2 * RULE.min_lost_share:
            return Counter(), {}
        worst = max(errors, key=errors.__getitem__)
        alone = errors[worst] >= RULE.common_share * sum(errors.values())
        return (Counter([frozenset([worst.host])]), _port_counts(worst)) if alone else (Counter(), {})


def _port_counts(part: NodeState) -> dict[str, float]:
    links = part.summary.links
    counts = {name: getattr(links, name) for name in ("infiniband_errors", "infiniband_full_counters") if links}
    return {name: count for name, count in counts.items() if count}


def _over_tcp(parts: Sequence[NodeState]) -> bool:
    rates = [part.summary.links.segments_a_second if part.summary.links else 0.0 for part in parts]
    return bool(rates) and median(rates) >= RULE.carrying_segments


def _by_mutual_waits(parts: Sequence[NodeState], part_of: Mapping[int, NodeState]) -> _Evidence:
    """If one side is late, only the other waits. Both wait if the transfer is slow."""
    waits: dict[NodeState, dict[NodeState, float]] = defaultdict(dict)
    for part in parts:
        for peer, share in part.summary.peer_waits.items():
            if other := part_of.get(peer):
                waits[part][other] = max(waits[part].get(other, 0.0), share)
    # Where exchanges take turns, waits ripple on from a slow link's neighbours, but only in some directions.
    scores = {}
    for part, peers in waits.items():
        mutual = sorted(min(share, waits.get(other, {}).get(part, 0.0)) for other, share in peers.items())
        scores[part] = fmean(mutual[: (len(mutual) + 1) // 2])
    if len(scores) < 3:
        return Counter(), {}
    *_, runner_up, worst = sorted(scores, key=scores.__getitem__)
    limit = max(
        RULE.mutual_share, RULE.mutual_ratio * median(scores.values()), RULE.runner_up_ratio * scores[runner_up]
    )
    # A master and its workers wait for each other too, but they compute in turns, and so for different shares.
    usual = median(part.summary.mean_share for part in parts)
    if scores[worst] < limit or not 0.8 * usual <= worst.summary.mean_share <= 1.25 * usual:
        return Counter(), {}
    return Counter([frozenset([worst.host])]), {"mutual_wait_share": scores[worst]} | _port_counts(worst)


def _named(pairs: Counter[Pair]) -> tuple[str, ...]:
    """The host that the bad pairs have in common, or the one bad pair. None stands out if they are everywhere."""
    hosts: Counter[str] = Counter()
    for pair, votes in pairs.items():
        hosts.update(dict.fromkeys(pair, votes))
    common = sorted(host for host, votes in hosts.items() if votes >= RULE.common_share * pairs.total())
    worst = max((hosts[host] for host in common), default=0)
    return tuple(host for host in common if hosts[host] == worst)


def _finding(run: Run, hosts: tuple[str, ...], parts: Sequence[NodeState], size: int) -> Finding:
    ranks = [rank for part in parts if part.host in hosts for rank in part.ranks()]
    measurements = {name: run.mean(name) for name in run.sums if name != "lost"}
    # Either hint alone has a harmless explanation: uneven traffic, or a counter that filled up long ago.
    hints = {"mutual_wait_share", "infiniband_full_counters"}
    measured = bool(measurements.keys() - hints) or hints <= measurements.keys()
    doubt = "the job sends much more through it" if "mutual_wait_share" in measurements else _OLD_ERRORS
    link = f"The link of {hosts[0]}" if len(hosts) == 1 else f"The link between {hosts[0]} and {hosts[1]}"
    return Finding(
        kind=Kind.SLOW_LINK,
        key=(Kind.SLOW_LINK.value, run.start),
        victims=tuple(Victim(rank, 0, 0) for rank in ranks or [0]),
        hosts=hosts,
        start=run.start,
        end=run.end,
        lost_seconds=run.sums["lost"] * len(ranks),
        cause=Cause.NETWORK if measured else Cause.UNKNOWN,
        verdict=f"{link} is slow." if measured else f"{link} seems slow, unless {doubt}.",
        measurements=measurements
        | {"delay_seconds": run.sums["lost"], "waiting_core_seconds": run.sums["lost"] * size},
    )
