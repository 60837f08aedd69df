"""What a daemon meets in months on a shared node: crashes, floods, a full disk, a clock that steps."""

import itertools
import json
import os
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from rankwatch.sources import procfs
from rankwatch.wording.text import printable
from rigs.jobs import background, fault_on, names_culprit, one_job, wait_until_named
from rigs.mpi import MPICH, job_environment
from rigs.senders import (
    STRANGER,
    as_user,
    connected,
    flood,
    is_closed,
    raw_peer,
    send_job,
    whole_job,
)
from rigs.service import RANKWATCH, preloading, rankwatch, running_daemon, wait_until


def ask(socket_path, *command):
    return json.loads(rankwatch(*command, "--json", "--socket", socket_path).stdout)


def stored(state):
    with closing(sqlite3.connect(state / "history.sqlite", timeout=30)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return [json.loads(text) for (text,) in database.execute("SELECT message FROM entries")]


def resident_bytes(daemon):
    return procfs.task_stat(daemon.process.pid, daemon.process.pid).resident_bytes


@pytest.mark.alone
def test_after_kill_9_the_open_alert_is_closed_and_the_next_fault_is_caught(habits, socket_path, tmp_path):
    with one_job(habits, socket_path) as job:
        with running_daemon(socket_path, "--state", tmp_path) as daemon:
            wait_until(lambda: daemon.metric("rankwatch_jobs") == 1)
            with fault_on(job) as first:
                (opened, *_) = wait_until(lambda: list(filter(names_culprit(first, "open"), stored(tmp_path))))
                daemon.process.kill()
        with running_daemon(socket_path, "--state", tmp_path) as daemon, daemon.subscribe() as next_message:
            _, closed = next_message("fault.", lambda alert: alert["id"] == opened["id"])
            assert (closed["state"], closed["culprit"]) == ("closed", opened["culprit"])
            assert closed["end"] >= closed["start"]
            with fault_on(job) as second:
                wait_until_named(socket_path, second)
            assert next_message("fault.", names_culprit(second, "closed"))[1]["pid"] == job.pid
            wait_until(lambda: closed in ask(socket_path, "job", job.pid)["alerts"])
        assert job.poll() is None


def test_kill_9_in_mid_write_leaves_the_history_whole(socket_path, tmp_path):
    def stream():
        with suppress(OSError), raw_peer(socket_path) as peer:
            for number in itertools.count():
                peer.sendall(whole_job(str(number)))

    journal = tmp_path / "history.sqlite-journal"
    with running_daemon(socket_path, "--state", tmp_path) as daemon:
        send_job(socket_path, "before")
        before = wait_until(lambda: stored(tmp_path))
        threading.Thread(target=stream).start()
        while True:
            if journal.exists():
                daemon.process.send_signal(signal.SIGSTOP)
                os.waitpid(daemon.process.pid, os.WUNTRACED)
                if journal.exists():
                    break
                daemon.process.send_signal(signal.SIGCONT)
    with running_daemon(socket_path, "--state", tmp_path) as daemon:
        send_job(socket_path, "after")
        wait_until(lambda: [end for end in stored(tmp_path) if end["job_id"] == "after"])
        assert before[0] in stored(tmp_path)
        assert daemon.metric("rankwatch_store_up", store="history") == 1


def test_a_full_disk_stops_the_history_and_nothing_else(socket_path, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", tmp_path], check=True)
    try:
        with running_daemon(socket_path, "--state", tmp_path) as daemon, daemon.subscribe() as next_message:
            with suppress(OSError):
                (tmp_path / "filler").write_bytes(bytes(1 << 20))
            send_job(socket_path, "1")
            assert next_message("job.end")[1]["job_id"] == "1"
            wait_until(lambda: daemon.metric("rankwatch_store_up", store="history") == 0)
            wait_until(lambda: "full" in ask(socket_path, "status")["problems"].get("history", ""))
            (tmp_path / "filler").unlink()
            send_job(socket_path, "2")
            wait_until(lambda: daemon.metric("rankwatch_store_up", store="history"))
            wait_until(lambda: [end["job_id"] for end in stored(tmp_path)] == ["1", "2"])
            assert daemon.metric("rankwatch_store_dropped_total", store="history") == 0
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_stray_bytes_on_the_socket_cost_only_their_connections(socket_path):
    with running_daemon(socket_path) as daemon:
        for stray in [b"hello world\n"] * 50 + [b"hello world\n" * 50, bytes.fromhex("0100020078")]:
            with connected(socket_path) as peer:
                peer.sendall(stray)
                assert is_closed(peer)
        send_job(socket_path, "1")
        wait_until(lambda: daemon.logged("job_end"))
        assert daemon.metric("rankwatch_batches_rejected_total", reason="malformed") == 52


def test_an_idle_daemon_hears_jobs_again_after_its_socket_was_deleted(socket_path):
    with running_daemon(socket_path) as daemon:
        socket_path.unlink()
        wait_until(lambda: daemon.logged("socket_restored"))
        send_job(socket_path, "1")
        assert wait_until(lambda: daemon.logged("job_end"))[0]["job_id"] == "1"


def test_the_shortest_jobs_lose_nothing_between_two_ticks(habits, socket_path, tmp_path):
    (tmp_path / "brief.c").write_text(
        "#include <mpi.h>\nint main(void) { MPI_Init(0, 0); MPI_Barrier(MPI_COMM_WORLD); return MPI_Finalize(); }"
    )
    brief, environment = MPICH.build(tmp_path / "brief.c", tmp_path / "brief"), preloading(socket_path)
    with running_daemon(socket_path) as daemon, background([habits, "none", "200"], env=environment):
        wait_until(lambda: daemon.metric("rankwatch_jobs"))
        for _ in range(10):
            subprocess.run([brief], env=environment, check=True)
        wait_until(lambda: len(daemon.logged("job_end")) == 10)
    assert {(end["finalized"], end["events_dropped"]) for end in daemon.logged("job_end")} == {(True, 0)}


@pytest.mark.parametrize("connections", [1, 200])
@pytest.mark.alone
def test_one_users_flood_hides_no_fault_of_another(habits, socket_path, tmp_path, connections):
    socket_path.parent.chmod(0o755)
    with (
        running_daemon(socket_path, "--state", tmp_path) as daemon,
        daemon.subscribe() as next_message,
        one_job(habits, socket_path) as job,
    ):
        wait_until(lambda: daemon.metric("rankwatch_jobs"))
        base = resident_bytes(daemon)
        with as_user(STRANGER, flood, socket_path, str(job.pid), connections):
            wait_until(lambda: daemon.metric("rankwatch_jobs_ended_total") + daemon.metric("rankwatch_jobs") > 50)
            with fault_on(job) as fault:
                _, alert = next_message("fault.", lambda one: one["uid"] == 0 and names_culprit(fault, "open")(one))
            assert resident_bytes(daemon) - base < 256 << 20
            story = ask(socket_path, "job", job.pid)
    assert (alert["pid"], alert["user"]) == (job.pid, "root")
    assert story["uids"] == [0, STRANGER]
    assert [(run["uid"], run["program"]) for run in story["running"]] == [(0, "habits")]


@pytest.mark.parametrize(
    ("first", "jobs", "mebibytes"), [(500, 1000, 16), pytest.param(5000, 10_000, 4, marks=pytest.mark.long)]
)
def test_after_many_short_jobs_memory_descriptors_and_series_are_back_at_their_base(
    socket_path, tmp_path, first, jobs, mebibytes
):
    """The daemon's queues and caches grow by about 16 MiB until they are full, which takes some 4,000 jobs."""

    def run(numbers):
        for number in numbers:
            if number % 50:
                send_job(socket_path, str(number))
            else:  # it dies without a goodbye
                with as_user(0, lambda n=number: send_job(socket_path, str(n), last=False, finalized=False)) as rank:
                    rank.join()
            if number % 100 == 99:
                wait_until(lambda n=number: daemon.metric("rankwatch_jobs_ended_total") > n - 200)
        wait_until(lambda: daemon.metric("rankwatch_jobs_ended_total") == numbers.stop)

    def series():
        return len(daemon.scrape().splitlines())

    def descriptors():
        return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))  # noqa: PTH208

    (tmp_path / "c.toml").write_text("cpu_budget = 1")
    with running_daemon(socket_path, "--state", tmp_path, "--config", tmp_path / "c.toml") as daemon:
        base_descriptors, base_series = descriptors(), series()
        run(range(first))
        base_memory = resident_bytes(daemon)
        run(range(first, first + jobs))
        assert (daemon.metric("rankwatch_jobs"), series()) == (0, base_series)
        wait_until(lambda: descriptors() <= base_descriptors)
        assert resident_bytes(daemon) - base_memory < mebibytes << 20
        wait_until(lambda: len(stored(tmp_path)) == first + jobs)


