"""Deletes what is old in the job folder, and moves what is in format 1, which all could read, to its owners."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from rankwatch.files.drafts import DRAFT_PREFIX
from rankwatch.records.errors import RankwatchError
from rankwatch.store.job_folder import MAX_LINE_BYTES, append_bytes, job_files, make_job_folder, user_folders
from rankwatch.store.private_folder import require_own, restrict

TURNS_NAME = ".upkeep"
DEFAULT_DAYS = 90.0

_MOVED_NAME = re.compile(r".*\+[0-9a-f]{8}\.jsonl")  # as `_move_to_owners` names a file
_HOUR_SECONDS, _DAY_SECONDS = 3600, 86_400


class _Owned(msgspec.Struct):
    uid: int | None = None


class _Line(msgspec.Struct):
    message: _Owned


def keep_up(folder: Path, days: float | None, admin_gid: int | None) -> None:
    """Every node calls this, and one of them does the work: deleting daily, and the rest hourly.

    Format 1 was kept for ever, so its entries are deleted only if the site has chosen `days`.
    """
    problems: list[Exception] = []

    def attempt(step: Callable[[], object]) -> None:
        try:
            with suppress(FileNotFoundError):  # the site may clean the folder too
                step()
        except (OSError, RankwatchError) as error:
            problems.append(error)

    if _take_turn(folder, "hour", _HOUR_SECONDS):
        old_jobs = list(folder.glob("job-*/"))
        for job in old_jobs:  # first, since moving takes longer and needs room
            attempt(partial(restrict, job, None, admin_gid))
        for uid, user in user_folders(folder):
            attempt(partial(restrict, user, uid, admin_gid))
        for job in old_jobs:
            attempt(partial(_move_to_owners, job, admin_gid))
    if now := _take_turn(folder, "day", _DAY_SECONDS):
        for _, user in user_folders(folder):
            attempt(partial(_delete_older, user, now - (days or DEFAULT_DAYS) * _DAY_SECONDS, days is None))
    if problems:
        raise problems[0]


def _take_turn(folder: Path, period: str, seconds: int) -> float | None:
    """The file server's time, since a node's clock may be wrong, or None if another node has this period's turn."""
    (turns := folder / TURNS_NAME).mkdir(0o700, exist_ok=True)
    require_own(turns)
    try:
        (turn := turns / f"{period}-{int(time.time() // seconds)}").mkdir()
    except FileExistsError:
        return None
    now = turn.stat().st_mtime
    for earlier in turns.glob(f"{period}-*"):
        with suppress(FileNotFoundError):
            if earlier.stat().st_mtime < now - 2 * seconds:
                earlier.rmdir()
    return now


def _move_to_owners(job: Path, admin_gid: int | None) -> None:
    """Lines stay as they are. If this is cut short, some are there twice, and readers count an entry once."""
    require_own(job)
    for path in job_files(job):
        # Under a name that no daemon appends to, neither here nor there.
        taken = path.rename(job / f"{path.name.partition('+')[0].removesuffix('.jsonl')}+{os.urandom(4).hex()}.jsonl")
        written, lines = taken.stat().st_mtime, defaultdict(list)
        with taken.open("rb") as file:
            for line in iter(partial(file.readline, MAX_LINE_BYTES), b""):
                if not line.isspace():
                    lines[_owner_of(line)].append(line)
        for uid, own in lines.items():
            moved = make_job_folder(job.parent, uid, job.name, admin_gid) / taken.name
            append_bytes(moved, b"".join(own), durable=True)
            for dated in (moved, moved.parent):
                os.utime(dated, (written, written))
        taken.unlink()
    _remove_if_empty(job)


def _owner_of(line: bytes) -> int | None:
    try:
        uid = msgspec.json.decode(line.decode("utf-8-sig", "replace"), type=_Line).message.uid
    except (msgspec.DecodeError, RecursionError):
        return None
    return uid if uid is not None and 0 <= uid < 0xFFFFFFFF else None


def _delete_older(user: Path, moment: float, keep_moved: bool) -> None:
    require_own(user)
    for job in user.glob("job-*"):
        if job.lstat().st_mtime < moment:  # spares a look at each file of the recent jobs
            for path in [*job_files(job), *job.glob(f"{DRAFT_PREFIX}*")]:  # a node that crashed may have left one
                if not (keep_moved and _MOVED_NAME.fullmatch(path.name)) and path.stat().st_mtime < moment:
                    path.unlink()
            _remove_if_empty(job)


def _remove_if_empty(job: Path) -> None:
    with suppress(OSError):
        job.rmdir()
