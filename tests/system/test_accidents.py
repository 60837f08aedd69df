"""A real daemon whose own code, log, files and folders fail."""

import fcntl
import gzip
import json
import multiprocessing
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest

from rankwatch.agent.upkeep.folders import StateFolder
from rankwatch.agent.upkeep.repairs import Repairs
from rankwatch.boundary import STRICT
from rankwatch.records.errors import RankwatchError
from rankwatch.store.history import History
from rankwatch.store.status_file import read_status
from rigs import service
from rigs.corpus import MELT
from rigs.jobs import background, fault_on, names_culprit, one_job
from rigs.mpi import job_environment
from rigs.senders import STRANGER, as_user, send_job
from rigs.service import PORTS, RANKWATCH, rankwatch, running_daemon, wait_until


def status_of(socket_path):
    with suppress(RankwatchError):
        return read_status(str(socket_path))


def problems(socket_path):
    return read_status(str(socket_path)).problems


@pytest.fixture
def everything(tmp_path):
    """The flags of a daemon with every folder."""
    folders = ("state", "job_folder", "trace_folder", "ipm_folder")
    for key in folders:
        (tmp_path / key).mkdir()
    (tmp_path / "c").write_text("".join(f'{key} = "{tmp_path / key}"\n' for key in folders))
    return "--config", tmp_path / "c"


@contextmanager
def buggy_daemon(monkeypatch, socket_path, flags, bugs, strict=""):
    switch = socket_path.with_name("bugs-on")
    monkeypatch.setattr(
        service, "RANKWATCH", [sys.executable, Path(__file__).with_name("programs") / "buggy_daemon.py"]
    )
    environment = job_environment(BUGS=" ".join(bugs), BUGS_ON=switch) | {STRICT: strict}
    with running_daemon(socket_path, *flags, env=environment) as daemon:
        switch.touch()
        yield daemon, switch


def contained(daemon):
    return sorted(line["exception"].rpartition(" rankwatch.")[2] for line in daemon.logged("error_contained"))


def test_a_job_end_goes_out_past_a_bug_in_everything_else_and_each_part_works_again(
    monkeypatch, socket_path, everything, tmp_path
):
    bugs = [
        "agent.job_ends.fingerprinting:fingerprint",
        "agent.job_ends.ipm_folder:IpmFolder._files",
        "agent.metrics.codes:CodeMetrics.collect",
        "agent.metrics.codes:CodeMetrics.emit",
        "agent.settings.reconfiguring:Reconfiguring.collect",
        "agent.sinks.job_folder:append_entry",
        "agent.sinks.log:LogSink.emit",
        "agent.sinks.trace_samples:TraceSamples._take",
        "agent.job_ends.unwatched:UnwatchedJobs.collect",
        "agent.users:UserNames.of",
        "store.history:History.add",
        "store.status_file:StatusFile.write",
    ]
    with buggy_daemon(monkeypatch, socket_path, everything, bugs) as (daemon, switch), daemon.subscribe() as message:
        for job_id in "12":
            send_job(socket_path, job_id)
            _, end = message("job.end")
            assert (end["job_id"], end["code"], end["user"]) == (job_id, None, None)
        wait_until(lambda: daemon.metric("rankwatch_errors_total", part="sink") and len(contained(daemon)) >= len(bugs))
        assert daemon.metric("rankwatch_errors_total", part="sensor") >= 3
        assert contained(daemon) == sorted(bugs)
        wait_until(lambda: daemon.metric("rankwatch_store_dropped_total", store="history") == 2)
        switch.unlink()
        send_job(socket_path, "3")
        wait_until(lambda: History(tmp_path / "state").of_job("3") and list(tmp_path.glob("job_folder/*/job-3/*")))
        wait_until(lambda: "errors contained" in problems(socket_path).get("program", ""))


def test_a_bug_in_publishing_or_in_loading_a_model_costs_nothing_else(monkeypatch, socket_path, tmp_path):
    bugs = ["agent.publishing.publisher:Publisher.job_end", "agent.settings.model_file:ModelFile._take"]
    with buggy_daemon(monkeypatch, socket_path, ["--model", tmp_path / "m"], bugs) as (daemon, switch):
        (tmp_path / "m").touch()
        send_job(socket_path, "1")
        wait_until(lambda: daemon.logged("job_end") and contained(daemon) == sorted(bugs))
        switch.unlink()
        (tmp_path / "m").write_text("thesis")
        assert "damaged" in wait_until(lambda: daemon.logged("model_refused"))[0]["reason"]


