"""A folder that all nodes share, with a sub-folder for each job and in it a file of JSON Lines for each node."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import msgspec

from rankwatch.records.entries import KINDS, TOPICS, Entry
from rankwatch.records.errors import RankwatchError

LINE_VERSION = 1
MAX_LINE_BYTES = 1 << 20


class _Line(msgspec.Struct):
    version: int
    topic: str
    message: msgspec.Raw


def append_entry(folder: Path, host: str, entry: Entry) -> int:
    """Returns the bytes written. Only this node writes to its file, so appending is safe on NFS too."""
    line = _Line(LINE_VERSION, TOPICS[type(entry)], msgspec.Raw(msgspec.json.encode(entry)))
    job = folder / f"job-{_file_name(entry.job_id)}"
    job.mkdir(exist_ok=True)
    with (job / f"{_file_name(host)}.jsonl").open("ab") as file:
        return file.write(b"\n" + msgspec.json.encode(line) + b"\n")  # a line cut short must not spoil the next


def read_entries(folder: Path, job_id: str, complain: Callable[[str], None]) -> Iterator[Entry]:
    for path in _files(folder, f"job-{_file_name(job_id)}"):
        with _or_left_out(path, complain):
            yield from (entry for entry in _read_file(path, complain) if entry.job_id == job_id)


def read_recent(folder: Path, since: float, complain: Callable[[str], None]) -> Iterator[Entry]:
    """All that is in the files that have been written since then."""
    for path in _files(folder, "job-*"):
        with _or_left_out(path, complain):
            if path.stat().st_mtime >= since:
                yield from _read_file(path, complain)


@contextmanager
def _or_left_out(path: Path, complain: Callable[[str], None]) -> Iterator[None]:
    """One node's file must not cost the answer about all the others."""
    try:
        yield
    except OSError as error:
        complain(f"{path} is left out: {error.strerror}")


def _files(folder: Path, jobs: str) -> Iterator[Path]:
    if not folder.is_dir():
        raise RankwatchError(f"the job folder {folder} is not there; is it mounted on this node?")
    paths = sorted(folder.glob(f"{jobs}/*.jsonl"))
    return (path for path in paths if not path.name.startswith("._") and path.is_file())


def _read_file(path: Path, complain: Callable[[str], None]) -> Iterator[Entry]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), ""), 1):
            if text.isspace():
                continue
            try:
                line = msgspec.json.decode(text, type=_Line)
                if line.version > LINE_VERSION:
                    raise ValueError(f"it has format {line.version}, and this release reads {LINE_VERSION}")
                if line.topic in KINDS:
                    yield msgspec.json.decode(line.message, type=KINDS[line.topic])
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                complain(f"{path}, line {number}, is left out: {error}")


def _file_name(text: str) -> str:
    """A job's id is whatever its owner likes."""
    return quote(text, safe="")[:200]
