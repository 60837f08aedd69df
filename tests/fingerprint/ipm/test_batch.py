import os
from pathlib import Path

import pytest
from joblib.externals.loky import get_reusable_executor

from rankwatch.fingerprint.ipm import batch
from rankwatch.fingerprint.ipm.batch import find_logs, read_logs
from rankwatch.fingerprint.ipm.log import LogError


def test_files_keep_their_order_and_folders_are_walked_sorted(tmp_path):
    for name in ("logs/b", "logs/a/z", "logs/c", "logs/.hidden", "logs/.git/x", ".named"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    os.mkfifo(tmp_path / "logs/fifo")
    (tmp_path / "logs/loop").symlink_to(tmp_path)
    (tmp_path / "logs/dangling").symlink_to("nowhere")
    found = find_logs([tmp_path / name for name in ("missing", "logs", ".named")])
    assert found == [tmp_path / name for name in ("missing", "logs/a/z", "logs/b", "logs/c", "logs/dangling", ".named")]


@pytest.fixture(params=["in this process", "in workers"])
def either_way(request, monkeypatch):
    if request.param == "in workers":
        monkeypatch.setattr(batch, "PARALLEL_FROM_BYTES", 0)
        monkeypatch.setattr(batch, "cpu_count", lambda: 2)
    yield
    get_reusable_executor(reuse=True).shutdown()


def test_a_bad_file_costs_only_its_own_answer(either_way, sample, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("new").write_bytes(sample("full-2.0.6.xml"))
    Path("junk").write_bytes(b"junk")
    Path("old").write_bytes(sample("banner-0.8.out"))
    with Path("old").open() as file:
        paths = [Path(name) for name in ("new", "junk", f"/dev/fd/{file.fileno()}", "missing", "new")]
        results = list(read_logs(paths))
    assert [path for path, _ in results] == paths
    answers = [str(log).split()[0] if isinstance(log, LogError) else log.program for _, log in results]
    assert answers == ["heat", "junk", "wave", "missing", "heat"]
    assert capfd.readouterr().err == ""


def test_no_files_give_no_answers():
    assert list(read_logs([])) == []