@pytest.mark.long
def test_a_step_of_the_clock_and_a_suspended_job_raise_no_alert(habits, socket_path, tmp_path):
    library, clock = tmp_path / "clock.so", tmp_path / "clock"
    source = Path(__file__).with_name("programs") / "stepped_clock.c"
    subprocess.run(["cc", "-Wall", "-Werror", "-shared", "-fPIC", source, "-o", library], check=True)
    faked = job_environment(LD_PRELOAD=library, CLOCK_STEP=clock)
    with (
        running_daemon(socket_path, env=faked) as daemon,
        daemon.subscribe() as next_message,
        background([habits, "none", "200"], env=preloading(socket_path)) as job,
    ):
        wait_until(lambda: daemon.metric("rankwatch_jobs"))
        for seconds in (10_800, -10_800):
            job.send_signal(signal.SIGSTOP)
            clock.write_text(str(seconds))
            next_message("heartbeat", lambda beat, s=seconds: abs(beat["time"] - time.time() - s) < 60)
            job.send_signal(signal.SIGCONT)
            next_message("heartbeat")
        assert ask(socket_path, "status")["jobs"][0]["program"] == "habits"
        job.terminate()
        assert 0 < next_message("job.end")[1]["profile"]["wall_seconds"] < 600
    # Whatever else runs on this machine may truly take the core, or slow it.
    assert [alert for alert in daemon.logged("fault") if alert["cause"] != "external" and alert["type"] != "slow"] == []


