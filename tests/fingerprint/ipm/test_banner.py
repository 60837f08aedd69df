import gzip
from datetime import datetime

import pytest

from rankwatch.fingerprint.ipm.log import Log, LogError
from rankwatch.records.profile import CallTotal, Profile, Spread, Usage

GIB = 2**30
NEW, OLD, OLDEST, PARSED = "banner-2.0.6.out", "banner-0.982.out", "banner-0.8.out", "ipm_parse.txt"


def local(text):
    return datetime.fromisoformat(text).timestamp()


def test_2x_gives_the_first_block_only(read, sample):
    calls = {
        "MPI_Allreduce": CallTotal(80, 8.0, None),
        "MPI_Init": CallTotal(4, 0.0, None),
        "MPI_Send": CallTotal(1200, 4.0, None),
    }
    usage = Usage(Spread(120, 29.75, 30.25), Spread(12, 2, 4), memory_bytes=Spread(6 * GIB, GIB, 2 * GIB))
    times = local("2023-11-14 22:13:20"), local("2023-11-14 22:13:50")
    assert read(sample(NEW)) == Log(Profile(4, 4, 30.25, calls, usage), "heat", "", "", "", "node01", *times, True)


def test_0_9x_has_rounded_counts_and_shortened_names(read, sample):
    log = read(sample(OLD))
    assert log.profile.calls == {
        "MPI_Bcast": CallTotal(10, 2.0, None),
        "MPI_File_write_at_all": CallTotal(6, 1.0, None),
        "MPI_Recv": CallTotal(12_345_700, 3.0, None),
    }
    assert log.profile.usage == read(sample("full-0.983.xml")).profile.usage
    assert (log.program, log.host, log.start, log.whole) == ("tide", "c1", local("2011-03-13 07:06:40"), True)


def test_a_terse_0_8_banner_has_no_calls_and_ends_at_its_rule(read, sample):
    log = read(sample(OLDEST))
    assert (log.profile, log.program, log.whole) == (Profile(16, 16, 61.5, {}), "wave", True)


def test_ipm_parse_text_agrees_with_the_xml(read, sample):
    log = read(sample(PARSED))
    assert log.profile.calls == read(sample("full-0.983.xml")).profile.calls
    assert log.profile.usage.gflops.total == pytest.approx(1.0)  # from PAPI_FP_OPS
    assert log.whole


@pytest.mark.parametrize("name", [NEW, OLD, OLDEST, PARSED])
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(gzip.compress, id="gzip"),
        pytest.param(lambda text: text.replace(b"\n", b"\r\n"), id="crlf"),
        pytest.param(lambda text: b"\xef\xbb\xbf" + text, id="bom"),
        pytest.param(lambda text: b"    " + text.replace(b"\n", b"\n    "), id="indented"),
        pytest.param(lambda text: text.replace(b" ", b"\xc2\xa0"), id="non-breaking spaces"),
        pytest.param(lambda text: text.replace(b"\n", b"\n\n"), id="blank lines"),
        pytest.param(lambda text: text.replace(b"\n", b"\x1b[0m\n\x1b[32m"), id="coloured"),
        pytest.param(lambda text: b" 0: " + text.replace(b"\n", b"\n 0: "), id="labelled by the launcher"),
        pytest.param(lambda text: text.replace(b"\n# stop", b"\nrank 3: bye\n# stop"), id="another rank's line"),
        pytest.param(lambda text: text.replace(b"SECRET", b"<a & wallclock : 1 [total] \xff"), id="raw command"),
        pytest.param(lambda text: text.replace(b"gflop/sec : 0.00", b"gflop/sec : -nan"), id="nan"),
        pytest.param(lambda text: b"+ grep '##IPMv2.0.6#' out\n" + text, id="mentioned before"),
        pytest.param(lambda text: bytes(999) + text + bytes(999), id="nul"),
    ],
)
def test_it_reads_like_the_clean_banner(read, sample, name, change):
    assert read(change(sample(name))) == read(sample(name))


@pytest.mark.parametrize(
    ("name", "last_row"), [(NEW, b"MPI_Init"), (OLD, b"MPI_File"), (OLDEST, b"gbytes"), (PARSED, b"MPI_Bcast")]
)
def test_a_pasted_banner_may_lack_its_last_rule(read, sample, name, last_row):
    text = sample(name)
    assert read(text[: text.index(b"\n", text.index(last_row)) + 1]) == read(text)


@pytest.mark.parametrize(
    ("name", "first", "last"), [(NEW, b"# MPI_Allreduce", b"0.00\n#\n###"), (OLD, b"# entries", b"16.67")]
)
def test_a_banner_cut_short_is_not_whole_and_has_no_half_numbers(read, sample, name, first, last):
    text = sample(name)
    calls = read(text).profile.calls
    for size in range(text.index(first), text.index(last)):
        log = read(text[:size])
        assert not log.whole
        assert log.profile.calls.items() <= calls.items()


def test_a_banner_cut_within_its_wall_time_is_refused(read, sample):
    with pytest.raises(LogError, match="cut short or damaged"):
        read(sample(OLD).partition(b"0.000000 sec")[0])


def test_of_several_banners_the_largest_run_is_read(read, sample):
    assert read(sample(OLD) + sample(NEW) + sample(PARSED)) == read(sample(NEW))
