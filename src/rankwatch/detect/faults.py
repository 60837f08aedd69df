"""A fault is the episodes that belong in one alert."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from rankwatch.detect.episodes import Episode
from rankwatch.detect.evidence import Blame
from rankwatch.records.alert import Evidence, Region

MAX_REGIONS = 12
OWN_CAUSES = ("own_job", "quota", "io")

_TOGETHER_SECONDS = 1.0
_FINDINGS = {"quota": "throttled", "io": "stalled"}


@dataclass(slots=True, eq=False)
class Fault:
    id: str
    start: float
    clock_offset: float  # from monotonic to Unix time, fixed so that a step of the clock cannot bend the period
    lead: Episode  # the one that lost most, of those with a culprit if any has one
    blame: Blame
    growing: list[Episode] = field(default_factory=list)
    ranks: set[int] = field(default_factory=set)
    cpus: set[int] = field(default_factory=set)
    end: float = 0.0
    lost_by_ended: float = 0.0
    crowded: bool = False
    severity_sent: str | None = None

    def takes(self, episode: Episode) -> bool:
        """Ranks that share a culprit are one fault, and so are the threads of one rank, and a job's own doing."""
        cause, together = episode.blame.cause if episode.blame else "unknown", episode.start - self.start
        if cause in OWN_CAUSES or self.blame.cause in OWN_CAUSES:
            if cause != self.blame.cause:
                return False
            # A thread that turns up later in a crowded job is another matter.
            if cause != "own_job" or episode.finding == "crowded" or together < _TOGETHER_SECONDS:
                return True
        if episode.finding != self.lead.finding:
            return False
        if episode.finding != "taken":
            return episode.finding == "slow" and abs(together) < _TOGETHER_SECONDS
        if episode.culprit_pid is not None and episode.culprit_pid == self.lead.culprit_pid:
            return True
        return any(episode.ranks[0] is other.ranks[0] for other in self.growing)

    def absorb(self) -> None:
        for episode in self.growing:
            self.ranks.update(rank.rank for rank in episode.ranks)
            self.crowded |= episode.finding == "crowded"
            if episode.ended:
                self.cpus.add(episode.cpu)
            self.start, self.end = min(self.start, episode.start), max(self.end, episode.end)
            self.lost_by_ended += episode.lost_seconds if episode.ended else 0.0
        self.lead = max([self.lead, *self.growing], key=lambda one: (one.finding == "taken", one.lost_seconds))
        self.blame = self.lead.blame or self.blame
        self.growing = [episode for episode in self.growing if not episode.ended]

    @property
    def lost_seconds(self) -> float:
        return self.lost_by_ended + sum(episode.lost_seconds for episode in self.growing)

    def evidence(self) -> Evidence:
        lead = self.lead
        share = lead.lost_seconds / len(lead.ranks) / max(lead.end - lead.start, 1e-9)
        regions = _grouped(lead.regions)
        if len(regions) > MAX_REGIONS:
            regions = _grouped(replace(region, module="?", offset=0, path=None) for region in regions)
        finding = "crowded" if self.crowded else _FINDINGS.get(self.blame.cause, lead.finding)
        return Evidence(finding, round(min(share, 1.0), 2), regions[:MAX_REGIONS])


def _grouped(regions: Iterable[Region]) -> list[Region]:
    """The rarest first, since the odd rank out is the likeliest cause."""
    groups = defaultdict(list)
    for region in regions:
        groups[region.where, region.call, region.module, region.offset].append(region)
    joined = [replace(group[0], ranks=sorted(rank for one in group for rank in one.ranks)) for group in groups.values()]
    return sorted(joined, key=lambda region: (len(region.ranks), region.ranks))
