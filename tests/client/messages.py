"""Alerts and job ends to publish."""

from msgspec.structs import replace

from rankwatch.records.alert import Alert, Culprit
from rankwatch.records.profile import JobEnd, Profile

_ALERT = Alert(
    id="", state="open", type="cpu", cause="external", severity="info", confidence=0.9, host="n042", job_id="81234",
    rank=1, ranks=[1], pid=4711, cpu=1, start=1.8e9, end=None, lost_seconds=0.5, abnormality=9.0,
    culprit=Culprit(5120, 5120, "updatedb", 0),
)  # fmt: skip
JOB_END = JobEnd(
    host="n042", job_id="81234", run="r", uid=1000, program="solver", application=None, start=1.8e9, end=1.8e9 + 9,
    finalized=True, faults=0, lost_seconds=0.0, events=9, events_dropped=0, profile=Profile(2, 2, 9.0, {}),
)  # fmt: skip


def alert(name, **changes):
    return replace(_ALERT, id=name, **changes)


def closed(name):
    return alert(name, state="closed", end=1.8e9 + 1)
