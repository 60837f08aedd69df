"""deploy/install, on a node that has a real systemd and no network. Fetching the wheels beforehand needs one."""

import shutil
import subprocess
import zipfile

import pytest

from rigs.service import ROOT, wait_until
from rigs.systemd import LIBRARY, STRANGER, booted, make_image, write

INSTALL = "/opt/source/deploy/install"
FAULT = "/opt/rankwatch/current/native/rankwatch-fault"
CONFIG = "etc/rankwatch/rankwatch.toml"


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    subprocess.run(["/usr/bin/python3", "-m", "venv", folder / "venv"], check=True)
    subprocess.run([folder / "venv/bin/pip", "wheel", "--quiet", "--wheel-dir", folder / "good", ROOT], check=True)
    return folder / "good"


@pytest.fixture
def image(tmp_path):
    yield make_image(tmp_path)
    shutil.rmtree(tmp_path / "opt")  # a release is large


@pytest.fixture
def node(image):
    with booted(image, {"/opt/source": ROOT}) as node:
        yield node


def with_a_daemon_that_dies(wheels, folder):
    """A release that passes the check of its settings."""
    shutil.copytree(wheels, folder)
    (own,) = wheels.glob("rankwatch-*.whl")
    with zipfile.ZipFile(own) as good, zipfile.ZipFile(folder / own.name, "w") as bad:
        for entry in good.infolist():
            ending = b"\ndef serve(*_): raise SystemExit(1)\n" if entry.filename.endswith("agent/service.py") else b""
            bad.writestr(entry, good.read(entry) + ending)


def release(node):
    return node.output("realpath", "/opt/rankwatch/current")


@pytest.mark.parametrize(
    ("arguments", "user", "code", "cause"),
    [
        (["--weels", "x"], None, 2, "there is no option --weels"),
        (["--wheels"], None, 2, "--wheels needs a value"),
        (["--wheels=/mnt"], None, 1, "/mnt holds 0 wheels of rankwatch"),
        (["--python", "/bin/false"], None, 1, "/bin/false is not Python 3.11 or later"),
        (["--root", "/mnt"], None, 1, "/mnt is not the root of an image"),
        ([], "owner", 1, "needs root"),
    ],
)
def test_a_wrong_call_gets_one_line_and_changes_nothing(node, arguments, user, code, cause):
    result = node.run(INSTALL, *arguments, user=user)
    assert (result.returncode, result.stderr.count("\n")) == (code, 1)
    assert cause in result.stderr
    assert not (node.root / "opt/rankwatch").exists()


def test_hooks_that_slurm_still_names_are_not_removed(node):
    write(node.root / "opt/rankwatch/slurm/epilog", "")
    write(node.root / "etc/slurm/slurm.conf", "Epilog=/opt/rankwatch/slurm/epilog\n")
    assert "take it out first" in node.run(INSTALL, "--remove").stderr
    assert (node.root / "opt/rankwatch/slurm/epilog").exists()
    write(node.root / "etc/slurm/slurm.conf", "#Epilog=/opt/rankwatch/slurm/epilog\n")
    scontrol = node.root / "opt/slurm/bin/scontrol"  # of a Slurm that has its settings elsewhere
    write(scontrol, "#!/bin/sh\necho 'Epilog[0]    = /opt/rankwatch/slurm/epilog'\n")
    scontrol.chmod(0o755)
    assert "take it out first" in node.run("env", "PATH=/opt/slurm/bin:/usr/bin", INSTALL, "--remove").stderr
    node.output(INSTALL, "--remove")
    assert not (node.root / "opt/rankwatch").exists()


@pytest.mark.long
@pytest.mark.timeout(2400)
def test_a_node_is_installed_upgraded_under_a_job_and_removed(node, wheels, habits):
    shutil.copytree(wheels, node.root / "root/my wheels")
    install = [INSTALL, "--wheels", "/root/my wheels"]
    node.output(*install, "--helper")
    assert node.output("systemctl", "is-enabled", "rankwatch", "rankwatch-helper.socket").split() == ["enabled"] * 2
    assert node.show("rankwatch-refresh.timer", "UnitFileState") == "disabled"
    node.output("diff", "-r", "/opt/source/deploy/slurm", "/opt/rankwatch/slurm")
    config, first = node.root / CONFIG, release(node)
    config.write_text(settings := 'host = "kept"\n')
    node.output("systemctl", "restart", "rankwatch")

    with node.job(habits) as job:
        earlier = node.alert_about(FAULT, "CPU_incr")
        daemon = node.show("rankwatch", "MainPID")

        config.write_text("colour = 1\n")
        refused = node.run(*install)
        assert (refused.returncode, release(node), node.show("rankwatch", "MainPID")) == (1, first, daemon)
        assert "colour" in refused.stderr
        config.write_text(settings)

        with_a_daemon_that_dies(wheels, node.root / "root/bad")
        failed = node.run(INSTALL, "--wheels", "/root/bad")
        assert (failed.returncode, release(node), node.show("rankwatch", "ActiveState")) == (1, first, "active")
        assert "went back" in failed.stderr
        assert node.output("sh", "-c", "echo /opt/rankwatch/releases/*") == first

        node.output(*install)
        assert f"{LIBRARY} (deleted)" in (node.root / f"proc/{job}/maps").read_text()
        assert release(node) != first
        assert release(node) in (node.root / f"proc/{node.show('rankwatch', 'MainPID')}/cmdline").read_text()
        alert = node.alert_about(FAULT, "CPU_incr")
        assert (alert["host"], alert["pid"], alert["culprit"]["uid"]) == ("kept", job, STRANGER)
        assert node.output("realpath", f"/proc/{node.show('rankwatch-helper', 'MainPID')}/exe").startswith(
            release(node)
        )
        assert earlier["id"] in node.output("/opt/rankwatch/bin/rankwatch", "job", earlier["job_id"], "--json")

        node.output(INSTALL, "--remove")
        assert node.show("job", "MainPID") == str(job)
    assert node.run("pgrep", "rankwatch").stdout == ""
    leftovers = ["-maxdepth", 3, "-name", "rankwatch*.s*", "-not", "-path", "/opt/source/*"]
    assert node.output("find", "/etc/systemd", "/opt", "/run", *leftovers) == ""
    assert not (node.root / "opt/rankwatch").exists()
    assert config.read_text() == settings
    assert any((node.root / "var/lib/rankwatch").iterdir())
    node.output(INSTALL, "--purge")
    assert not config.parent.exists()
    assert not (node.root / "var/lib/rankwatch").exists()


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_an_image_boots_with_the_daemon_running(image, wheels):
    with_usr = ["unshare", "--mount", "sh", "-ec", 'mount --bind -o ro /usr "$0/usr"; exec "$@"', image]
    subprocess.run([*with_usr, ROOT / "deploy/install", "--root", image, "--wheels", wheels], check=True)
    assert list((image / "run").iterdir()) == []
    with booted(image, {}) as node:
        wait_until(lambda: node.show("rankwatch", "ActiveState") == "active", 600)
        assert (node.root / "run/rankwatch/events.sock").is_socket()
        assert node.show("rankwatch-refresh.timer", "UnitFileState") == "disabled"