@pytest.mark.parametrize(
    "bug", ["beacons:Beacons.poll", pytest.param("schedstat:Sampler.sample", marks=pytest.mark.long)]
)
@pytest.mark.alone
def test_a_sensor_that_raises_costs_only_itself(monkeypatch, habits, socket_path, bug):
    with (
        buggy_daemon(monkeypatch, socket_path, [], [f"sources.{bug}"]) as (daemon, _),
        one_job(habits, socket_path) as job,
    ):
        # Without samples, the events show a fault only once their baseline is learnt, on an idle machine.
        seconds = 4 if "Sampler" in bug else 0
        wait_until(lambda: (status := status_of(socket_path)) and any(one.seconds > seconds for one in status.jobs))
        with fault_on(job) as fault:
            wait_until(lambda: any(map(names_culprit(fault, "open"), daemon.logged("fault"))))
        job.kill()
        wait_until(lambda: daemon.logged("job_end"))
        errors = {one.labels["part"]: one.value for one in daemon.samples("rankwatch_errors_total") if one.value}
        assert (list(errors), errors["sensor"] > 1, contained(daemon)) == (["sensor"], True, [f"sources.{bug}"])


def test_under_the_tests_a_bug_on_a_background_thread_ends_the_daemon(monkeypatch, socket_path, everything):
    with buggy_daemon(monkeypatch, socket_path, everything, ["store.history:History.add"], "1") as (daemon, _):
        send_job(socket_path, "1")
        assert daemon.process.wait(60) == 1
    assert "ZeroDivisionError" in next(socket_path.parent.glob("log-*")).read_text()


@pytest.mark.parametrize("log", ["full", "closed pipe", "closed descriptor", "unread pipe"])
def test_a_log_that_cannot_be_written_neither_ends_nor_stalls_the_daemon(socket_path, tmp_path, log):
    def metric(name):
        with urllib.request.urlopen(f"http://{address}/metrics") as page:
            return sum(float(line.split()[-1]) for line in page.read().decode().splitlines() if line.startswith(name))

    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    redirection = {"full": "2>/dev/full", "closed descriptor": "2>&-"}.get(log, "")
    command = ["sh", "-c", f'exec "$@" {redirection}', "-", *RANKWATCH, "daemon", "--socket", socket_path, *PORTS]
    (tmp_path / "c").write_text("cpu_budget = 1")
    with ExitStack() as stack:
        daemon = stack.enter_context(subprocess.Popen([*command, "--config", tmp_path / "c"], stderr=writing))
        stack.callback(daemon.kill)
        os.close(writing)
        os.close(reading) if log == "closed pipe" else stack.callback(os.close, reading)
        address, sent = wait_until(lambda: status_of(socket_path)).metrics, 0
        while not sent or not metric("rankwatch_log_lines_lost_total"):
            for number in range(sent, sent := sent + 200):
                send_job(socket_path, str(number), program="\x01" * 60, account="\x01" * 60)
            wait_until(lambda n=sent: metric("rankwatch_jobs_ended_total") == n)
            assert sent < 4000
        wait_until(lambda: "lines lost" in problems(socket_path).get("log", ""))
        daemon.terminate()
        assert daemon.wait(30) == 0


