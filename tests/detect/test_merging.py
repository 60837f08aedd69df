"""Which findings belong in one alert."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from rankwatch.detect.alerting.alerts import JobAlerts
from rankwatch.detect.alerting.merging import Fault
from rankwatch.records.alert import Cause, Kind
from rankwatch.records.finding import Finding, Victim
from rankwatch.records.settings import DetectionSettings
from rigs.scenes import suspect


def finding(kind, rank=0, start=0, cause=Cause.UNKNOWN, culprit=None):
    return Finding(
        kind=kind, key=(kind, rank, start), victims=(Victim(rank, 100 + rank, 100 + rank),), start=start, end=start + 1,
        lost_seconds=0.5, cause=cause, culprit=culprit and suspect(culprit, rank, 0.5),
    )  # fmt: skip


def fault_of(first):
    return Fault("id", first.start, 0, first, [first])


HOG, SLOW = finding(Kind.TAKEN, cause=Cause.EXTERNAL, culprit=900), finding(Kind.SLOW)
CROWDED, STALLED = finding(Kind.CROWDED, cause=Cause.OWN_JOB), finding(Kind.STALLED, cause=Cause.IO)
PAIRS = {
    "one culprit on another rank": (HOG, finding(Kind.TAKEN, 1, 5, Cause.EXTERNAL, 900), True),
    "another culprit on the same rank": (HOG, finding(Kind.TAKEN, 0, 5, Cause.EXTERNAL, 800), True),
    "another culprit on another rank": (HOG, finding(Kind.TAKEN, 1, 0, Cause.EXTERNAL, 800), False),
    "slow together": (SLOW, finding(Kind.SLOW, 1, 0.5), True),
    "slow later": (SLOW, finding(Kind.SLOW, 1, 2), False),
    "slow beside a culprit": (HOG, SLOW, False),
    "a stall in a crowded job": (CROWDED, STALLED, False),
    "a later stall of another rank": (STALLED, finding(Kind.STALLED, 1, 5, Cause.IO), True),
    "the thread that crowds a job": (CROWDED, finding(Kind.TAKEN, 0, 0.5, Cause.OWN_JOB, 100), True),
    "a thread that turns up later": (CROWDED, finding(Kind.TAKEN, 0, 5, Cause.OWN_JOB, 100), False),
    "two hangs": (finding(Kind.STUCK), finding(Kind.STUCK, 1), False),
}


@pytest.mark.parametrize(("first", "second", "merged"), PAIRS.values(), ids=PAIRS)
def test_which_findings_are_one_fault(first, second, merged):
    assert fault_of(first).takes(second) == merged


def test_a_reported_fault_keeps_its_culprit_when_later_scans_show_none():
    (fault := fault_of(HOG)).renew({HOG.key: replace(HOG, cause=None, culprit=None, lost_seconds=2)})
    fault.absorb()
    assert (fault.cause, fault.lead.culprit, fault.lost_seconds) == ("external", HOG.culprit, 2)


@pytest.mark.parametrize(("cpu", "culprit", "ranks"), [(0, 900, [0, 1]), (1, 900, [0]), (0, 800, [0])])
def test_a_rank_that_lost_little_is_named_if_the_same_culprit_took_the_same_core(cpu, culprit, ranks):
    job = SimpleNamespace(uid=1, size=2, held_cores=1, run="run", job_id="1", step=None, account=None)
    alerts = JobAlerts(job, DetectionSettings(host="node"), lambda _: ("cpu", 1.0))
    little = replace(finding(Kind.TAKEN, 1, 0, Cause.EXTERNAL, culprit), cpu=cpu, tentative=True)
    list(alerts.advance([replace(HOG, cpu=0), little], 0))
    assert [alert.ranks for alert in alerts.advance([], 0)] == [ranks]
