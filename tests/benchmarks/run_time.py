"""How much longer real applications take, from launch to exit, on two pinned ranks that fill the machine."""

import os
import random
import subprocess
import time
from contextlib import closing

import numpy as np
import zmq

from benchmarks.applications import lammps
from benchmarks.figures import median_of
from rigs.mpi import OPEN_MPI, job_environment
from rigs.service import preloading, running_daemon


def measure(folder, options):
    os.sched_setaffinity(0, sorted(allowed := os.sched_getaffinity(0))[:2])  # the daemon must share the ranks' cores
    try:
        with running_daemon(folder / "daemon") as daemon, zmq.Context() as context:
            for name, command in ({"LAMMPS": lammps(330)} | options.app).items():
                yield from _compare(name, OPEN_MPI.launch(*command), folder, context, options.pairs)
            assert daemon.metric("rankwatch_jobs_ended_total")
    finally:
        os.sched_setaffinity(0, allowed)


def _compare(name, command, folder, context, pairs):
    def seconds(environment):
        # For the shim alone, libzmq takes every batch in and nothing looks at it.
        with closing(context.socket(zmq.PULL)) as sink:
            sink.rcvhwm = 0
            sink.bind(f"ipc://{folder}/sink-{time.monotonic_ns()}")
            environment = environment or preloading(sink.last_endpoint.decode().removeprefix("ipc://"))
            began = time.monotonic()
            subprocess.run(command, env=environment, cwd=folder, stdout=subprocess.DEVNULL, check=True)
            return time.monotonic() - began

    ways = {"bare": job_environment(), "again": job_environment(), "shim": None, "both": preloading(folder / "daemon")}
    chance, times = random.Random(0), {way: [] for way in ways}
    seconds(ways["bare"])
    for _ in range(pairs):
        for way in chance.sample(list(ways), len(ways)):
            times[way].append(seconds(ways[way]))
    more = {way: 100 * (np.array(times[way]) / times["bare"] - 1) for way in ways}
    note = f"{pairs} pairs of {np.median(times['bare']):.1f} s"
    yield median_of(f"{name}, bare against bare", "% more", more["again"], note=note)
    yield median_of(f"{name} with the shim", "% more", more["shim"], at_most=1)
    yield median_of(f"{name} with shim and daemon", "% more", more["both"], at_most=2)
