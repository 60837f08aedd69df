import gzip
import math
import os
import re
import threading
import tracemalloc

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankwatch.fingerprint.ipm import limits, window
from rankwatch.fingerprint.ipm.log import LogError
from rankwatch.fingerprint.ipm.reading import read_log

MIB = 2**20
XML = "full-2.0.6.xml"
SAMPLES = [XML, "full-0.983.xml", "banner-2.0.6.out", "banner-0.982.out", "banner-0.8.out", "ipm_parse.txt"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html><task id='1'>SECRET</task></html>", "is not an IPM log"),
        (bytes(range(256)), "is not an IPM log"),
        (b'<?xml version="1.0"?>\n<ipm_job_profile>\n', "without one whole task"),
        (b"\x1f\x8bSECRET and more", "damaged gzip"),
        (b'<!DOCTYPE a [<!ENTITY b SYSTEM "secret.txt">]><ipm_job_profile>&b;', "declares XML entities"),
        (b"<ipm_job_profile>" + b"<a>" * 100_000, "without one whole task"),
        (b"<ipm_job_profile>" + b"<task " * 20_000, "10,000 damaged tasks"),
        (b"##IPMv2.0.6#\n" * 10_001, "10,000 IPM banners"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_log_gets_one_line_with_the_file_and_the_cause(read, content, cause):
    with pytest.raises(LogError, match=rf"^/\S+/some-file .*{cause}.*\Z") as error:
        read(content)
    assert "SECRET" not in str(error.value)


def test_a_file_that_cannot_be_opened(tmp_path):
    with pytest.raises(LogError, match=r"a\\nb cannot be read: No such file"):
        read_log(tmp_path / "a\nb")
    with pytest.raises(LogError, match="Is a directory"):
        read_log(tmp_path)


def test_a_wrong_gzip_checksum_is_refused(read, sample):
    with pytest.raises(LogError, match="damaged gzip"):
        read(gzip.compress(sample(XML))[:-8] + bytes(8))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_fifo_is_read(read, sample, tmp_path, pack):
    os.mkfifo(fifo := tmp_path / "fifo")
    threading.Thread(target=fifo.write_bytes, args=[pack(sample(XML))], daemon=True).start()
    assert read_log(fifo) == read(sample(XML))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'mpi_size="3"', lambda: b'mpi_size="99999999999"', "16,777,216 ranks"),
        (b'<regions n="1" >', lambda: b"<regions >" * 64, "deeper than the limit of 64"),
        (b"SECRET", lambda: b"x" * limits.MAX_TASK_BYTES, "task larger than the limit of 8 MiB"),
        (
            b'<regions n="1" >',
            lambda: b"".join(b'<func name="MPI_%d" count="1" >1</func>' % n for n in range(2049)) + b"<regions>",
            "2,048 calls",
        ),
    ],
)
def test_a_log_beyond_a_limit_is_refused(read, sample, old, new, cause):
    with pytest.raises(LogError, match=cause):
        read(sample(XML).replace(old, new(), 1))


def test_a_gzip_bomb_is_refused(read):
    with pytest.raises(LogError, match="expands more than the limit of 500 times"):
        read(gzip.compress(b"\n" * MIB) * 4000)


@pytest.mark.parametrize(("size", "cause"), [(65 * MIB, "line longer than"), (9 << 30, "8 GiB")])
def test_a_huge_file_of_nothing_is_refused(tmp_path, size, cause):
    (path := tmp_path / "sparse").touch()
    os.truncate(path, size)
    with pytest.raises(LogError, match=cause):
        read_log(path)


def test_memory_does_not_grow_with_a_hash(read, sample, tmp_path):
    before, mark, after = sample(XML).partition(b"</hash>")
    entry = re.search(rb"<hent.*\n", before)[0]
    with (path := tmp_path / "log").open("wb") as file:
        file.writelines([before, *[entry * (MIB // len(entry))] * 100, mark, after])
    tracemalloc.start()
    try:
        log = read_log(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        path.unlink()
    assert log == read(sample(XML))
    assert peak < 70 * MIB


@pytest.mark.parametrize("chunk_bytes", [61, 4099])
def test_nothing_is_lost_where_the_window_moves(read, sample, monkeypatch, chunk_bytes):
    monkeypatch.setattr(window, "MAX_TASK_BYTES", 5000)
    monkeypatch.setattr(window, "_CHUNK_BYTES", chunk_bytes)
    task = re.search(rb"<task .*?</task>\n", sample(XML), re.DOTALL)[0]
    tasks = (
        task.replace(b'"0" mpi_size="3"', b'"%d" mpi_size="1100"' % rank).replace(b"</hash>", b" " * 13 * rank)
        + bytes(rank % 3)
        for rank in range(1100)
    )
    profile = read(b"".join(tasks)).profile
    assert (profile.ranks_read, profile.calls["MPI_Send"].count) == (1100, 1100 * 111)
    assert profile.usage.wall_seconds.total == 11_000


def floats_in(value):
    if isinstance(value, dict):
        return [number for item in value.values() for number in floats_in(item)]
    return [value] if isinstance(value, float) else []


def check_log_or_error(read, content):
    try:
        log = read(content)
    except LogError as error:
        assert str(error).isprintable()
        return
    assert 1 <= log.profile.ranks_read <= log.profile.ranks
    assert all(0 <= number < math.inf for number in floats_in(msgspec.to_builtins(log)))
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(log), type=type(log)) == log


NUMBERS = [b"nan", b"-inf", b"inf", b"-1", b"0", b"1e308", b"1e29", b"1e-320", b"9" * 30, b"9" * 5000, b"", b"\xb2"]
PIECES = [b"<", b">", b'"', b"\n", b"\0", b"#", b":", b"<task ", b"</task>", b"<regions>", b"</regions>", b"<env>"]


@settings(max_examples=300)
@given(
    name=st.sampled_from(SAMPLES),
    gzipped=st.sampled_from([False, False, False, True]),
    edits=st.lists(
        st.tuples(st.integers(0, 9999), st.integers(0, 300), st.sampled_from(PIECES) | st.binary(max_size=8)),
        max_size=5,
    ),
    cut=st.none() | st.integers(0, 9999),
)
def test_any_damage_gives_a_log_or_a_log_error(read, sample, name, gzipped, edits, cut):
    content = gzip.compress(sample(name), mtime=0) if gzipped else sample(name)
    for place, length, piece in edits:
        place %= len(content) + 1
        content = content[:place] + piece + content[place + length :]
    check_log_or_error(read, content[:cut])


@settings(max_examples=300)
@given(name=st.sampled_from(SAMPLES), data=st.data())
def test_no_number_in_a_log_breaks_the_profile(read, sample, name, data):
    content = sample(name)
    pattern = rb"\d[\d.e+-]*"
    numbers = st.sampled_from(sorted(set(re.findall(pattern, content))))
    changes = data.draw(st.dictionaries(numbers, st.sampled_from(NUMBERS), min_size=1, max_size=4))
    check_log_or_error(read, re.sub(pattern, lambda number: changes.get(number[0], number[0]), content))
