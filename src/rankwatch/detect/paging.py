"""Which faults should wake someone."""

from fnmatch import fnmatchcase

from rankwatch.detect.faults import Fault
from rankwatch.records.inputs import Suspect
from rankwatch.records.settings import DetectionSettings

_COMM_LENGTH = 15  # the kernel keeps no more of a name


def pages(fault: Fault, settings: DetectionSettings) -> bool:
    blame, lost_seconds, seconds = fault.blame, fault.lost_seconds, fault.end - fault.start
    if fault.lead.finding in ("stuck", "deadlock"):
        return seconds >= settings.hang_page_seconds
    if fault.lead.finding == "slow":
        return seconds >= settings.slow_page_seconds and lost_seconds >= settings.page_lost_seconds
    if blame.cause != "external" or lost_seconds < settings.page_lost_seconds:
        return False
    return not (blame.taker and _is_ignored(blame.taker.latest, settings))


def _is_ignored(suspect: Suspect, settings: DetectionSettings) -> bool:
    return (
        suspect.uid in settings.ignored_uids
        or any(
            fnmatchcase(suspect.comm, name) or suspect.comm == name[:_COMM_LENGTH] for name in settings.ignored_names
        )
        or any(fnmatchcase(f"{suspect.cgroup}/", f"/{cgroup.strip('/')}/*") for cgroup in settings.ignored_cgroups)
    )
