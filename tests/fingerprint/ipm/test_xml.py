import gzip
import re
from xml.etree import ElementTree

import pytest

from rankwatch.fingerprint.ipm.log import Log, LogError
from rankwatch.records.profile import CallTotal, Profile, Spread, Usage

GIB = 2**30
NEW, OLD = "full-2.0.6.xml", "full-0.983.xml"
FUNC = b'<func name="MPI_Scan" count="5" > 1 </func>'
TASK = b'<task ipm_version="2.0.6" mpi_rank="2" mpi_size="3" ><regions n="1" >' + FUNC + b"</regions></task>"
STRAY = [
    *(b"<in.txt", b"a && b &amp", b'"', b"'", b'" >', b"<!--", b"<?", b"<![CDATA[", b'<a b="', b"\xff\x01\x1b\xc3\xa9"),
    *(b"</task>", b"<task ", b"<regions >", b"</regions>", b"</ipm_job_profile>", b'<perf wtime="999" >'),
    *(b"##IPMv2.0.6####", b"<!ENTITY a>", FUNC, TASK, b"\n" + TASK + b"\n", b"</cmdline></env></task>" + TASK),
]


def split(text):
    """The header, the tasks and the footer."""
    tasks = re.findall(rb"<task .*?</task>\n", text, re.DOTALL)
    return text[: text.index(b"<task ")], tasks, b"</ipm_job_profile>\n"


def sends(log):
    """Ranks 0, 1 and 2 make 111, 211 and 311."""
    return log.profile.ranks_read, log.profile.calls["MPI_Send"].count, log.whole


def test_2x_adds_repeated_lines_but_not_inner_regions_the_hash_or_other_modules(read, sample):
    calls = {
        "MPI_Allreduce": CallTotal(21, 6.0, 168),
        "MPI_File_write": CallTotal(6, 0.375, 3072),
        "MPI_Init": CallTotal(3, 0.0, 0),
        "MPI_Send": CallTotal(633, 5.25, 2664),
    }
    usage = Usage(
        wall_seconds=Spread(60, 10, 30),
        mpi_seconds=Spread(11.25, 3.75, 3.75),
        user_seconds=Spread(6, 1, 3),
        system_seconds=Spread(1.5, 0.5, 0.5),
        memory_bytes=Spread(6 * GIB, GIB, 3 * GIB),
    )
    profile = Profile(3, 3, 30.0, calls, usage)
    assert read(sample(NEW)) == Log(profile, "heat", "ada", "m42", "8812", "node01", 1700000000, 1700000032, True)


def test_0_9x_has_no_bytes_and_its_gflop_is_a_count(read, sample):
    log = read(sample(OLD))
    assert log.profile.calls == {"MPI_Bcast": CallTotal(10, 3.0, None), "MPI_Recv": CallTotal(84, 3.0, None)}
    assert log.profile.usage.gflops == Spread(3, 1, 2)
    assert log.profile.usage.memory_bytes == Spread(GIB, GIB / 2, GIB / 2)
    assert (log.program, log.user, log.account, log.job_id, log.host) == ("tide", "grace", "ocean", "", "c1")
    assert "SECRET" not in repr(log)


def test_0_9x_trusts_the_operations_counter_over_gflop(read, sample):
    text = sample(OLD).replace(b'"(null)" > 0', b'"PAPI_FP_OPS" > 5000000000')
    assert read(text).profile.usage.gflops == Spread(1, 0.5, 0.5)


def test_a_gflop_of_minus_one_was_not_measured(read, sample):
    assert read(sample(OLD).replace(b'gflop="1.00000e+01"', b'gflop="-1"')).profile.usage.gflops is None


def test_gflop_is_already_a_rate_in_2x(read, sample):
    text = sample(NEW).replace(b'gflop="0.00000e+00"', b'gflop="4"', 1).replace(b'gflop="0.00000e+00"', b'gflop="2"')
    assert read(text).profile.usage.gflops == Spread(8, 2, 4)


def test_a_real_terse_log_agrees_with_an_xml_parser(read, sample):
    packed = sample("abinit-2r.ipm.xml.gz")
    expected = {}
    for func in ElementTree.fromstring(gzip.decompress(packed)).iter("func"):
        expected[func.get("name")] = expected.get(func.get("name"), 0) + int(func.get("count"))
    profile = read(packed).profile
    assert {name: call.count for name, call in profile.calls.items()} == expected
    assert profile.wall_seconds == 0.690941
    assert profile.usage.memory_bytes is None  # rank 0's, repeated


@pytest.mark.parametrize("name", [NEW, OLD])
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(gzip.compress, id="gzip"),
        pytest.param(lambda text: gzip.compress(text[:999]) + gzip.compress(text[999:]), id="gzip members"),
        pytest.param(lambda text: gzip.compress(text)[:-8], id="gzip without its checksum"),
        pytest.param(lambda text: text.replace(b"\n", b"\r\n"), id="crlf"),
        pytest.param(lambda text: b"\xef\xbb\xbf" + text, id="bom"),
        pytest.param(lambda text: text.replace(b"\n", b" \n\t  "), id="indented"),
        pytest.param(lambda text: text.replace(b"\n", b""), id="one line"),
        pytest.param(lambda text: text.replace(b'"', b"'"), id="single quotes"),
        pytest.param(lambda text: re.sub(rb'(name="\S+") (count="[^"]+")', rb"\2 \1", text), id="attribute order"),
        pytest.param(lambda text: text.replace(b"</ipm_job_profile>", b""), id="no closing tag"),
        pytest.param(lambda text: text.replace(b"ipm_job_profile", b"ipm"), id="other root"),
        pytest.param(lambda text: text.replace(b"</task>\n", b"</task>\n" + bytes(5000)), id="nul between tasks"),
        pytest.param(lambda text: bytes(50) + text[50:], id="nul over the header"),
        pytest.param(lambda text: text.replace(b"<hent ", bytes(6)), id="nul in the hash"),
        pytest.param(lambda text: re.sub(rb'(realpath="[^"]+)', rb"\1 (deleted)", text), id="deleted executable"),
        pytest.param(lambda text: text.replace(b'realpath="', b'realpath="/R&D/"a"<b>'), id="raw path"),
        pytest.param(lambda text: text + text, id="written twice"),
    ],
)
def test_it_reads_like_the_clean_log(read, sample, name, change):
    assert read(change(sample(name))) == read(sample(name))


