"""The daemon's share of a core, with its samplers, and its memory.

It reads a process less often as that grows older, so the ranks are measured both young and at over a minute.
"""

import re
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.applications import lammps
from benchmarks.figures import cpu_seconds, median_of, single
from benchmarks.traffic import sending_ranks, waiting_ranks
from rankwatch.sources.processes.status import children
from rankwatch.sources.procfs import thread_run_ns
from rankwatch.sources.shims import raise_descriptor_limit
from rigs.jobs import background
from rigs.mpi import OPEN_MPI
from rigs.service import preloading, running_daemon

SECONDS = 6
IDLE_SECONDS = 14  # an idle daemon's full cycle
TARGETS = {128: 3, 512: 12}


def percent_of_a_core(daemon, settling=1, rounds=3, seconds=SECONDS):
    time.sleep(settling)
    pids, shares = [daemon.process.pid, *children(daemon.process.pid, daemon.process.pid)], []
    for _ in range(rounds):
        cpu, began = sum(map(cpu_seconds, pids)), time.monotonic()
        time.sleep(seconds)
        shares.append(100 * (sum(map(cpu_seconds, pids)) - cpu) / (time.monotonic() - began))
    return shares


def mebibytes(pid, key="VmHWM"):
    return int(re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def measure(folder, _options):
    raise_descriptor_limit()
    socket, stacks = folder / "s", {ranks: ExitStack() for ranks in TARGETS}
    with stacks[128], stacks[512]:
        begin = {ranks: stack.enter_context(waiting_ranks(socket, ranks, 200)) for ranks, stack in stacks.items()}
        born = time.monotonic()
        with running_daemon(socket, "--state", folder / "state") as daemon:
            shares = percent_of_a_core(daemon, settling=37, rounds=1, seconds=IDLE_SECONDS)
            yield median_of("The daemon, idle", "% of a core", shares, at_most=0.03)
            with background(OPEN_MPI.launch(*lammps(10**6)), env=preloading(socket)):
                shares = percent_of_a_core(daemon, settling=11, rounds=2)
            yield median_of("The daemon, watching LAMMPS", "% of a core", shares, at_most=1.5)
            for ranks, target in TARGETS.items():
                with stacks[ranks]:
                    begin[ranks]()
                    time.sleep(4)
                    main_ns = -thread_run_ns(pid := daemon.process.pid, pid)
                    shares, age = percent_of_a_core(daemon, settling=0), time.monotonic() - born
                    main_ns += thread_run_ns(pid, pid)
                    events, shed = (daemon.metric(f"rankwatch_events_{name}") for name in ("total", "shed_total"))
                note = f"recorded traces; the processes were {age - 3 * SECONDS:.0f} to {age:.0f} s old"
                yield median_of(f"The daemon, {ranks} ranks", "% of a core", shares, at_most=target, note=note)
                yield single(f"Its main loop, {ranks} ranks", "% of a core", main_ns * 1e-7 / (3 * SECONDS))
                note = f"{mebibytes(daemon.process.pid, 'RssAnon'):.0f} MiB are its own, the rest libraries' pages"
                peak, most = mebibytes(daemon.process.pid), 150 if ranks == 128 else None
                yield single(f"Its peak memory, {ranks} ranks", "MiB", peak, at_most=most, note=note)
            with sending_ranks(socket, 128, 200):
                shares = percent_of_a_core(daemon, settling=3, rounds=1)
            yield median_of("The daemon, 128 ranks in their first ten seconds", "% of a core", shares)
            assert events > 0.9 * 3 * SECONDS * 1000 * sum(TARGETS)
            yield single("Events that were skipped", "", shed, at_most=0, note=f"of {events:,.0f}")
    with running_daemon(socket) as daemon:
        program = OPEN_MPI.build(Path(__file__).with_name("call_cost.c"), folder / "storm", "-O2")
        with background(OPEN_MPI.launch(program, 10**6, 10**6, 0, ranks=1), env=preloading(socket)):
            shares = percent_of_a_core(daemon, rounds=1)
        counts = [daemon.metric(f"rankwatch_events_{name}") for name in ("total", "shed_total", "dropped_total")]
    note = "{:.2g} events came, {:.2g} were shed, {:.2g} dropped".format(*counts)
    yield median_of("The daemon, under millions of calls a second", "% of a core", shares, note=note)
