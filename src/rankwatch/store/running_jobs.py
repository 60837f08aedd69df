"""What the job folder holds of running launches: `user-UID/job-ID/HOST+running.jsonl`, which its node replaces.

A file has each launch's last two ends so far, so that a reader finds one moment that all nodes have reported.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from rankwatch.files.drafts import Draft
from rankwatch.records.entries import RUNNING_TOPICS, Accounted
from rankwatch.records.profile import JobEnd
from rankwatch.store.job_folder import RUNNING_SUFFIX, encoded_line, file_name, make_job_folder, read_running

_SAME_MOMENT_SECONDS = 2.0  # less than any pause between two of a node's ends


def write_running(
    folder: Path, host: str, uid: int, job_id: str, ends: Sequence[Accounted], admin_gid: int | None
) -> int:
    """Returns the bytes written. With no ends, the file is removed."""
    job, name = f"job-{file_name(job_id)}", file_name(host) + RUNNING_SUFFIX
    if not ends:
        (folder / f"user-{uid}" / job / name).unlink(missing_ok=True)
        return 0
    with Draft(make_job_folder(folder, uid, job, admin_gid) / name, 0o644) as draft:
        os.fchmod(draft.descriptor, 0o644)
        draft.write(data := b"".join(encoded_line(RUNNING_TOPICS[type(end)], end) for end in ends))
        draft.commit()
    return len(data)


def running_ends(folder: Path, job_id: str, complain: Callable[[str], None]) -> list[Accounted]:
    """For each launch and node, one end so far, and each node's latest account of the rest."""
    rests: dict[object, Accounted] = {}
    launches: dict[object, dict[tuple[str, str], list[JobEnd]]] = defaultdict(lambda: defaultdict(list))
    ends = list(read_running(folder, job_id, complain))
    by_mpirun = any(isinstance(end, JobEnd) and not end.step for end in ends)  # whose other nodes are in a step
    for end in ends:
        if isinstance(end, JobEnd):
            launches[end.uid, None if by_mpirun else end.step, end.program, end.profile.ranks][
                end.host, end.run
            ].append(end)
        else:
            rests[end.uid, end.host] = end
    return [*(end for nodes in launches.values() for end in _of_one_moment(list(nodes.values()))), *rests.values()]


def _of_one_moment(nodes: list[list[JobEnd]]) -> Iterable[JobEnd]:
    """A node that is behind every end in the other nodes' files has gone silent, and is left out."""
    if all(ends[0].profile.ranks_read >= ends[0].profile.ranks for ends in nodes):
        return [ends[-1] for ends in nodes]
    leader = max(nodes, key=lambda ends: _age(ends[-1]))
    moments = [
        [end for ends in nodes if abs(_age(end := _nearest(ends, age)) - age) < _SAME_MOMENT_SECONDS]
        for age in map(_age, reversed(leader))
    ]
    return max(moments, key=len)


def _nearest(ends: list[JobEnd], age: float) -> JobEnd:
    return min(ends, key=lambda end: abs(_age(end) - age))


def _age(end: JobEnd) -> float:
    return end.times.run_seconds if end.times else end.profile.wall_seconds
