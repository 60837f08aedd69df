"""The daemon's share of a core and its memory, from a first start with nothing compiled."""

import re
import time
from pathlib import Path

from benchmarks.applications import lammps
from benchmarks.figures import cpu_seconds, median_of, single
from benchmarks.traffic import sending_ranks
from rigs.jobs import background
from rigs.mpi import OPEN_MPI, job_environment
from rigs.service import preloading, running_daemon

ROUNDS, SECONDS = 5, 4


def percent_of_a_core(daemon, settling=1):
    time.sleep(settling)
    cpu, began = cpu_seconds(daemon.process.pid), time.monotonic()
    time.sleep(SECONDS)
    return 100 * (cpu_seconds(daemon.process.pid) - cpu) / (time.monotonic() - began)


def peak_mebibytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def measure(folder, _options):
    socket, idle, watching, crowded = folder / "s", [], [], []
    cold = job_environment(NUMBA_CACHE_DIR=folder / "cache")
    with running_daemon(socket, "--state", folder / "state", env=cold) as daemon:
        for _ in range(ROUNDS):
            idle.append(percent_of_a_core(daemon, settling=2))
            with background(OPEN_MPI.launch(*lammps(10**6)), env=preloading(socket)):
                watching.append(percent_of_a_core(daemon, settling=2))
            with sending_ranks(socket, 128, 200):
                crowded.append(percent_of_a_core(daemon, settling=2))
        peak = peak_mebibytes(daemon.process.pid)
        assert daemon.metric("rankwatch_events_total") > 0.9 * ROUNDS * SECONDS * 128_000
        assert daemon.metric("rankwatch_events_shed_total") == 0
    yield median_of("The daemon, idle", "% of a core", idle, at_most=0.1)
    yield median_of("The daemon, watching LAMMPS", "% of a core", watching, at_most=1.5)
    yield median_of("The daemon, 128 ranks", "% of a core", crowded, at_most=5, note="recorded traces, real socket")
    yield single("The daemon's peak memory", "MiB", peak, at_most=200, note="with those ranks, and an empty cache")
    with running_daemon(socket) as daemon:
        program = OPEN_MPI.build(Path(__file__).with_name("call_cost.c"), folder / "storm", "-O2")
        with background(OPEN_MPI.launch(program, 10**6, 10**6, 0, ranks=1), env=preloading(socket)):
            shares = [percent_of_a_core(daemon, settling=1) for _ in range(3)]
        counts = [daemon.metric(f"rankwatch_events_{name}") for name in ("total", "shed_total", "dropped_total")]
    note = "{:.2g} events came, {:.2g} were shed, {:.2g} dropped".format(*counts)
    yield median_of("The daemon, under millions of calls a second", "% of a core", shares, note=note)