@pytest.mark.parametrize("name", [NEW, OLD])
@pytest.mark.parametrize("stray", STRAY, ids=range(len(STRAY)))
def test_free_text_neither_swallows_nor_forges_anything(read, sample, name, stray):
    text = sample(name).replace(b"SECRET", stray + b" x").replace(b'label="', b'label="' + stray)
    assert read(text) == read(sample(name))


def test_tasks_may_come_in_any_order_around_the_header_and_the_closing_tag(read, sample):
    header, tasks, footer = split(sample(NEW))
    assert read(tasks[2] + footer + tasks[1] + header + tasks[0]) == read(sample(NEW))


@pytest.mark.parametrize("word", [b"nan", b"-nan", b"inf", b"1e308"])
def test_a_number_that_is_none_costs_only_itself(read, sample, word):
    clean = read(sample(NEW))
    text = sample(NEW).replace(b"0.00000e+00", word).replace(b"> 0.0000e+00", b"> " + word)
    assert read(text.replace(b"3.00000e+01", word)) == clean  # the stamps give the wall time
    profile = read(sample(NEW).replace(b"5.6000e+01", word, 1).replace(b"3.75000e+00", word, 1)).profile
    assert (profile.calls["MPI_Allreduce"], profile.usage.mpi_seconds) == (CallTotal(21, 6.0, None), None)


def test_a_log_cut_anywhere_gives_its_whole_tasks(read, sample):
    text = sample(NEW)
    for size in range(text.index(b"</task>") + 7, len(text), 7):
        whole = text[:size].count(b"</task>")
        log = read(text[:size])
        assert (log.profile.ranks, *sends(log)) == (3, whole, [0, 111, 322, 633][whole], whole == 3)


def test_a_gzip_stream_cut_short_is_a_log_cut_short(read, sample):
    assert sends(read(gzip.compress(sample(NEW), compresslevel=0)[:-300])) == (2, 322, False)


@pytest.mark.parametrize("mark", [b"mpi_size", b"--key", b'<func name="MPI_Init"'])
def test_a_hole_does_not_join_the_halves_of_two_tasks(read, sample, mark):
    header, tasks, footer = split(sample(NEW))
    text = header + tasks[0].partition(mark)[0] + bytes(2000) + b"".join(tasks[1].partition(mark)[1:]) + tasks[2]
    assert sends(read(text + footer)) == (1, 311, False)


@pytest.mark.parametrize("mark", [b"mpi_size", b"<perf", b'<func name="MPI_Init"', b"<hash"])
def test_a_task_that_breaks_off_does_not_take_the_next_with_it(read, sample, mark):
    header, tasks, _ = split(sample(NEW))
    assert sends(read(header + tasks[0].partition(mark)[0] + tasks[1] + tasks[2])) == (2, 522, False)


@pytest.mark.parametrize("damage", [b'count="2x0"', b'count="200', b""])
def test_a_task_with_an_unreadable_count_is_left_out(read, sample, damage):
    assert sends(read(sample(NEW).replace(b'count="200"', damage))) == (2, 422, False)


def test_a_rank_outside_the_job_is_left_out(read, sample):
    assert sends(read(sample(NEW).replace(b'mpi_rank="2"', b'mpi_rank="3"'))) == (2, 322, False)


def test_a_copy_counts_as_the_rank_it_refers_to(read, sample):
    header, tasks, footer = split(sample(NEW))
    log = read(header + tasks[0] + b'<taskcopy mpi_rank="1" cluster_rank="2"></taskcopy>\n' + tasks[2] + footer)
    assert sends(log) == (3, 733, True)
    assert log.profile.usage.wall_seconds == Spread(70, 10, 30)


@pytest.mark.parametrize(
    ("cmdline", "program"),
    [
        (b'<cmdline realpath="" >bin/run a/SECRET </cmdline>', "run"),
        (b'<cmdline realpath="/bin/a b\xc3\xa9\x1b" >x </cmdline>', "a bé\\x1b"),
        (b'<cmdline realpath="/bin/heat" md5sum="0"/>', "heat"),
        (b"", ""),
    ],
)
def test_the_programs_name(read, sample, cmdline, program):
    log = read(re.sub(rb"<cmdline.*", cmdline, sample(NEW)))
    assert (log.program, log.whole) == (program, True)


def test_two_jobs_in_one_file_are_refused(read, sample):
    for other in (sample(OLD), sample(NEW).replace(b'stamp_init="17', b'stamp_init="18')):
        with pytest.raises(LogError, match="more than one job"):
            read(sample(NEW) + other)
