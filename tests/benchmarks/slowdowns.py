"""Trials of each kind of slowdown in real applications. It needs root and two idle cores.

usage: PYTHONPATH=tests python -m benchmarks.slowdowns FOLDER --app NAME=COMMAND... --threaded NAME=COMMAND...

The applications take turns. Without any, it only scores the runs that FOLDER holds.
"""

import argparse
import shlex
import tempfile
from collections import defaultdict
from pathlib import Path

from rankwatch.records.text import aligned, describe
from rigs import slowdowns
from rigs.slowdowns import ON_ONE_CORE, PINNED, THREADS, THREADS_ON_ONE_CORE, UNPINNED, hog, staged

SETTLE_SECONDS = 3.5


def record_trial(folder, number, command, threaded, hindrance):
    rank = number // 2 % 2
    with hog(rank, 3) as early, staged([*PINNED, *command], folder / "pinned", hindrance, 0) as stage:
        with stage.expecting("from the start", rest=SETTLE_SECONDS, cause="external", rank=rank, culprit=early.pid):
            early.wait()
        stage.slow(1 - rank)
        stage.hit("two at once", [0, 1])
        for _ in range(2):
            stage.hit("bursts", [rank], 0.7)
        stage.throttle()
        stage.hang(rank, ("spin", "sleep")[number % 2])
        stage.stall(1 - rank)
    with staged([*UNPINNED, *command], folder / "unpinned", hindrance, 2) as stage:
        stage.hit("unpinned", [rank])
        stage.deadlock()
    crowded = [*ON_ONE_CORE, *command] if number % 2 else [*THREADS_ON_ONE_CORE, *threaded]
    with staged(crowded, folder / "crowded", hindrance, 0) as stage:
        stage.crowded(3 if number % 2 else 6)
    with staged([*THREADS, *threaded], folder / "threads", hindrance, SETTLE_SECONDS) as stage:
        stage.hit("OpenMP worker", [0], cpu=1, rest=0.3)
    with staged([*PINNED, *command], folder / "slow-node", hindrance, 0) as stage:
        stage.slow_node(rank)


def score(folder):
    delays, strays = defaultdict(list), []
    for record in sorted(path.parent for path in folder.rglob(slowdowns.EXPECTED)):
        if record.name == "slow-node":
            delays["slow node"].append(0 if slowdowns.rule_names_the_slow_node(record) else None)
            strays += [f"{record.relative_to(folder)}: missed"] if delays["slow node"][-1] is None else []
            continue
        verdicts, others = slowdowns.judge(record)
        strays += [f"{record.relative_to(folder)}: {describe(report.alert)}" for report in others]
        for expected, report in verdicts:
            delays[expected["case"]].append(report and report.opened - expected["start"])
            strays += [] if report else [f"{record.relative_to(folder)}: missed {expected}"]
    rows = [["case", "found", "longest delay"]]
    for case, all_of_them in delays.items():
        found = [delay for delay in all_of_them if delay is not None]
        rows.append([case, f"{len(found)}/{len(all_of_them)}", f"{max(found, default=0):.1f} s"])
    print(*strays, aligned(rows), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=20)
    for flag in ("--app", "--threaded"):
        parser.add_argument(flag, type=lambda text: text.split("=", 1), action="append", default=[])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        hindrance = slowdowns.build_hindrance(Path(scratch))
        for number in range(options.trials if options.app else 0):
            name, command = options.app[number % len(options.app)]
            threaded = shlex.split(options.threaded[number // 2 % len(options.threaded)][1])
            if not (folder := options.folder / f"{number:02}-{name}").exists():
                record_trial(folder, number, shlex.split(command), threaded, hindrance)
    score(options.folder)


if __name__ == "__main__":
    main()
