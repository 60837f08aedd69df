"""A site's judge and two daemons as processes, with a real job whose ranks are one on each."""

import json
import os
import signal
import sqlite3
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import zmq

from rankwatch.client import Alert, follow
from rankwatch.client.keys import create_keys, read_key_pair, read_public_key
from rankwatch.judge.transport.uplink import Keys, Uplink
from rankwatch.store.code_models import CODE_MODELS
from rankwatch.store.models import FAULT_MODELS
from rigs.jobs import background
from rigs.mpi import OPEN_MPI
from rigs.service import PORTS, RANKWATCH, Daemon, preloading, rankwatch, running_daemon, wait_until


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name in ("judge", "nodes/node", "admins/ops", f"users/{os.getuid()}", "users/54321", "stranger"):
        (folder / name).parent.mkdir(exist_ok=True)
        create_keys(folder / name)
    ring = OPEN_MPI.build(Path(__file__).parent / "programs/ring.c", folder / "ring", "-g")
    with ExitStack() as stack, (folder / "log").open("w") as log:
        flags = ["--keys", folder, "--listen", "tcp://127.0.0.1:*", *PORTS, "--state", folder / "state"]
        judge = Daemon(stack.enter_context(background([*RANKWATCH, "judge", *flags], stderr=log)), None, folder / "log")
        listen, daemons = judge.logged("ready")[0]["listen"], {}
        for rank in (0, 1):
            keys = {"judge": listen, "judge_key": f"{folder}/judge.key", "node_key": f"{folder}/nodes/node.key_secret"}
            (config := folder / f"n{rank}.toml").write_text(
                "\n".join(f"{key} = {json.dumps(value)}" for key, value in (keys | {"host": f"n{rank}"}).items())
            )
            daemons[rank] = stack.enter_context(running_daemon(folder / f"s{rank}", "--config", config))
        script = f"RANKWATCH_SOCKET={folder}/s$OMPI_COMM_WORLD_RANK exec {ring} tag 0.5 1"
        with background(OPEN_MPI.launch("sh", "-c", script), env=preloading(folder / "none")) as job:
            events = follow([judge.publish], server_key=folder / "judge.key", key=folder / "admins/ops.key_secret")
            with closing(events):
                messages = (event.message for event in events)
                hangs = (one for one in messages if isinstance(one, Alert) and one.type == "hang")
                alert = next(
                    one for one in hangs if one.evidence.reason
                )  # a late node's counts come after its standstill
            wait_until(lambda: judge.samples("rankwatch_judge_fault_info"))
            wait_until(
                lambda: all(one.metric("rankwatch_launch_ranks_share", state="waiting") for one in daemons.values())
            )
            scraped = {rank: daemon.samples("rankwatch_launch_ranks_share") for rank, daemon in daemons.items()}
        wait_until(lambda: judge.logged("job_end"))
        yield SimpleNamespace(
            folder=folder, judge=judge, listen=listen, daemons=daemons, job=job.pid, alert=alert, scraped=scraped
        )


def ask(site, key):
    keys = ["--server-key", site.folder / "judge.key", "--key", site.folder / f"{key}.key_secret"]
    return rankwatch("job", site.job, "--json", "--judge", site.listen, *keys)


def test_a_subscriber_hears_of_a_hang_that_neither_node_could_see(site):
    assert (site.alert.severity, site.alert.evidence.reason, site.alert.evidence.hosts) == (
        "page",
        "wrong_tag",
        ["n0", "n1"],
    )
    assert [line for daemon in site.daemons.values() for line in daemon.logged("fault") if line["type"] == "hang"] == []


def test_both_nodes_give_prometheus_one_name_for_the_launch(site):
    waiting = [one for samples in site.scraped.values() for one in samples if one.labels["state"] == "waiting"]
    assert [(one.labels["launch"], one.value) for one in waiting] == [(site.alert.run, 0.5)] * 2


def test_a_user_sees_only_their_own_jobs_and_an_administrator_all(site):
    for key in (f"users/{os.getuid()}", "admins/ops"):
        story = wait_until(lambda key=key: (story := json.loads(ask(site, key).stdout))["ends"] and story)
        assert site.alert.id in [alert["id"] for alert in story["alerts"]]
        assert [(end["hosts"], end["profile"]["ranks_read"]) for end in story["ends"]] == [(["n0", "n1"], 2)]
    other = json.loads(ask(site, "users/54321").stdout)
    assert (other["alerts"], other["ends"], other["uids"]) == ([], [], [])
    assert (site.folder / "state").stat().st_mode & 0o077 == 0


