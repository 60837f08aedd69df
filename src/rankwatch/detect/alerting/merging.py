"""A fault is the findings that belong in one alert."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import msgspec

from rankwatch.detect.alerting.rules import RULES, Merge
from rankwatch.observe.constants import LONG_GAP_SECONDS
from rankwatch.records.alert import MAX_REGIONS, Cause, Evidence, FaultType, Kind, Region, Severity
from rankwatch.records.finding import Finding
from rankwatch.wording.findings import ADVICE, phrases_of

OWN_CAUSES = (Cause.OWN_JOB, Cause.QUOTA, Cause.IO)

_NOWHERE = {"module": "?", "offset": 0, "path": None, "source": None, "detail": None}


@dataclass(slots=True, eq=False)
class Fault:
    id: str
    start: float
    clock_offset: float  # from monotonic to Unix time, fixed so that a step of the clock cannot bend the interval
    lead: Finding  # the one that lost most, of those whose culprit was sought or whose node is blamed, if any
    growing: list[Finding] = field(default_factory=list)
    ranks: set[int] = field(default_factory=set)
    cpus: set[int | None] = field(default_factory=set)  # of the findings that have ended
    end: float = 0.0
    lost_by_ended: float = 0.0
    crowded: bool = False
    severity_sent: Severity | None = None

    @property
    def cause(self) -> Cause:
        return self.lead.cause or Cause.UNKNOWN

    @property
    def lost_seconds(self) -> float:
        return self.lost_by_ended + sum(finding.lost_seconds for finding in self.growing)

    def takes(self, finding: Finding) -> bool:
        lead, later = self.lead, finding.start - self.start
        if (RULES[finding.kind].type is FaultType.SLOW) != (RULES[lead.kind].type is FaultType.SLOW):
            return False
        if Merge.NEVER in (RULES[finding.kind].merge, RULES[lead.kind].merge):
            return False
        if finding.cause in OWN_CAUSES or self.cause in OWN_CAUSES:
            if finding.cause != self.cause:
                return False
            # A thread that turns up later in a crowded job is another matter.
            if RULES[finding.kind].merge is Merge.ALWAYS or later < LONG_GAP_SECONDS:
                return True
        if finding.kind is not lead.kind:
            return False
        same_rank = any(finding.victims[0].pid == other.victims[0].pid for other in self.growing)
        match RULES[finding.kind].merge:
            case Merge.SAME_CULPRIT:
                same_culprit = finding.culprit and lead.culprit and finding.culprit.pid == lead.culprit.pid
                return bool(same_culprit) or same_rank
            case Merge.SAME_START:
                return abs(later) < LONG_GAP_SECONDS or same_rank
            case merge:
                return merge is Merge.ALWAYS

    def explains(self, finding: Finding) -> bool:
        """Whether the same culprit took the same core from it, so that it counts however little it lost."""
        theirs, own = finding.culprit, self.lead.culprit
        return bool(theirs and own and (theirs.tid, finding.cpu) == (own.tid, self.lead.cpu)) and self.takes(finding)

    def renew(self, findings: Mapping[object, Finding]) -> None:
        """Takes this tick's findings, by key. One that its finder no longer gives has ended."""
        self.growing = [findings.get(one.key) or replace(one, ended=True) for one in self.growing]
        self._lead_by(next((one for one in self.growing if one.key == self.lead.key), self.lead))

    def absorb(self) -> None:
        for finding in self.growing:
            if RULES[finding.kind].merge is Merge.NEVER:  # it is all of the fault, and may have changed its mind
                self.ranks.clear()
            self.ranks.update(victim.rank for victim in finding.victims)
            self.crowded |= finding.kind is Kind.CROWDED
            self.start, self.end = min(self.start, finding.start), max(self.end, finding.end)
            if finding.ended:
                self.cpus.add(finding.cpu)
                self.lost_by_ended += finding.lost_seconds
        self._lead_by(max([self.lead, *self.growing], key=_weight))
        self.growing = [finding for finding in self.growing if not finding.ended]

    def evidence(self) -> Evidence:
        lead = self.lead
        share = lead.lost_seconds / len(lead.victims) / max(lead.end - lead.start, 1e-9)
        regions = _grouped(lead.regions)
        if len(regions) > MAX_REGIONS:
            regions = _grouped(msgspec.structs.replace(region, **_NOWHERE) for region in regions)
        return Evidence(
            finding=Kind.CROWDED if self.crowded else lead.kind,
            share=round(min(share, 1.0), 2),
            regions=regions[:MAX_REGIONS],
            reason=lead.reason,
            measurements={name: float(f"{value:.3g}") for name, value in lead.measurements.items()},
            advice=lead.reason and (ADVICE.get(lead.reason) or phrases_of(lead.kind).advice),
            verdict=lead.verdict,
            others=list(lead.others[:MAX_REGIONS]),
            hosts=list(lead.hosts),
        )

    def _lead_by(self, finding: Finding) -> None:
        """A fault that has been reported keeps its cause, even if later scans no longer show one."""
        if not finding.cause:
            finding = replace(finding, kind=self.lead.kind, cause=self.lead.cause, culprit=self.lead.culprit)
        self.lead = finding


def _weight(finding: Finding) -> tuple[bool, bool, float]:
    return bool(finding.core_loss), finding.cause is Cause.NODE, finding.lost_seconds


def _grouped(regions: Iterable[Region]) -> list[Region]:
    """The rarest first, since the odd rank out is the likeliest cause."""
    groups = defaultdict(list)
    for region in regions:
        groups[region.where, region.call, region.module, region.offset, region.source, region.detail].append(region)
    joined = [
        msgspec.structs.replace(group[0], ranks=sorted(rank for one in group for rank in one.ranks))
        for group in groups.values()
    ]
    return sorted(joined, key=lambda region: (len(region.ranks), region.ranks))
