"""What `run` finds of real jobs' endings, files and memory. Shares of time are checked on made-up and recorded runs."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from rankwatch.sources import procfs
from rigs.jobs import background, watcher_of
from rigs.mpi import MPICH, OPEN_MPI, job_environment
from rigs.service import RANKWATCH, rankwatch, wait_until
from rigs.slow_storage import slow_storage

PROGRAMS = Path(__file__).parent / "programs"


def summary_of(tmp_path, *command):
    result = rankwatch("run", "--summary", tmp_path / "s.json", "--", *command, cwd=tmp_path)
    return json.loads((tmp_path / "s.json").read_text()), result


def followed_by(run):
    """The pids whose exits it will hear of."""
    pids = set()
    for path in Path(f"/proc/{watcher_of(run)}/fdinfo").iterdir():
        with suppress(OSError):
            pids.update(path.read_text().partition("\nPid:")[2].split()[:1])
    return pids


def summary_once_followed(tmp_path, launch):
    """Of programs/ends.c, whose two ranks go on only when `run` has found both."""
    command = [*RANKWATCH, "run", "--summary", "s.json", "--", *launch, "go"]
    with background(command, cwd=tmp_path, env=job_environment()) as run:
        ranks = {run.stdout.readline().strip() for _ in range(2)}
        wait_until(lambda: ranks <= followed_by(run))
        (tmp_path / "go").touch()
        run.communicate()
    return json.loads((tmp_path / "s.json").read_text())


ENDINGS = {
    "crash": {"kind": "signal", "signal": "SIGSEGV"},
    "abort": {"kind": "abort", "exit_code": 7},
    "exit": {"kind": "exit", "exit_code": 3},
}


@pytest.mark.parametrize(
    ("mpi", "how"),
    [
        pytest.param(mpi, how, id=f"{mpi.name}-{how}", marks=[pytest.mark.long] * (mpi is OPEN_MPI))
        for mpi in (MPICH, OPEN_MPI)
        for how in ENDINGS
    ],
)
def test_the_rank_that_failed_first_is_named_with_how(mpi, how, tmp_path):
    program = mpi.build(PROGRAMS / "ends.c", tmp_path / "ends", "-g")
    summary = summary_once_followed(tmp_path, mpi.launch(program, how))
    assert summary["ending"].items() >= {"rank": 1, **ENDINGS[how]}.items()
    assert ("ends.c:" in summary["ending"]["place"], summary["finding"]) == (True, "failed")


@pytest.mark.parametrize("how", ["abort", "exit"])
def test_it_is_named_even_if_run_gets_no_cpu_time_while_the_job_lasts(how, tmp_path):
    program = MPICH.build(PROGRAMS / "ends.c", tmp_path / "ends", "-g")
    command = [*RANKWATCH, "run", "--summary", "s.json", "--", "sh", "-c", 'echo $$; read _; exec "$@"', "sh"]
    with background([*command, *MPICH.launch(program, how)], cwd=tmp_path, stdin=subprocess.PIPE) as run:
        job, watcher = int(run.stdout.readline()), watcher_of(run)
        os.kill(watcher, signal.SIGSTOP)
        try:
            print(file=run.stdin, flush=True)
            wait_until(lambda: not procfs.is_running(job))
        finally:
            os.kill(watcher, signal.SIGCONT)
        run.communicate()
    summary = json.loads((tmp_path / "s.json").read_text())
    assert summary["ending"].items() >= {"rank": 1, **ENDINGS[how]}.items()
    assert ("ends.c:" in summary["ending"]["place"], summary["ranks"]) == (True, 2)


def test_a_command_without_mpi_gets_its_files_memory_and_exit_code(tmp_path):
    script = """