def test_only_a_nodes_key_may_report_and_an_unknown_key_gets_in_only_once_it_is_listed(site):
    def uplink(name):
        keys = Keys(*read_key_pair(site.folder / f"{name}.key_secret"), read_public_key(site.folder / "judge.key"))
        return closing(Uplink(site.listen, keys, name, print))

    def dropped(link):
        link.exchange([])
        return site.judge.metric("rankwatch_judge_reports_dropped_total", reason="forbidden")

    with uplink("stranger") as stranger, uplink("users/54321") as user:
        wait_until(lambda: dropped(user))
        assert not (dropped(stranger) and stranger.was_connected)
    assert site.judge.metric("rankwatch_judge_nodes") == 2
    (site.folder / "admins/new.key").write_text((site.folder / "stranger.key").read_text())
    site.judge.process.send_signal(signal.SIGHUP)
    wait_until(lambda: site.judge.logged("keys_reloaded"))
    assert ask(site, "stranger").returncode == 0


def test_a_reload_admits_a_new_subscriber_and_cuts_off_one_whose_key_is_gone(site):
    def reload():
        before = len(site.judge.logged("keys_reloaded"))
        site.judge.process.send_signal(signal.SIGHUP)
        wait_until(lambda: len(site.judge.logged("keys_reloaded")) > before)

    create_keys(site.folder / "admins/guest")
    keys = Keys(*read_key_pair(site.folder / "admins/guest.key_secret"), read_public_key(site.folder / "judge.key"))
    reload()
    with zmq.Context() as context, context.socket(zmq.SUB) as guest:
        keys.prove_on(guest)
        guest.linger, guest.rcvtimeo, guest.subscribe = 0, 60_000, b"heartbeat"
        with guest.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH) as refusals:
            guest.connect(site.judge.publish)
            assert guest.recv_multipart()[0] == b"heartbeat"
            (site.folder / "admins/guest.key").unlink()
            reload()
            assert refusals.poll(60_000)


def test_a_judge_that_cannot_read_its_history_says_so_and_does_not_blame_the_key(site, tmp_path):
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as history:
        history.execute("PRAGMA user_version = 99")
    flags = ["--keys", site.folder, "--listen", "tcp://127.0.0.1:*", *PORTS, "--state", tmp_path]
    with (tmp_path / "log").open("w") as log, background([*RANKWATCH, "judge", *flags], stderr=log) as process:
        listen = Daemon(process, None, tmp_path / "log").logged("ready")[0]["listen"]
        result = ask(SimpleNamespace(folder=site.folder, job=site.job, listen=listen), "admins/ops")
    assert (result.returncode, "has format 99" in result.stderr) == (1, True)


def test_the_judge_starts_before_its_models_are_written_and_then_loads_them(site, tmp_path):
    (tmp_path / "c").write_text(f'model = "{tmp_path}/faults"\ncode_model = "{tmp_path}/codes"')
    flags = ["--keys", site.folder, "--listen", "tcp://127.0.0.1:*", *PORTS, "--config", tmp_path / "c"]
    with (tmp_path / "log").open("w") as log, background([*RANKWATCH, "judge", *flags], stderr=log) as process:
        judge = Daemon(process, None, tmp_path / "log")
        (tmp_path / "faults").symlink_to(FAULT_MODELS.shipped)
        (tmp_path / "codes").symlink_to(CODE_MODELS.shipped)
        wait_until(lambda: len(judge.logged("model_loaded")) == 2)


@pytest.mark.long
def test_a_node_that_has_gone_silent_is_named(site):
    site.daemons[1].process.kill()
    (silent,) = wait_until(lambda: site.judge.samples("rankwatch_judge_node_silent_seconds"))
    assert silent.labels == {"host": "n1"}


def test_a_judge_without_its_keys_says_what_is_missing(tmp_path):
    create_keys(tmp_path / "judge")
    result = subprocess.run([*RANKWATCH, "judge", "--keys", tmp_path], capture_output=True, text=True)
    assert (result.returncode, "put the nodes' public key there" in result.stderr) == (1, True)
