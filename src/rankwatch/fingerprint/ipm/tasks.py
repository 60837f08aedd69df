"""The whole tasks of an XML log, one at a time."""

import math
import re
from collections.abc import Iterator

from msgspec import Struct

from rankwatch.fingerprint.ipm import markup
from rankwatch.fingerprint.ipm.limits import MAX_DAMAGED_TASKS, MAX_REGION_DEPTH, MAX_TASK_BYTES, MIB
from rankwatch.fingerprint.ipm.log import ContentError
from rankwatch.fingerprint.ipm.window import Window

CallRow = tuple[bytes, int, float, float]  # name, count, bytes (NaN if not given), seconds

_NO_PERF = (None,) * 6


class Task(Struct, gc=False):
    """One rank, with its numbers still unchecked."""

    version: bytes
    rank: int
    ranks: int
    start: bytes | None
    end: bytes | None
    perf: tuple[bytes | None, ...]  # wtime, mtime, utime, stime, gflop, gbyte
    operations: int | None  # PAPI_FP_OPS, in 0.9x
    calls: list[CallRow]
    head: bytes  # the text up to the end of the command line


class TaskCopy(Struct):
    """A rank that IPM left out because it is like another."""

    rank: int
    original: int


class _DamagedError(Exception):
    def __init__(self, resume_at: int) -> None:
        self.resume_at = resume_at


def read_tasks(window: Window, position: int) -> Iterator[Task | TaskCopy]:
    damaged = 0
    while start := window.search(markup.TASK_START, position):
        try:
            if start[1]:
                copy, position = _read_copy(window.text, start.start())
                yield copy
                continue
            task, position = _read_task(window, start.start())
            end = window.search(markup.TASK_END, position)
            if end is None:
                return
            if not end[1]:
                raise _DamagedError(end.start())
            position = end.end()
            yield task
        except _DamagedError as damage:
            position = damage.resume_at
            damaged += 1
            if damaged > MAX_DAMAGED_TASKS:
                raise ContentError(f"has more than the limit of {MAX_DAMAGED_TASKS:,} damaged tasks") from None


def _read_copy(text: bytes, start: int) -> tuple[TaskCopy, int]:
    tag = markup.TASK_COPY.match(text, start)
    if not tag or not all(number and number.isdigit() and len(number) < 10 for number in tag.groups()):
        raise _DamagedError(start + 1)
    return TaskCopy(int(tag[1]), int(tag[2])), tag.end()


def _read_task(window: Window, start: int) -> tuple[Task, int]:
    """Up to the end of its regions. The hash that may follow only repeats them."""
    text = window.text
    # What follows a run of NULs may be the rest of another task.
    stop = min(window.next_hole(start), start + MAX_TASK_BYTES)
    tag = markup.TASK.match(text, start, stop)
    if tag is None:
        raise _DamagedError(start + 1)
    try:
        perf, head_end, position = _read_head(text, tag.end(), stop)
        spans, position = _top_level_spans(text, position, stop)
    except _DamagedError as damage:
        if damage.resume_at == start + MAX_TASK_BYTES:
            raise ContentError(f"has a task larger than the limit of {MAX_TASK_BYTES // MIB} MiB") from None
        raise
    version, rank, ranks, started, ended = tag.groups(b"")
    try:
        calls = [
            (name, int(count), float(size) if size else math.nan, float(seconds))
            for begin, end in spans
            for name, count, size, seconds in markup.FUNC.findall(text, begin, end)
        ]
        operations = _operations(text, spans) if version.startswith(b"0.") else None
        task = Task(version, int(rank), int(ranks), started, ended, perf, operations, calls, text[start:head_end])
    except ValueError:
        raise _DamagedError(position) from None
    if not 0 <= task.rank < task.ranks:
        raise _DamagedError(position)
    return task, position


def _read_head(text: bytes, position: int, stop: int) -> tuple[tuple[bytes | None, ...], int, int]:
    """The attributes of `perf`, where the command line ends, and where the regions begin."""
    perf: tuple[bytes | None, ...] = _NO_PERF
    head_end = 0
    while True:
        token = _find(markup.BEFORE_REGIONS, text, position, stop)
        element, position = token[1], token.end()
        if element == b"regions":
            return perf, head_end or token.start(), position
        if element == b"perf":
            if perf is _NO_PERF and (tag := markup.PERF.match(text, token.start(), stop)):
                perf, position = tag.groups(), tag.end()
        elif element in markup.CLOSING:
            run_together = text[token.start() - 1] == ord(">")
            closing = markup.CLOSING if run_together else markup.CLOSING_A_LINE
            position = _find(closing[element], text, position, stop).end()
            head_end = head_end or (position if element == b"cmdline" else token.start())
        else:
            raise _DamagedError(token.start())


def _top_level_spans(text: bytes, position: int, stop: int) -> tuple[list[tuple[int, int]], int]:
    """The text of the outer regions, without their labels, and without inner regions, whose calls they include."""
    spans = []
    depth = 1
    while depth:
        token = _find(markup.AMONG_REGIONS, text, position, stop)
        if depth == 1:
            spans.append((position, token.start()))
        element, position = token[1], token.end()
        if element == b"/regions":
            depth -= 1
        elif element == b"regions":
            depth += 1
            if depth > MAX_REGION_DEPTH:
                raise ContentError(f"nests regions deeper than the limit of {MAX_REGION_DEPTH}")
        elif element:
            raise _DamagedError(token.start())
    return spans, position


def _operations(text: bytes, spans: list[tuple[int, int]]) -> int | None:
    counts = [int(count) for begin, end in spans for count in markup.OPERATIONS.findall(text, begin, end)]
    return sum(counts) if counts else None


def _find(pattern: re.Pattern[bytes], text: bytes, position: int, stop: int) -> re.Match[bytes]:
    if match := pattern.search(text, position, stop):
        return match
    raise _DamagedError(stop)