def test_damaged_stores_are_set_aside_and_deleted_folders_are_made_again(socket_path, everything, tmp_path):
    def stored(job_id):
        send_job(socket_path, job_id)
        return wait_until(lambda: History(state).of_job(job_id))

    def repairs():
        return {one.labels["part"]: one.value for one in daemon.samples("rankwatch_repairs_total") if one.value}

    state = tmp_path / "state"
    for name in ("history.sqlite", "ipm-logs.sqlite"):
        (state / name).write_text("thesis" * 99)
    (tmp_path / "ipm_folder" / "melt").write_bytes(gzip.decompress(MELT.read_bytes()))
    with running_daemon(socket_path, *everything) as daemon:
        wait_until(lambda: daemon.logged("job_end") and stored("1"))
        assert repairs() == {"history": 1, "ipm_ledger": 1}
        assert [path.read_text() for path in state.glob("*.damaged-1")] == ["thesis" * 99] * 2
        wait_until(lambda: "history.sqlite.damaged-1" in rankwatch("status", "--socket", socket_path).stdout)
        folders = [state, *tmp_path.glob("[jt]*_folder"), socket_path.with_name("jobs"), socket_path.with_name("ended")]
        modes = [folder.stat().st_mode for folder in folders]
        for number, folder in enumerate(folders):
            shutil.rmtree(folder.rename(folder.with_name(f"gone-{number}")))
        parts = {"state", "history", "ipm_ledger", "job_folder", "traces", "slurm_marks"}
        wait_until(lambda: set(read_status(str(socket_path)).repaired) == parts and repairs()["ipm_ledger"] == 2)
        wait_until(lambda: {line["part"] for line in daemon.logged("repaired")} == parts)
        assert set(problems(socket_path)) == parts
        assert [folder.stat().st_mode for folder in folders] == modes
        assert stored("2")
        second = rankwatch("daemon", *everything, "--socket", socket_path.with_name("second"), *PORTS)
        assert (second.returncode, "another daemon is using" in second.stderr) == (1, True)
        assert [end["source"] for end in daemon.logged("job_end")].count("ipm") == 1


def test_a_socket_that_is_taken_away_shows_in_status_and_metrics_until_it_is_back(socket_path):
    with running_daemon(socket_path) as daemon:
        (other := socket_path.with_name("other")).touch()
        other.replace(socket_path)
        wait_until(lambda: "socket" in problems(socket_path))
        assert (daemon.metric("rankwatch_socket_up"), read_status(str(socket_path)).repaired) == (0, ())
        socket_path.unlink()
        wait_until(lambda: read_status(str(socket_path)).repaired == ("socket",))
        assert (daemon.metric("rankwatch_socket_up"), daemon.metric("rankwatch_repairs_total", part="socket")) == (1, 1)


def test_stores_of_a_later_format_stop_nothing(socket_path, everything, tmp_path):
    paths = [tmp_path / "state" / name for name in ("history.sqlite", "ipm-logs.sqlite")]
    for path in paths:
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 3")
    before = [path.read_bytes() for path in paths]
    with running_daemon(socket_path, *everything) as daemon:
        send_job(socket_path, "1")
        wait_until(lambda: daemon.logged("job_end") and len(problems(socket_path)) == 2)
        assert ["has format 3" in problems(socket_path)[part] for part in ("history", "ipm_folder")] == [True, True]
    assert [path.read_bytes() for path in paths] == before


def test_a_second_daemon_touches_nothing_and_status_knows_at_once_of_a_kill(socket_path, tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in (tmp_path, *tmp_path.iterdir())}

    with running_daemon(socket_path, "--state", tmp_path) as daemon:
        before, other = files(), socket_path.parent / "other" / "s"
        second = rankwatch("daemon", "--state", tmp_path, "--socket", other, *PORTS)
        assert second.stderr == f"rankwatch: another daemon is using {tmp_path}; stop it, or choose another --state\n"
        assert (second.returncode, files(), other.parent.exists()) == (1, before, False)
        daemon.process.kill()
        daemon.process.wait()
        with pytest.raises(RankwatchError, match=rf"\(pid {daemon.process.pid}\) is dead"):
            read_status(str(socket_path))
        result = rankwatch("status", "--socket", socket_path)
        assert (result.returncode, result.stdout, "is dead" in result.stderr) == (1, "", True)