@pytest.mark.alone
def test_hostile_names_stay_text_everywhere(habits, socket_path, tmp_path):
    hog = tmp_path / os.fsdecode(b'\x1b[2J"\n<b>\xff\\{')
    hog.symlink_to("/bin/sh")
    job_id, cpu = "../<i>'; --", ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    (tmp_path / "c.toml").write_text(f'job_folder = "{tmp_path}/shared"')
    (tmp_path / "shared").mkdir()
    environment = preloading(socket_path) | {"SLURM_JOB_ID": job_id, "SLURM_JOB_ACCOUNT": 'a"\n\x1b'}
    with (
        running_daemon(socket_path, "--state", tmp_path, "--config", tmp_path / "c.toml") as daemon,
        daemon.subscribe() as next_message,
        background([*cpu, habits, "none", "200"], env=environment),
    ):
        with background([*cpu, hog, "-c", "while :; do :; done"]) as fault:
            wait_until_named(socket_path, fault)
        name = next_message("fault.", names_culprit(fault, "closed"))[1]["culprit"]["comm"]
        send_job(socket_path, "\x1b]0;x\x07\n", program="\x9b2J\r", account="\u202e")
        next_message("job.end")
        assert "<b>" in name
        assert daemon.metric("rankwatch_fault_info", job_id=job_id, culprit=printable(name)) == 1
        assert daemon.metric("rankwatch_fault_job_info", job_id=job_id, user="root") == 1
        wait_until(lambda: name in [line["culprit"]["comm"] for line in daemon.logged("fault") if line["culprit"]])
        wait_until(lambda: len(list((tmp_path / "shared").iterdir())) == 2)
        for command in (["status"], ["job", job_id]):
            text = subprocess.check_output([*RANKWATCH, *command, "--socket", socket_path]).decode()
            assert r'\x1b[2J"\n<b>' in text
            assert text.replace("\n", "").isprintable()
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == ["shared"]
