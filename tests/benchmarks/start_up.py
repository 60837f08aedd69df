"""The commands that scripts and people run often, beside an empty Python."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.figures import median_of
from rigs.senders import send_job
from rigs.service import running_daemon

ROUNDS = 30


def _seconds(command):
    began = time.monotonic()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - began


def measure(folder, _options):
    program, empty = Path(sys.executable).with_name("rankwatch"), [sys.executable, "-c", "pass"]
    (folder / "c.toml").write_text(f'socket = "{folder}/s"')
    with running_daemon(folder / "s"):
        for number in range(10):
            send_job(folder / "s", str(number))
        for flags in (["--help"], ["shim-path"], ["status", "--config", folder / "c.toml"]):
            ours, bare = np.array([(_seconds([program, *flags]), _seconds(empty)) for _ in range(ROUNDS)]).T
            note = f"{1000 * np.median(ours):.0f} ms"
            yield median_of(f"rankwatch {flags[0]}", "× an empty Python", ours / bare, at_most=5, note=note)