@pytest.mark.parametrize("chance", ["none", "the lock was made readable", "all may write to the folder"])
def test_another_user_cannot_hold_the_state_folder(socket_path, chance):
    def hold():
        files = [os.open(state, os.O_RDONLY)]
        fcntl.flock(files[0], fcntl.LOCK_EX)
        for flags, kind in ((os.O_RDONLY, fcntl.LOCK_SH), (os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX)):
            with suppress(OSError):
                files.append(os.open(state / "daemon.lock", flags))
                fcntl.flock(files[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.lockf(files[-1], kind)
        held.put(len(files) > 1)
        time.sleep(200)

    def start():
        with as_user(0, StateFolder, state, Repairs()) as daemon:
            daemon.join()
        return daemon.exitcode

    (state := socket_path.parent).chmod(0o1777 if "folder" in chance else 0o755)
    assert "folder" in chance or start() == 0
    if "readable" in chance:
        (state / "daemon.lock").chmod(0o644)
    held = multiprocessing.SimpleQueue()
    with as_user(STRANGER, hold):
        assert held.get() == (chance != "none")
        StateFolder(state, Repairs()).keep()
        assert start() == 1


def test_a_service_starts_although_its_ports_are_taken_and_gets_them_later(socket_path):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        flags = [f"--publish=tcp://127.0.0.1:{one.getsockname()[1]}", f"--metrics=127.0.0.1:{two.getsockname()[1]}"]
        by_hand = rankwatch("daemon", "--socket", socket_path, *flags)
        assert (by_hand.returncode, "Address already in use" in by_hand.stderr) == (1, True)
        as_service = job_environment(NOTIFY_SOCKET=socket_path.with_name("systemd"))
        with running_daemon(socket_path, *flags, env=as_service) as daemon:
            send_job(socket_path, "1")
            wait_until(lambda: daemon.logged("job_end"))
            assert list(problems(socket_path)) == ["subscribers", "metrics"]
            two.close()
            wait_until(lambda: "metrics" not in problems(socket_path))
            assert daemon.metric("rankwatch_publisher_up") == 0
            one.close()
            with daemon.subscribe():
                assert daemon.metric("rankwatch_publisher_up") == 1


def test_status_stays_true_on_a_full_disk(socket_path):
    def fill():
        with suppress(OSError), (folder / "filler").open("ab") as filler:
            filler.write(bytes(1 << 20))

    mount = 'mount -t tmpfs -o size=256k tmpfs "$0" && exec sleep 200'
    with background(["unshare", "--mount", "sh", "-c", mount, socket_path.parent]) as namespace:
        folder = Path(f"/proc/{namespace.pid}/root{socket_path.parent}")
        wait_until(lambda: folder.stat().st_dev != socket_path.parent.stat().st_dev)
        inside, entering = folder / socket_path.name, ["nsenter", f"--mount=/proc/{namespace.pid}/ns/mnt"]
        fill()
        with background([*entering, *RANKWATCH, "daemon", "--socket", socket_path, *PORTS]) as daemon:
            wait_until(lambda: status_of(inside) and "No space" in problems(inside).get("status", ""))
            (folder / "filler").unlink()
            wait_until(lambda: not problems(inside))
            wait_until(lambda: fill() or "No space" in problems(inside).get("status", ""))
            send_job(inside, "1")
            wait_until(lambda: read_status(str(inside)).recent_ends)
            shown = json.loads(rankwatch("status", "--json", "--socket", inside).stdout)
            assert ([end["job_id"] for end in shown["recent_ends"]], list(shown["problems"])) == (["1"], ["status"])
            wait_until(lambda: read_status(str(inside)).monotonic > shown["monotonic"])
            daemon.kill()
            daemon.wait()
            with pytest.raises(RankwatchError, match="is dead"):
                read_status(str(inside))


@pytest.mark.alone
def test_a_jobs_end_counts_its_faults_across_a_stop_and_a_kill(habits, socket_path, tmp_path):
    def alerts():
        return [entry for entry in History(tmp_path).of_job(str(job.pid)) if hasattr(entry, "severity")]

    with one_job(habits, socket_path) as job:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with running_daemon(socket_path, "--state", tmp_path) as daemon:
                wait_until(lambda: daemon.metric("rankwatch_jobs") == 1)
                with fault_on(job):
                    opened, *_ = wait_until(lambda: [a for a in daemon.logged("fault") if a["pid"] == job.pid])
                    wait_until(lambda one=opened: one["id"] in [alert.id for alert in alerts()])
                    daemon.process.send_signal(number)
                    daemon.process.wait()
        before = len(alerts())
        with running_daemon(socket_path, "--state", tmp_path) as daemon:
            (running,) = wait_until(lambda: [j for j in status_of(socket_path).jobs if j.job_id == str(job.pid)])
            job.kill()
            job.wait()
            (end,) = wait_until(lambda: daemon.logged("job_end"))
            daemon.process.terminate()
            daemon.process.wait()
    assert 2 <= before <= running.faults <= end["faults"] == len(alerts())
    assert end["lost_seconds"] == pytest.approx(sum(alert.lost_seconds for alert in alerts()), abs=0.01)
