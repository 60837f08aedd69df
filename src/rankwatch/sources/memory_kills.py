"""How many processes the kernel has killed for memory in one cgroup. The node's count would include other jobs' kills.

`run`'s first process uses this, so it must import nothing that is large.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")


def kill_counter(pid: int) -> Path | None:
    """The file that counts the kills in a process's memory cgroup. None if there is none, or the process has gone."""
    with suppress(OSError):
        return counter_among(os.fsdecode(Path(f"/proc/{pid}/cgroup").read_bytes()), _ROOT)
    return None


def counter_among(cgroups: str, root: Path) -> Path | None:
    """`cgroups` is the text of /proc/PID/cgroup."""
    if version_1 := re.search(r"^\d+:(?:\w+,)*memory(?:,\w+)*:/(.*)", cgroups, re.MULTILINE):
        own = root / "memory" / version_1[1] / "memory.oom_control"
        return own if own.exists() else root / "memory/memory.oom_control"  # a container has its own as the root
    # Version 2 counts a kill at every level above too. Slurm removes a step's cgroups at its end, but not the job's.
    if not (version_2 := re.search(r"^0::/(.*?/(?:job_\d+|s[0-9A-Z]{13})(?=/)|.*)", cgroups, re.MULTILINE)):
        return None
    files = (root / level / "memory.events" for level in (Path(version_2[1]), *Path(version_2[1]).parents))
    return next(filter(Path.exists, files), None)


def memory_kills(counter: Path | None) -> int:
    with suppress(OSError):
        if counter and (found := re.search(rb"\noom_kill (\d+)", counter.read_bytes())):
            return int(found[1])
    return 0
