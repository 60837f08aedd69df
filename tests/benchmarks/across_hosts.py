"""Faults in real MPI jobs on hosts in network namespaces. It needs root, and the machine to itself.

usage: python -m benchmarks.across_hosts {ranks,links,hangs,healthy} [--hosts N] [--mpich] PROGRAM…

A PROGRAM is a command that runs for minutes, or `ring` and its arguments. A fault lasts until an alert has named it,
or for 10 s. Each trial is printed as a line of JSON.
"""

import argparse
import itertools
import json
import random
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from rigs.hosts import running_hosts
from rigs.mpi import MPICH, OPEN_MPI
from rigs.service import RANKWATCH, ROOT, json_lines

LEAD_SECONDS, LIMIT_SECONDS, HANG_SECONDS, REST_SECONDS = 6, 10, 15, 8
HANGS = {
    "receives": ("cycle", (0, 1)),
    "sends": ("cycle", None),
    "anyone": ("cycle", "0 too"),
    "tag": ("wrong_tag", (0, 1)),
    "communicator": ("wrong_tag", (0, 1)),
    "collective": ("mismatched_collectives", (0,)),
    "root": ("mismatched_collectives", (0,)),
    "finalize": ("finalized", (0,)),
    "stop": (None, (0,)),
    "loop": (None, (0,)),
    "read": (None, (0,)),
}


class Job:
    def __init__(self, hosts, mpi, program, keep):
        self.hosts, self.folder = hosts, Path(tempfile.mkdtemp(dir=keep or hosts.folder))
        command = hosts.mpirun(
            mpi, hosts.names, *program.replace("ring", str(hosts.folder / "ring"), program[:4] == "ring").split()
        )
        command[4:4] = ["-x", "RANKWATCH_FAULT_FOLDER"] if mpi is OPEN_MPI else []
        flags = ["--injectable", "--alerts", self.folder / "alerts", "--record", self.folder / "trace"]
        quietly = ["sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh"]
        self.run = hosts.watch(flags, [*quietly, *command], TMPDIR="/tmp")

    def alerts(self):
        with suppress(FileNotFoundError):
            return json_lines((self.folder / "alerts").read_text().rpartition("\n")[0])
        return []

    def wait_for(self, is_it, seconds, known=()):
        """The first such alert that is not `known`, and how long it took."""
        began = time.monotonic()
        while time.monotonic() - began < seconds and self.run.poll() is None:
            if found := [one for one in self.alerts() if one["id"] not in known and is_it(one)]:
                return found[0], round(time.monotonic() - began, 1)
            time.sleep(0.2)
        return None, None

    def rest(self, matters):
        began = time.monotonic()
        while time.monotonic() - began < REST_SECONDS:
            time.sleep(0.5)
            latest = {one["id"]: one for one in self.alerts() if matters(one)}
            if time.monotonic() - began > 3 and all(one["end"] for one in latest.values()):
                return

    def end(self):
        self.hosts.shell(None, "pkill -CONT -x ring; pkill -9 -x ring; pkill mpirun || true".replace(";", " || true;"))
        self.run.communicate(timeout=30)


@contextmanager
def injected(hosts, host, *fault):
    command = [*RANKWATCH, "inject", *fault, "--cpu", str(hosts.cpu_of(host)), "--seconds", "20"]
    with subprocess.Popen([*hosts.on(host), *command], stdout=subprocess.DEVNULL) as process:
        yield
        hosts.shell(None, "pkill -f '[-]m rankwatch inject' || true; pkill -x rankwatch-fault || true")
        process.wait()


