"""Which of the scheduler's jobs a process belongs to."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from rankwatch.records.launch_setting import Scheduler
from rankwatch.sources import cgroups, procfs

# Slurm comes first, since it also sets PBS_JOBID, and Flux last, since it runs inside the others' jobs.
JOB_VARIABLES: dict[Scheduler, str] = {
    "slurm": "SLURM_JOB_ID",
    "pbs": "PBS_JOBID",
    "lsf": "LSB_JOBID",
    "flux": "FLUX_JOB_ID",
}
STARTERS = ("slurmstepd", "pbs_mom", "sbatchd")  # the schedulers' daemons that fork a job's tasks

_CGROUP = re.compile(
    r".*?(?:slurm[^/]*/(?:uid_\d+/)?job_(\d+)|/pbs[^/]*/(?:jobid/)?(\d[^/]*)|/lsf/[^/]+/job\.([\d\[\]]+)[^/]*"
    r"|slurmstepd\.scope/s[0-9A-Z]{13})"  # from Slurm 26.05 on, the name is the job's SLUID, and lacks its id
)
_STEP_TITLE = re.compile(rb"slurmstepd: \[(\d+)\.(\w+)")
_VARIABLE = re.compile(rb"\0(%s)=([^\0]{1,128})" % "|".join(JOB_VARIABLES.values()).encode())
_LSF_ELEMENT = re.compile(rb"\0LSB_JOBINDEX=([1-9]\d{0,9})")


def job_ids(pid: int, ancestors: Mapping[int, str], environment: bytes) -> list[str]:
    """As its cgroups, its slurmstepd and its environment give them. The last is empty unless it may be read."""
    found = cgroup_jobs(pid)
    for ancestor in (ancestor for ancestor, name in ancestors.items() if name == "slurmstepd"):
        with suppress(OSError):
            if step := slurm_step(ancestor):
                found.add(step[0])
    element = _LSF_ELEMENT.search(environment)
    for name, value in _VARIABLE.findall(environment):
        whole = b"%s[%s]" % (value, element[1]) if element and name == b"LSB_JOBID" else value
        found.add(whole.decode(errors="replace").replace("ƒ", "f"))
    return sorted(found)


def cgroup_jobs(pid: int) -> set[str]:
    found = set()
    for match in filter(None, map(_CGROUP.match, procfs.cgroups(pid).values())):
        with suppress(OSError):
            found.add(match[match.lastindex] if match.lastindex else _slurm_job_in(match[0]))
    return found


@lru_cache(maxsize=1024)
def _slurm_job_in(cgroup: str) -> str:
    """By the title of one of the job's slurmstepds. Raises OSError if it has none, so that this is not remembered."""
    for members in (cgroups.ROOT / cgroup[1:]).glob("step_*/slurm/cgroup.procs"):
        with suppress(OSError):
            for step in filter(None, map(slurm_step, map(int, members.read_text().split()))):
                return step[0]
    raise ProcessLookupError(cgroup)


def job_cgroup(path: str) -> str | None:
    """The part of a cgroup's path that ends at a job's own cgroup."""
    return match[0] if (match := _CGROUP.match(path)) else None


def slurm_step(slurmstepd: int) -> tuple[str, str] | None:
    """Its job and its step. None unless it is root's, since a user could forge the title, or stall the read."""
    found = _STEP_TITLE.search(procfs.title(slurmstepd)) if procfs.real_uid(slurmstepd) == 0 else None
    return (os.fsdecode(found[1]), os.fsdecode(found[2])) if found else None
