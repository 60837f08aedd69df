"""A real job that hangs, under a real daemon, and what `watch` and `job` then say."""

import gzip
import os
import signal
import subprocess
from contextlib import contextmanager

import sysv_ipc

from rankwatch.sensors import procfs
from rankwatch.sensors.beacons import read_positions
from rigs.jobs import background
from rigs.mpi import OPEN_MPI
from rigs.service import FIXTURES, RANKWATCH, preloading, rankwatch, running_daemon, wait_until


@contextmanager
def segment(content):
    memory = sysv_ipc.SharedMemory(None, sysv_ipc.IPC_CREX, size=len(content))
    memory.write(content)
    try:
        yield memory.id
    finally:
        memory.remove()


def test_a_stopped_rank_is_named_with_its_function_and_line_and_leaves_nothing_behind(habits, socket_path, tmp_path):
    with (
        running_daemon(socket_path, "--state", tmp_path) as daemon,
        daemon.subscribe() as next_message,
        background([*RANKWATCH, "watch", "--connect", daemon.publish]) as watch,
        background(OPEN_MPI.launch(habits, "none", 200), env=preloading(socket_path)) as job,
    ):
        wait_until(lambda: daemon.metric("rankwatch_events_total") > 6000)
        ranks = subprocess.check_output(["pgrep", "-P", str(job.pid)], text=True).split()
        os.kill(int(ranks[1]), signal.SIGSTOP)
        _, opened = next_message("fault.hang")
        os.kill(int(ranks[1]), signal.SIGCONT)
        _, closed = next_message("fault.hang")
        next(line for line in watch.stdout if "hang fault" in line)
        sentence = watch.stdout.readline()
        wait_until(lambda: "hang" in rankwatch("job", job.pid, "--socket", socket_path).stdout)
        story = rankwatch("job", job.pid, "--socket", socket_path).stdout
    assert (opened["pid"], closed["id"], closed["state"]) == (int(ranks[1]), opened["id"], "closed")
    assert "at main (habits.c:" in sentence
    assert sentence.strip() in story
    wait_until(lambda: not any(procfs.is_running(int(pid)) for pid in ranks))
    creators = [line.split()[4] for line in (procfs.PROC / "sysvipc/shm").read_text().splitlines()]
    assert not set(ranks) & set(creators)


def test_a_segment_that_is_no_beacon_or_anothers_gives_no_place():
    sound = (1).to_bytes(8, "little").ljust(256 * 64, b"\0") + b"MPI_Send\0"
    with segment(sound) as good, segment(b"\xff" * 30_000) as noise, segment(b"x") as short:
        beacons = [(os.getpid(), one) for one in (good, noise, short, 2**31 - 1)] + [(os.getppid(), good)]
        assert [(place.pid, place.call, place.inside) for place in read_positions(beacons).ranks] == [
            (os.getpid(), "MPI_Send", True)
        ]


def test_a_beacon_of_format_1_opens_whole():
    with segment(gzip.decompress((FIXTURES / "release-1/beacon.gz").read_bytes())) as segment_id:
        (at,) = read_positions([(os.getpid(), segment_id)]).ranks
    assert (at.thread, at.call, at.inside, at.module, at.offset) == (0, "MPI_Recv", True, 0, 0x11A1)
    assert (at.moved_ns, at.polled_ns) == (2_367_864_064_271, 0)
