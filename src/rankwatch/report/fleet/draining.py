"""Drains nodes through Slurm's `scontrol`. It never resumes one, nor touches one that is out of service already."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from rankwatch.records.errors import RankwatchError
from rankwatch.report.fleet.nodes import NodeRow

MARK = "rankwatch:"

_SECONDS = 30
_PLAIN = re.compile(r"\w[\w.-]*", re.ASCII)
_OUT_OF_SERVICE = re.compile("drain|down|fail", re.IGNORECASE)


def drain_times(marks: Path) -> dict[str, float]:
    """Each drain leaves an empty file named after its node, so that a node that was resumed is not drained again."""
    return {path.name: path.stat().st_mtime for path in marks.glob("*")}


def drain(rows: Sequence[NodeRow], most: int, marks: Path, dry_run: bool) -> Iterator[str]:
    """Yields what it does with each node that is advised. `most` counts those that earlier calls have drained too."""
    listing = _slurm("sinfo", "--noheader", "--Node", "--all", "--format=%N|%T|%E")
    nodes = {
        name: (state, reason)
        for name, state, reason in (line.split("|", 2) for line in listing.splitlines() if "|" in line)
    }
    taken = sum(bool(_OUT_OF_SERVICE.search(state)) and reason.startswith(MARK) for state, reason in nodes.values())
    for row in (row for row in rows if row.drain):
        name = next((one for one in (row.host, row.host.partition(".")[0]) if one in nodes), None)
        if not name or not _PLAIN.fullmatch(row.host):
            yield f"{row.host} is left alone: Slurm has no node of that name"
        elif _OUT_OF_SERVICE.search(nodes[name][0]):
            yield f"{name} is left alone: it is {nodes[name][0]} already ({nodes[name][1]})"
        elif taken >= most:
            yield f"{name} is left alone: --max-drained is {most}, and that many are drained"
        else:
            taken += 1
            what = row.reason if _PLAIN.fullmatch(row.reason) else "faults"
            reason = f"{MARK} {what} in {row.jobs} jobs, {row.core_hours:.3g} core-hours"
            if not dry_run:
                marks.mkdir(exist_ok=True)
                _slurm("scontrol", "update", f"NodeName={name}", "State=DRAIN", f"Reason={reason}")
                (marks / row.host).touch()
            yield f"{name} {'would be' if dry_run else 'is'} drained: {reason}"


def _slurm(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_SECONDS
        )
    except FileNotFoundError:
        raise RankwatchError(f"cannot find Slurm's {command[0]}; run this on a host that has it") from None
    except subprocess.TimeoutExpired:
        raise RankwatchError(f"{command[0]} gave no answer in {_SECONDS} s") from None
    if done.returncode:
        raise RankwatchError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
