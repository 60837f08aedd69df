"""What the watcher saves on a quiet node, and that the engine misses nothing by it."""

import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from rankwatch.agent.watcher import Watcher
from rankwatch.records.inputs import Received, Tick
from rankwatch.records.settings import DetectionSettings
from rankwatch.store.models import load_model
from rigs.mpi import job_environment
from rigs.senders import frame, live_batch, raw_peer
from rigs.service import wait_until


@pytest.fixture
def watching(socket_path):
    """A watcher with one job, the rank's connection, and the inputs of the engine."""
    settings, fed = DetectionSettings(host="n1", proc_sampling=False), []
    with closing(Watcher(socket_path, settings, load_model())) as watcher, raw_peer(socket_path) as rank:
        watcher.recorders.append(SimpleNamespace(take=fed.append))
        rank.sendall(frame(live_batch()))
        wait_until(lambda: (watcher.step(), watcher.engine.jobs)[1])
        yield watcher, rank, fed


def test_on_a_quiet_node_a_tick_is_skipped_and_the_next_is_not(watching, monkeypatch):
    watcher, _, fed = watching
    monkeypatch.setattr(watcher, "_await_tick", lambda wait=watcher._await_tick: fed.append(None) or wait())
    wait_until(lambda: (fed.clear(), watcher.step(), fed[:2] == [None, None])[2])
    assert list(map(type, fed[2:])) == [Tick]


def test_a_tick_that_brings_a_batch_is_never_skipped(watching):
    watcher, rank, fed = watching
    for sequence in range(1, 5):
        rank.sendall(frame(live_batch(sequence=sequence)))
        watcher.step()
        assert list(map(type, fed[-2:])) == [Received, Tick]
        fed.clear()


@pytest.mark.long
def test_a_first_start_shows_its_progress_and_keeps_none_of_the_compiler(tmp_path):
    code = "import sys, rankwatch.agent.first_start as f; f.load_kernels(); print('numba.np.linalg' in sys.modules)"
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    environment, shown = job_environment(NUMBA_CACHE_DIR=tmp_path), b""
    with subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=-1, stderr=terminal) as process:
        os.close(terminal)
        with suppress(OSError):  # which is how a terminal ends
            while more := os.read(screen, 4096):
                shown += more
        assert process.stdout.read() == b"False\n"
    os.close(screen)
    assert shown.count(b"rankwatch: compiling") > 5
