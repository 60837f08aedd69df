"""1,024 ranks on 128 hosts under SimGrid's SMPI (libsimgrid-dev), with one slow host, one slow link or neither.

usage: python -m benchmarks.simulated FIRST_SEED TRIALS
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timelines import judged

HOSTS, EACH, SECONDS, STEP_SECONDS = 128, 8, 13, 0.32
BANDWIDTH = 12.5e9


def platform(folder, fault, bad, factor, onset):
    for name in ("speed", "up", "down"):
        (folder / name).write_text(f"{onset} {factor * (1 if name == 'speed' else BANDWIDTH)}\n")
    lines = ['<?xml version="1.0"?>', '<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">']
    lines += ['<platform version="4.1"><zone id="cluster" routing="Cluster">']
    for host in range(HOSTS):
        speed = 'speed_file="speed"' * ((fault, host) == ("host", bad))
        lines += [f'<host id="n{host}" speed="1Gf" core="{EACH}" {speed}/>']
        for way in ("up", "down"):
            width = f'bandwidth_file="{way}"' * ((fault, host) == ("link", bad))
            lines += [f'<link id="{way}{host}" bandwidth="{BANDWIDTH}Bps" latency="1us" {width}/>']
        lines += [f'<host_link id="n{host}" up="up{host}" down="down{host}"/>']
    (folder / "platform.xml").write_text("\n".join([*lines, "</zone></platform>"]))
    (folder / "hosts").write_text("".join(f"n{host}\n" * EACH for host in range(HOSTS)))


def trial(folder, seed):
    chance = random.Random(seed)
    fault, in_turns, bad = (
        ("host", "link", "host", "link", "none")[seed % 5],
        chance.randrange(2),
        chance.randrange(HOSTS),
    )
    factor, onset = chance.uniform(0.5, 0.72) if fault == "host" else 1 / chance.uniform(40, 120), chance.choice([0, 3])
    platform(folder, fault, bad, factor, onset)
    command = ["smpirun", "-np", HOSTS * EACH, "-platform", "platform.xml", "-hostfile", "hosts"]
    command += ["--cfg=smpi/simulate-computation:no", "--cfg=smpi/privatization:no", "--cfg=smpi/allreduce:rdb"]
    steps = round(SECONDS / STEP_SECONDS / (1 if fault == "none" else 1.25))
    run = subprocess.run(
        [*map(str, [*command, "./torus", steps, seed, in_turns])], cwd=folder, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr[-2000:]
    alerts, rate = judged(np.loadtxt(run.stdout.splitlines()), EACH)
    told = sorted({(alert.evidence.finding, alert.host) for _, alert in alerts})
    expected = {"host": [("straggler", f"n{bad}")], "link": [("slow_link", f"n{bad}")], "none": []}[fault]
    delay = round(alerts[0][0] - onset, 1) if alerts else None
    facts = {"seed": seed, "fault": fault, "factor": round(factor, 3), "onset": onset, "in_turns": in_turns, "bad": bad}
    return facts | {"right": told == expected, "seconds": delay, "told": told[:4], "bytes_a_second": round(rate)}


def main():
    first, count = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as name:
        subprocess.run(["smpicc", "-O1", Path(__file__).with_name("torus.c"), "-o", f"{name}/torus"], check=True)
        for seed in range(first, first + count):
            print(json.dumps(trial(Path(name), seed)), flush=True)


if __name__ == "__main__":
    main()
