"""The kernel, libdw and compiled programs are all real here."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from rankwatch.records.finding import Requests
from rankwatch.records.samples import Activity
from rankwatch.sources.sampling.machine import this_machine
from rankwatch.sources.sampling.sensor import StackSensor
from rankwatch.sources.sampling.unwinding import AddressSpace, Files
from rigs.sampling import build_activities, libc_without_debug_file, names, running, sample, share


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build_activities(tmp_path_factory.mktemp("program"))


@pytest.fixture(scope="module")
def bare_libc(tmp_path_factory):
    return libc_without_debug_file(tmp_path_factory.mktemp("libc"))


def commonest(stacks):
    return max(stacks, key=stacks.count)


@pytest.mark.parametrize(
    ("mode", "activity"),
    [
        ("compute", Activity.COMPUTING),
        ("format", Activity.FILE),
        ("parse", Activity.FILE),
        ("call", Activity.FILE_CALL),
        ("allocate", Activity.ALLOCATOR),
        ("spin", Activity.SPINNING),
    ],
)
def test_the_activity_is_told_though_the_libraries_are_stripped(program, bare_libc, mode, activity):
    with running([program, mode], OMP_WAIT_POLICY="active", GOMP_SPINCOUNT="infinite", **bare_libc) as pid:
        assert share(sample(pid), activity) > 0.75


def test_a_stack_is_followed_without_frame_pointers_and_through_a_realigned_frame(program):
    with running([program, "compute"]) as pid:
        stack = commonest(names(sample(pid)))
    assert stack[:4] == ["innermost", "realigned", "compute", "main"]
    assert stack[-1] == "_start"


def test_a_stack_ends_where_its_copy_does(program):
    with running([program, "deep"]) as pid:
        assert commonest(names(sample(pid))) == ["innermost", "deep"]


def test_a_stripped_function_gets_no_name_until_its_debug_file_is_there(tmp_path):
    program = build_activities(tmp_path, "-no-pie", "-Wl,--export-dynamic-symbol=realigned")
    debug = tmp_path / "activities.debug"
    subprocess.run(["objcopy", "--only-keep-debug", program, debug], check=True)
    subprocess.run(["objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program], check=True)
    with running([program, "compute"]) as pid:
        assert commonest(names(sample(pid, 20)))[:4] == ["innermost", "realigned", "compute", "main"]
        debug.unlink()
        assert commonest(names(sample(pid, 20)))[:4] == ["", "realigned", "", ""]


def test_a_program_that_was_rebuilt_while_it_runs_is_not_named_after_the_new_file(program, tmp_path):
    copy = shutil.copy(program, tmp_path)
    with running([copy, "compute"]) as pid:
        os.replace(shutil.copy(program, tmp_path / "new"), copy)  # noqa: PTH105
        assert commonest(names(sample(pid, 20))) == [""]


def until(sensor, wanted, done):
    records, deadline = [], time.monotonic() + 50
    while not done(records):
        assert time.monotonic() < deadline
        sensor.prepare(wanted)
        time.sleep(0.02)
        records += sensor.poll(time.monotonic_ns(), wanted)
    return records


def test_the_sensor_neither_waits_for_a_stopped_sampler_nor_hides_a_dead_one(program):
    sensor = StackSensor(start_after_seconds=0)
    with running([program, "format"]) as pid:
        wanted = Requests(sampled=[(pid, pid)])
        (record,) = until(sensor, wanted, bool)
        assert {row[:2] for row in record.activities} == {(pid, pid)}
        assert sum(row[3] for row in record.activities) == pytest.approx(sum(one.seconds for one in record.stacks))
        (sampler,) = sensor.pids()
        assert Path(f"/proc/{sampler}/oom_score_adj").read_text() == "1000\n"
        os.kill(sampler, signal.SIGSTOP)
        stop = time.monotonic() + 0.3
        until(sensor, wanted, lambda _: time.monotonic() > stop)
        os.kill(sampler, signal.SIGKILL)
        last = until(sensor, wanted, lambda records: records and records[-1].problem)[-1]
        assert "sampler process" in last.problem
        os.kill(pid, 0)
    sensor.close()


def test_a_program_that_only_links_libpython_is_not_taken_for_python(program, tmp_path):
    library = tmp_path / "libpython3.11.so"
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", library], input=b"void unused(void) {}", check=True)
    with running([program, "format"], LD_PRELOAD=str(library)) as pid:
        assert str(library) in Path(f"/proc/{pid}/maps").read_text()
        assert not AddressSpace(pid, Files(this_machine())).is_python
