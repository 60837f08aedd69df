"""How a culprit behaved, as the features from which the model gives the fault's type."""

import math
import statistics

from rankwatch.detect.diagnose.culprit import Scans, SuspectTotals
from rankwatch.detect.state.jobs import Job

CORE_FEATURES = ("core_system_share", "core_softirq_share")
CULPRIT_FEATURES = ("system_share", "page_faults_a_second", "resident_bytes")
PRIVILEGED_FEATURES = ("sockets", "anonymous_working_set", "working_set")
FEATURES = CORE_FEATURES + CULPRIT_FEATURES + PRIVILEGED_FEATURES


def features(job: Job, scans: Scans, culprit: SuspectTotals | None) -> dict[str, float]:
    """What is not known is left out."""
    known = {}
    if scans.accounted:
        known["core_system_share"] = scans.system / scans.accounted
        known["core_softirq_share"] = scans.softirq / scans.accounted
    if not culprit:
        return known
    ticked = culprit.user_seconds + culprit.system_seconds
    known["system_share"] = culprit.system_seconds / ticked if ticked else math.nan
    known["page_faults_a_second"] = culprit.page_faults / culprit.run_seconds if culprit.run_seconds else math.nan
    # A thread inside a rank shares the rank's memory and sockets, which say nothing about it.
    if culprit.latest.pid not in job.ranks:
        known["resident_bytes"] = culprit.resident_bytes
        known["sockets"] = math.nan if culprit.sockets is None else culprit.sockets
    if sets := list(culprit.working_sets):
        sets = sets[-1:] if sets[-1].growing else sets
        known["anonymous_working_set"] = statistics.median(one.anonymous_bytes for one in sets)
        known["working_set"] = statistics.median(one.total_bytes for one in sets)
    return known
