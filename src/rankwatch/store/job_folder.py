"""A folder that all nodes share, with a file of JSON Lines for each user, job and node: `user-UID/job-ID/HOST.jsonl`.

Only the folder of each user restricts who reads. Format 1 had no such folder, and is read where it still lies.
"""

import codecs
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import msgspec

from rankwatch.records.entries import KINDS, RUNNING_KINDS, TOPICS, Accounted, Entry
from rankwatch.records.errors import RankwatchError
from rankwatch.store.private_folder import reading, require_own, restrict

LINE_VERSION = 1
MAX_LINE_BYTES = 1 << 20
RUNNING_SUFFIX = "+running.jsonl"

_ENCODING = codecs.lookup("utf-8-sig").name  # loaded now, since inside `reading` Python's own files may be closed
_USER_FOLDER = re.compile(r"user-(?:(\d{1,10})|unknown)", re.ASCII)

_Kinds = Mapping[str, type[Entry]]


class _Line(msgspec.Struct):
    version: int
    topic: str
    message: msgspec.Raw


def encoded_line(topic: str, entry: Entry) -> bytes:
    return msgspec.json.encode(_Line(LINE_VERSION, topic, msgspec.Raw(msgspec.json.encode(entry)))) + b"\n"


def append_entry(folder: Path, host: str, entry: Entry, admin_gid: int | None = None) -> int:
    """Returns the bytes written. Only this node writes to its file, so appending is safe on NFS too."""
    data = b"\n" + encoded_line(TOPICS[type(entry)], entry)  # a line cut short must not spoil the next
    job = make_job_folder(folder, entry.uid, f"job-{file_name(entry.job_id)}", admin_gid)
    append_bytes(job / f"{file_name(host)}.jsonl", data)
    return len(data)


def make_job_folder(folder: Path, uid: int | None, job_name: str, admin_gid: int | None) -> Path:
    """Modes are set by `chmod`, here and on files, because a umask or an inherited ACL would keep the owner out."""
    user = folder / f"user-{'unknown' if uid is None else uid}"
    if _make(user, 0o700) or require_own(user).st_mode & stat.S_IRWXO:
        restrict(user, uid, admin_gid)
    if _make(job := user / job_name, 0o755):
        job.chmod(0o755)
    return job


def append_bytes(path: Path, data: bytes, durable: bool = False) -> None:
    with path.open("ab") as file:
        if not file.tell():
            os.fchmod(file.fileno(), 0o644)
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def read_entries(folder: Path, job_id: str, complain: Callable[[str], None]) -> Iterator[Entry]:
    """The job's entries that the caller may read."""
    return (entry for entry in _read(folder, f"job-{file_name(job_id)}", None, complain) if entry.job_id == job_id)


def read_running(folder: Path, job_id: str, complain: Callable[[str], None]) -> Iterator[Accounted]:
    """The ends so far that the caller may read, each node's oldest first."""
    entries = _read(folder, f"job-{file_name(job_id)}", None, complain, RUNNING_KINDS)
    return (entry for entry in entries if isinstance(entry, Accounted) and entry.job_id == job_id)


def read_recent(folder: Path, since: float, complain: Callable[[str], None]) -> Iterator[Entry]:
    """All that is in the files that have been written since then, and that the caller may read."""
    return _read(folder, None, since, complain)


def user_folders(folder: Path) -> list[tuple[int | None, Path]]:
    named = ((_USER_FOLDER.fullmatch(path.name), path) for path in sorted(folder.glob("user-*")))
    return [(int(match[1]) if match[1] else None, path) for match, path in named if match]


def job_files(job: Path) -> list[Path]:
    return [path for path in sorted(job.glob("*.jsonl")) if not path.name.startswith("._") and path.is_file()]


def _make(folder: Path, mode: int) -> bool:
    with suppress(FileExistsError):
        folder.mkdir(mode)
        return True
    return False


def _read(
    folder: Path, job_name: str | None, since: float | None, complain: Callable[[str], None], kinds: _Kinds = KINDS
) -> Iterator[Entry]:
    if not folder.is_dir():
        raise RankwatchError(f"the job folder {folder} is not there; is it mounted on this node?")
    for uid, parent in [(None, folder), *user_folders(folder)]:
        jobs: list[Path] = []
        with _or_left_out(parent, complain), reading(parent):
            try:
                jobs = _jobs_in(parent, job_name)
            except PermissionError:
                if uid == os.geteuid():
                    complain(f"your jobs in {parent} are closed to you, as its file system takes no ACLs; use --judge")
                elif parent == folder:
                    raise
        for job in jobs:
            entries: list[Entry] = []  # so that the caller's code does not run inside `reading`
            with _or_left_out(job, complain), reading(job if parent == folder else parent):
                for path in job_files(job):
                    with _or_left_out(path, complain):
                        is_wanted = path.name.endswith(RUNNING_SUFFIX) == (kinds is RUNNING_KINDS)
                        if is_wanted and (since is None or path.stat().st_mtime >= since):
                            entries += _read_file(path, complain, kinds)
            yield from entries


def _jobs_in(parent: Path, job_name: str | None) -> list[Path]:
    if job_name:
        return [parent / job_name] if (parent / job_name).is_dir() else []
    return sorted(path for path in parent.iterdir() if path.name.startswith("job-"))


@contextmanager
def _or_left_out(path: Path, complain: Callable[[str], None]) -> Iterator[None]:
    """One node's file must not cost the answer about all the others. A missing file was moved, or had expired."""
    try:
        with suppress(FileNotFoundError):
            yield
    except OSError as error:
        complain(f"{path} is left out: {error.strerror}")


def _read_file(path: Path, complain: Callable[[str], None], kinds: _Kinds) -> Iterator[Entry]:
    with path.open(encoding=_ENCODING, errors="replace") as file:
        for number, text in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), ""), 1):
            if text.isspace():
                continue
            try:
                line = msgspec.json.decode(text, type=_Line)
                if line.version > LINE_VERSION:
                    raise ValueError(f"it has format {line.version}, and this release reads {LINE_VERSION}")
                if line.topic in kinds:
                    yield msgspec.json.decode(line.message, type=kinds[line.topic])
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                complain(f"{path}, line {number}, is left out: {error}")


def file_name(text: str) -> str:
    """A job's id is whatever its owner likes."""
    return quote(text, safe="")[:200]
