"""What the shim adds to the cheapest MPI call, as a multiple of two clock readings in the same run.

Run it as `PYTHONPATH=tests python tests/benchmarks/shim_cost.py`. It fails if the target is missed or an event is lost.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import zmq

from rankwatch.records.wire import decode_batch
from rigs.collector import SHIM, events_in
from rigs.mpi import MPICH, OPEN_MPI, job_environment

BURSTS, CALLS, PERIOD_SECONDS = 100, 20_000, 0.03
TARGET_RATIO = 1.2


def read_like_the_daemon(socket, job):
    payloads, running = [], True
    while running:
        running = job.poll() is None
        time.sleep(0.1 - (time.monotonic() - 0.01) % 0.1)
        while socket.poll(0):
            payloads.append(socket.recv())
    return [decode_batch(payload) for payload in payloads]


def measure(mpi, folder):
    program = mpi.build(Path(__file__).resolve().with_suffix(".c"), folder / mpi.name, "-O2")
    environment = job_environment(LD_PRELOAD=SHIM, RANKWATCH_SOCKET=folder / f"{mpi.name}.sock")
    with zmq.Context() as context, context.socket(zmq.PULL) as socket:
        socket.rcvhwm = 32
        socket.bind(f"ipc://{environment['RANKWATCH_SOCKET']}")
        command = mpi.launch(program, BURSTS, CALLS, PERIOD_SECONDS, ranks=1)
        job = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        delivered = events_in(read_like_the_daemon(socket, job))
    bare, watched, clocks = np.loadtxt(job.stdout, unpack=True)
    ratio = np.median((watched - bare) / clocks)
    expected = 2 * (BURSTS * CALLS + 2) - 1
    print(
        f"{mpi.name}: bare {np.median(bare):.1f} ns, added {np.median(watched - bare):.1f} ns, "
        f"two clock readings {np.median(clocks):.1f} ns, ratio {ratio:.2f}; {delivered} of {expected} events"
    )
    return ratio <= TARGET_RATIO and delivered == expected


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="rw") as folder:
        results = [measure(mpi, Path(folder)) for mpi in (OPEN_MPI, MPICH)]
    sys.exit(0 if all(results) else 1)