import json, os, time
block = b"x" * (200 << 20)
with open("out.dat", "wb", buffering=0) as file:
    for _ in range(100):
        for _ in range(1000):
            file.write(b"y" * 100)
        time.sleep(0.004)
    while not (os.path.exists("s.json") and (json.load(open("s.json"))["io"] or {}).get("written_bytes", 0) > 9.9e6):
        time.sleep(0.05)  # until `run` has read this process with its file open
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
raise SystemExit(4)
"""
    summary, result = summary_of(tmp_path, "sh", "-c", '"$0" -S -c "$1"; exit', sys.executable, script)
    io = summary["io"]
    assert (result.returncode, summary["ranks"], summary["ending"]["exit_code"]) == (4, 0, 4)
    assert summary["memory"]["peak_bytes"] == pytest.approx(1024 * int(result.stdout), rel=0.05)
    assert (io["written_bytes"], io["files"][0]["path"]) == (pytest.approx(1e7, rel=0.02), str(tmp_path / "out.dat"))
    assert "no MPI was seen" in result.stderr


def test_copies_under_the_wrong_launcher_are_found(tmp_path):
    program = MPICH.build(PROGRAMS / "ends.c", tmp_path / "ends")
    summary = summary_once_followed(tmp_path, OPEN_MPI.launch(program, "well"))
    assert (summary["finding"], "2 copies of it each ran as rank 0 of 1" in summary["verdict"]) == ("launch", True)


@pytest.mark.long
def test_a_rank_that_never_gets_through_mpi_init_is_found(tmp_path):
    program = MPICH.build(PROGRAMS / "ends.c", tmp_path / "ends")
    script = '[ "$PMI_RANK" = 1 ] || exec timeout 4 "$0" well'
    summary, _ = summary_of(tmp_path, *MPICH.launch("sh", "-c", script, program))
    assert "rank 0 waited in MPI_Init" in summary["verdict"] and "rank 1 had gone" in summary["verdict"]


WRITER = """
import os, sys, time
file, began = os.open(sys.argv[1], os.O_WRONLY | int(sys.argv[3])), time.monotonic()
while time.monotonic() < began + 1.5:
    os.write(file, bytes(int(sys.argv[2])))
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("size", "flags", "pattern"), [(32768, 0, "slow_storage"), (80, 0, "small_calls"), (32768, os.O_DSYNC, "syncs")]
)
def test_slow_storage_is_blamed_only_if_the_job_writes_well(tmp_path, size, flags, pattern):
    with slow_storage(tmp_path / "slow", 0.005) as folder:
        summary, _ = summary_of(tmp_path, sys.executable, "-S", "-c", WRITER, folder / "out", size, flags)
    assert (summary["finding"], summary["io"]["pattern"]) == ("io", pattern)
    assert summary["io"]["core_seconds"] == pytest.approx(1.5, abs=0.3)


@pytest.mark.long
def test_a_slow_reader_of_standard_output_is_not_slow_storage(tmp_path):
    script = '"$@" | while dd bs=32k count=1 status=none | wc -c | grep -qv "^0"; do sleep 0.02; done'
    writing = "import os\nlog = os.open('log', os.O_WRONLY | os.O_CREAT)\nfor _ in range(60): os.write(1, bytes(32768))"
    run = [*RANKWATCH, "run", "--summary", "s.json", "--", sys.executable, "-S", "-c", writing]
    subprocess.run(["sh", "-c", script, "sh", *run], cwd=tmp_path, check=True)
    summary = json.loads((tmp_path / "s.json").read_text())
    assert (summary["io"]["files"][0]["path"], summary["io"]["pattern"]) == ("standard output", "volume")


def test_an_unbound_serial_job_holds_one_core(tmp_path):
    summary, _ = summary_of(tmp_path, sys.executable, "-S", "-c", "import time\nwhile time.process_time() < 0.6: pass")
    assert (summary["cores"]["held"], summary["cores"]["unused_core_seconds"]) == (1, 0)


@pytest.mark.long
def test_a_call_through_mpi4py_is_placed_at_the_scripts_line(tmp_path):
    (tmp_path / "late.py").write_text(
        "import time\nfrom mpi4py import MPI\nfor _ in range(30):\n"
        "    time.sleep(0.1 * MPI.COMM_WORLD.rank)\n    MPI.COMM_WORLD.Barrier()\n"
    )
    summary, _ = summary_of(tmp_path, "env", "MPI4PY_MPIABI=openmpi", *OPEN_MPI.launch(sys.executable, "late.py"))
    assert "MPI_Barrier at <module> (late.py:5)" in [region["place"] for region in summary["regions"]]
