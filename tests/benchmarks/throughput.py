"""Events a CPU-second through a real daemon, all of its threads counted, beside its scoring kernel alone."""

import time

from benchmarks.figures import cpu_seconds, median_of
from benchmarks.kernel import EVENTS, our_kernels, seconds_a_call
from benchmarks.traffic import sending_ranks
from rigs.service import running_daemon

RANKS, BATCHES_A_PERIOD, ROUNDS = 64, 8, 7


def measure(folder, _options):
    (folder / "c.toml").write_text("cpu_budget = 1")  # so that none is shed
    rates, bare, kernel = [], [], our_kernels()[0]
    with running_daemon(folder / "s", "--config", folder / "c.toml") as daemon:
        for _ in range(ROUNDS):
            bare.append(EVENTS / seconds_a_call(kernel) / 1e6)
            with sending_ranks(folder / "s", RANKS, EVENTS, BATCHES_A_PERIOD):
                time.sleep(3.5)  # until the baseline is in use
                events, cpu = daemon.metric("rankwatch_events_total"), cpu_seconds(daemon.process.pid)
                time.sleep(2)
                cpu = cpu_seconds(daemon.process.pid) - cpu
                rates.append((daemon.metric("rankwatch_events_total") - events) / cpu / 1e6)
        assert daemon.metric("rankwatch_events_shed_total") == 0
    yield median_of("Socket to alert", "million events a CPU-second", rates, at_least=10)
    yield median_of("The bare kernel", "million events a CPU-second", bare)
