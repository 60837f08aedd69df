"""A rank that goes on as before is only skimmed, and any change has it read in full."""

import subprocess
import sys

import pytest

from rankwatch.sources.processes import status
from rankwatch.sources.processes.blocking import Punctuality
from rankwatch.sources.processes.private import PrivateFiles
from rankwatch.sources.processes.process import FollowedProcess
from rigs.service import wait_until

OBEYING = "import sys, time\nfor line in sys.stdin: exec(line); print(flush=True)"
NETWORK = status.Network()


@pytest.fixture
def calm(tmp_path):
    """A process that has just been skimmed, and a function that has it run a line of Python."""
    with subprocess.Popen([sys.executable, "-S", "-c", OBEYING], stdin=-1, stdout=-1, bufsize=0, cwd=tmp_path) as child:

        def run(line):
            child.stdin.write(line.encode() + b"\n")
            child.stdout.readline()

        run("pass")
        process = FollowedProcess(PrivateFiles(), child.pid, NETWORK, Punctuality())
        wait_until(lambda: process.read(NETWORK, unheard=False) or process.skim())
        yield process, run
        child.stdin.close()


def test_a_full_reading_comes_after_a_few_skims(calm):
    process, _ = calm
    before = process.use
    assert [process.skim() for _ in range(4)] == [True, True, True, False]
    assert process.use.read_ns > before.read_ns
    assert process.use.private_bytes == before.private_bytes > 0


@pytest.mark.parametrize(
    ("line", "amount", "least"),
    [
        ("(file := open('out', 'wb', 0)).write(b'x' * 70_000)", lambda use: use.work.written_bytes, 70_000),
        ("held = b'x' * 2**24", lambda use: use.private_bytes, 2**24),
        ("while time.process_time() < 0.5: pass", lambda use: use.work.cpu_seconds, 0.45),
    ],
    ids=["files", "memory", "work"],
)
def test_a_change_ends_the_skimming_and_is_counted(calm, line, amount, least):
    process, run = calm
    run(line)
    assert not process.skim()
    process.read(NETWORK, unheard=False)
    assert amount(process.use) >= least
