"""A file's text, plain or gzipped, seen through a window of bounded size."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator
from io import BufferedReader

from rankwatch.fingerprint.ipm.limits import (
    EXPANSION_GRACE_BYTES,
    MAX_EXPANSION,
    MAX_LINE_BYTES,
    MAX_TASK_BYTES,
    MAX_TEXT_BYTES,
    MIB,
)
from rankwatch.fingerprint.ipm.log import ContentError

_CHUNK_BYTES = MIB // 4
_LONGEST_MATCH_BYTES = 4096


class Window:
    """Positions refer to `text`, and hold until the next `search`."""

    def __init__(self, file: BufferedReader) -> None:
        self.text = b""
        self._chunks = _checked(file)
        self._ended = False
        self._hole = -1

    def search(self, pattern: re.Pattern[bytes], position: int) -> re.Match[bytes] | None:
        """The next match in the file. `text` then goes on for MAX_TASK_BYTES after its start, or to the file's end."""
        while True:
            match = pattern.search(self.text, position)
            if self._ended or (match and match.start() + MAX_TASK_BYTES < len(self.text)):
                return match
            self._slide(match.start() if match else max(position, len(self.text) - _LONGEST_MATCH_BYTES))
            position = 0

    def next_hole(self, position: int) -> int:
        """Where the next NUL is, or else the end of `text`. Positions must not fall from one call to the next."""
        if self._hole < position:
            found = self.text.find(b"\0", position)
            self._hole = found if found >= 0 else len(self.text)
        return self._hole

    def _slide(self, start: int) -> None:
        parts = [self.text[start:]]
        size = len(parts[0])
        while size < 2 * MAX_TASK_BYTES and not self._ended:
            parts.append(next(self._chunks, b""))
            size += len(parts[-1])
            self._ended = not parts[-1]
        self.text = b"".join(parts)
        self._hole = -1


def _checked(file: BufferedReader) -> Iterator[bytes]:
    stored_bytes = os.fstat(file.fileno()).st_size
    size = line_bytes = 0
    for chunk in _chunks(file):
        size += len(chunk)
        if max(size, stored_bytes) > MAX_TEXT_BYTES:
            raise ContentError(f"holds more than the limit of {MAX_TEXT_BYTES >> 30} GiB of text")
        first_break = chunk.find(b"\n")
        line_bytes += len(chunk) if first_break < 0 else first_break
        if line_bytes > MAX_LINE_BYTES:
            raise ContentError(f"has a line longer than the limit of {MAX_LINE_BYTES // MIB} MiB, so it is no IPM log")
        if first_break >= 0:
            line_bytes = len(chunk) - chunk.rfind(b"\n") - 1
        yield chunk


def _chunks(file: BufferedReader) -> Iterator[bytes]:
    chunk = file.read(_CHUNK_BYTES)
    if chunk.startswith(b"\x1f\x8b"):
        yield from _inflated(_Counted(chunk, file))
        return
    while chunk:
        yield chunk
        chunk = file.read(_CHUNK_BYTES)


class _Counted:
    """A pipe can neither go back to its start nor tell how much of it was read."""

    def __init__(self, start: bytes, rest: BufferedReader) -> None:
        self._start, self._rest = memoryview(start), rest
        self.bytes_read = 0

    def read(self, size: int) -> bytes:
        data = bytes(self._start[self.bytes_read : self.bytes_read + size]) or self._rest.read(size)
        self.bytes_read += len(data)
        return data

    def seek(self, offset: int) -> int:
        raise NotImplementedError


def _inflated(source: _Counted) -> Iterator[bytes]:
    size = 0
    try:
        with gzip.GzipFile(fileobj=source, mode="rb") as file:
            while chunk := file.read1(_CHUNK_BYTES):
                size += len(chunk)
                if size > max(EXPANSION_GRACE_BYTES, MAX_EXPANSION * source.bytes_read):
                    raise ContentError(
                        f"expands more than the limit of {MAX_EXPANSION} times; unpack it if it is a log"
                    )
                yield chunk
    except EOFError:
        return
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ContentError("is a damaged gzip file; copy it again") from error