def rank_trials(job, chance):
    hosts = job.hosts
    for fault, host in itertools.product(
        (["CPU_incr"], ["timer", "--speed", "0.7"], ["timer", "--speed", "0.5"]), hosts.names
    ):
        known, rank = {one["id"] for one in job.alerts()}, hosts.names.index(host)
        with injected(hosts, host, *fault):
            alert, delay = job.wait_for(
                lambda one, at=(host, [rank]): (one["host"], one["ranks"]) == at, LIMIT_SECONDS, known
            )
            time.sleep(3 if alert else 0)  # for a waiter to be blamed, if it is to be
        job.rest(lambda _: True)
        new = {one["id"]: one for one in job.alerts() if one["id"] not in known}.values()
        others = [(one["ranks"], one["evidence"]["finding"], one["cause"]) for one in new if one["ranks"] != [rank]]
        yield {"fault": " ".join(fault), "host": host, "right": bool(alert), "seconds": delay, "alerts": len(new)} | {
            "cause": alert and alert["cause"],
            "others": others,
        }


def link_trials(job, chance):
    hosts = job.hosts
    for spoil, amounts in ((hosts.delay, (2, 5)), (hosts.loss, (2, 5)), (hosts.rate_limit, (20, 50))):
        for amount in amounts:
            known, host = {one["id"] for one in job.alerts()}, chance.choice(hosts.names)
            with spoil(host, amount):
                alert, delay = job.wait_for(lambda one: one["type"] == "network", LIMIT_SECONDS, known)
            job.rest(lambda one: one["type"] == "network")
            named = alert and alert["evidence"]["hosts"]
            right = named == ([host] if len(hosts.names) > 2 else hosts.names)
            yield {
                "fault": f"{spoil.__name__} {amount}",
                "host": host,
                "right": right,
                "seconds": delay,
                "named": named,
            }


def hang_trials(hosts, mpi, chance):
    size = len(hosts.names)
    for way, (reason, offsets) in HANGS.items():
        odd = chance.randrange(1, size)
        ranks = {None: range(size), "0 too": (0, odd)}.get(offsets) or [(odd + offset) % size for offset in offsets]
        if reason == "mismatched_collectives" and size == 2:  # neither is the odd one
            ranks = range(size)
        job = Job(hosts, mpi, f"ring {way} 1 {odd}", None)
        alert, _ = job.wait_for(lambda one: one["type"] == "hang", HANG_SECONDS + 3)
        told = alert and (alert["evidence"].get("reason"), alert["ranks"])
        delay = alert and round(time.time() - alert["start"], 1)
        job.end()
        yield {
            "fault": way,
            "right": told == (reason, sorted(ranks)) and delay < HANG_SECONDS,
            "seconds": delay,
            "told": told,
        }


def healthy(job, seconds):
    job.wait_for(lambda _: False, seconds)
    latest = {one["id"]: one for one in job.alerts()}.values()
    alerts = [(one["evidence"]["finding"], one["cause"], one["severity"], one["ranks"]) for one in latest]
    yield {"right": all(one["severity"] != "page" for one in latest), "alerts": alerts}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", choices=("ranks", "links", "hangs", "healthy"))
    parser.add_argument("programs", nargs="*")
    parser.add_argument("--hosts", type=int, default=2)
    parser.add_argument("--mpich", action="store_true")
    parser.add_argument("--seconds", type=float, default=75, help="of a healthy run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the traces")
    options = parser.parse_intermixed_args()
    mpi, chance = MPICH if options.mpich else OPEN_MPI, random.Random(options.seed)

    def tell(program, trials, job=None):
        for trial in trials:
            if job and job.run.poll() is not None:
                return
            print(json.dumps({"program": program, "hosts": options.hosts, "mpi": mpi.name, **trial}), flush=True)

    with running_hosts(options.hosts) as hosts:
        mpi.build(ROOT / "tests/system/programs/ring.c", hosts.folder / "ring", "-g")
        if options.trials == "hangs":
            tell("ring", hang_trials(hosts, mpi, chance))
        for program in options.programs:
            job = Job(hosts, mpi, program, options.keep)
            time.sleep(LEAD_SECONDS)
            faults = {"ranks": rank_trials, "links": link_trials}.get(options.trials)
            tell(program, faults(job, chance) if faults else healthy(job, options.seconds - LEAD_SECONDS), job)
            job.end()


if __name__ == "__main__":
    main()
