"""No command loses a file, or hides that one is damaged."""

import gzip
import json
import shutil
from contextlib import closing

import pytest

from rankwatch.records.inputs import Received, Stop, Tick
from rankwatch.records.settings import DetectionSettings
from rankwatch.store.models import FAULT_MODELS, load_model
from rankwatch.store.trace import TraceWriter
from rigs.corpus import CORPUS, MELT
from rigs.scenes import batch
from rigs.service import FIXTURES, ROOT, rankwatch

TRACE = "run/trace.msgpack.gz"


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(FIXTURES / "run-1", tmp_path / "run")
    shutil.copy(FAULT_MODELS.shipped, tmp_path / "model")
    for code in ("comd", "hpcg"):
        shutil.copytree(CORPUS / code, tmp_path / "logs" / code)
    shutil.copy(MELT, tmp_path / "logs/comd/log.png")
    (tmp_path / "runs/job-faulty-000").mkdir(parents=True)
    for name in ("alerts", "profile", "solver", "runs/job-faulty-000/job.log"):
        (tmp_path / name).write_text("#!/nowhere\n")
    (tmp_path / "solver").chmod(0o755)
    (tmp_path / "next.previous").symlink_to(TRACE)
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("command", "code", "cause"),
    [
        ("run --alerts alerts --profile profile --record run -- echo ran", 1, "already holds a trace"),
        ("run --alerts alerts --profile no/p --record new -- echo ran", 1, "no/p: No such file"),
        ("run --alerts alerts --profile profile --record new/trace -- ./solver", 1, "cannot start ./solver"),
        ("run --alerts new --profile logs/../new -- echo ran", 2, "one file"),
        ("run --profile new --record new -- echo ran", 2, "one file"),
        ("run --profile solver -- env ./solver", 2, "destroy the input solver"),
        ("run --alerts model --model model -- echo ran", 2, "destroy the input model"),
        (f"report {TRACE} -o {TRACE}", 2, "destroy the input"),
        ("report run -o run/truth.json", 2, "destroy the input"),
        ("report run --model model -o model", 2, "destroy the input"),
        ("campaign -o runs -- ./solver", 1, "cannot start ./solver"),
        ("campaign -o runs --program cpu:nowhere -- true", 1, "cannot find a program named nowhere"),
        ("campaign -o runs -- sh runs/job-faulty-000/job.log", 2, "destroy the input"),
        ("refresh run --force --model next", 2, "destroy the input"),
        ("refresh run --model new --codes logs --code-model new", 2, "one file"),
        ("fingerprint train logs -o logs/comd/log.png", 2, "destroy the input"),
        ("fingerprint evaluate logs --picture logs/comd/log.png", 2, "destroy the input"),
        ("fingerprint evaluate logs --picture no/c.png", 1, "no/c.png: No such file"),
    ],
)
def test_a_command_that_is_refused_changes_no_file(folder, command, code, cause):
    before = contents(folder)
    result = rankwatch(*command.split(), cwd=folder)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (code, "", 1), result.stderr
    assert cause in result.stderr
    assert contents(folder) == before


def test_outputs_on_stdout_come_after_what_the_job_wrote_to_the_same_file(tmp_path):
    with (tmp_path / "out").open("w") as out:
        flags = ["--alerts", "/dev/stdout", "--profile", "/dev/stdout"]
        rankwatch("run", *flags, "--", "echo", "ran", capture_output=False, stdout=out, check=True)
    said, _, profile = (tmp_path / "out").read_text().partition("\n")
    assert (said, json.loads(profile)["ranks"]) == ("ran", 0)


def test_outputs_that_share_a_stream_all_reach_it():
    flags = [word for flag in ("--summary", "--report", "--profile") for word in (flag, "/dev/stdout")]
    written = rankwatch("run", "--this-node", *flags, "--", "true", check=True).stdout
    summary, page_start = json.JSONDecoder().raw_decode(written)
    page, profile = written[page_start:].rsplit("</html>", 1)
    assert (summary["verdict"] in page, json.loads(profile)["ranks"]) == (True, 0)


def test_a_warning_stays_out_of_the_results(tmp_path):
    with closing(TraceWriter(tmp_path, DetectionSettings(host="n1"), load_model().checksum)) as trace:
        too_many = (Received(0, 100, batch(thread=number, tid=100 + number)) for number in range(9))
        for record in (Tick(1, 2, 3), *too_many, Stop()):
            trace.write(record)
    result = rankwatch("replay", "--json", tmp_path, check=True)
    assert (result.stdout, "rankwatch: warning: cap reached (cap: threads)" in result.stderr) == ("", True)


def cut(path, share):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        (TRACE, lambda data: data[: len(data) * 7 // 10], "cut short"),
        (TRACE, lambda data: data[:-4], "cut short"),
        (TRACE, lambda data: data[:-8] + bytes(8), "is damaged"),
        ("run/truth.json", lambda data: data[:99], "truth.json is damaged"),
    ],
    ids=["cut", "cut in its checksum", "wrong checksum", "truth"],
)
def test_the_report_of_a_damaged_run_shows_what_it_can_and_fails(folder, name, spoil, cause):
    (folder / name).write_bytes(spoil((folder / name).read_bytes()))
    result = rankwatch("report", "run", "-o", "/dev/stdout", cwd=folder)
    assert (result.returncode, cause in result.stderr, cause in result.stdout) == (1, True, True)
    assert "rankwatch-fault (pid" in result.stdout


def test_evaluate_scores_a_cut_run_up_to_the_cut_and_leaves_out_a_damaged_one(folder):
    cut(shutil.copytree(folder / "run", folder / "bad") / "truth.json", 0.5)
    cut(folder / TRACE, 0.7)
    result = rankwatch("evaluate", "--json", "run", "bad", cwd=folder)
    found = json.loads(result.stdout)["all"]["found"]
    assert 0 < found["count"] == found["of"] < 3
    assert (result.returncode, "cut short" in result.stderr, "truth.json is damaged" in result.stderr) == (
        1,
        True,
        True,
    )


def test_refresh_learns_from_the_sound_runs_and_names_the_other(folder):
    cut(folder / TRACE, 0.7)
    sound = ROOT / "models/runs/lammps/lammps-faulty-000"
    result = rankwatch("refresh", "run", sound, "--types-only", "--force", "--model", "new", cwd=folder)
    assert (result.returncode, f"{TRACE} is cut short" in result.stderr) == (1, True)
    assert len(load_model(folder / "new").examples["lammps"]) == 2 * 12


@pytest.mark.parametrize("command", ["identify logs/comd/cut", "explain logs/comd/cut", "train logs -o new"])
def test_a_cut_log_gives_what_it_holds_and_fails(folder, command):
    (folder / "logs/comd/cut").write_bytes(gzip.decompress(MELT.read_bytes())[:-400])
    result = rankwatch("fingerprint", *command.split(), cwd=folder)
    assert (result.returncode, bool(result.stdout)) == (1, True)
    assert result.stderr == "rankwatch: logs/comd/cut is cut short or damaged, so only 3 of its 4 ranks are used\n"


def test_one_nodes_part_of_a_job_is_no_damage(tmp_path):
    profile = json.loads(rankwatch("fingerprint", "show", "--json", MELT).stdout) | {"ranks": 8}
    (tmp_path / "part").write_text(json.dumps(profile))
    assert "4 of 8 ranks" in rankwatch("fingerprint", "show", tmp_path / "part", check=True).stdout
