"""Records clean and faulty runs of a job, each with its truth, for `refresh` and `evaluate`.
The job should pin its ranks and run for long enough: it is stopped once a run's plan is done.
Run it on an idle node. After an interrupt, the same command carries on.
The tasks of a Slurm array that all run the same command share the runs between them.

example:
  rankwatch campaign -o runs/ --name cg --faults training --runs 4 -- mpirun -np 2 --bind-to core ./cg.C.x
"""

import re
import shlex
import signal
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from rankwatch.cli.parsing import Parser, count, fault_name, job_command, seconds
from rankwatch.lab.campaign import faults
from rankwatch.records.errors import UsageError


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="each run gets a folder in here")
    add("--name", type=_name, default="job", help="the application's name (default: %(default)s)")
    add("--faults", type=_fault_names, metavar="LIST", help=f"names of faults, or {', '.join(faults.SETS)}")
    add("--program", type=_program, action="append", default=[], metavar="TYPE:COMMAND", help="a fault of your own")
    add("--runs", type=count, default=2, metavar="N", help="faulty runs (default: %(default)s)")
    add("--faults-per-run", type=count, default=9, metavar="N", help="default: %(default)s")
    add("--clean-runs", type=count, default=0, metavar="N", help="default: %(default)s")
    add("--clean-seconds", type=seconds, default=30, metavar="S", help="once the baseline is ready (default: 30)")
    add("--seconds", type=seconds, default=1, metavar="S", help="the length of a fault (default: 1)")
    add("--gap", type=seconds, default=3, metavar="S", help="the time between two faults (default: 3)")
    add("--seed", type=int, default=0, metavar="N", help="for the order of faults and their victims")
    add("--inject", choices=("process", "thread"), default="process", help="beside a rank (default), or inside it")
    add(
        "--shard", type=_shard, metavar="I/N", help="record every Nth run from the Ith (default: by Slurm's array task)"
    )
    parser.add_job()


def _shard(text: str) -> slice:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise ArgumentTypeError("write I/N with I from 0 to N-1, as in 0/4")
    return slice(int(match[1]), None, int(match[2]))


def _shard_of_array_task(environment: dict[str, str]) -> slice:
    task, first, step, tasks = (
        int(environment.get(f"SLURM_ARRAY_TASK_{key}", 1)) for key in ("ID", "MIN", "STEP", "COUNT")
    )
    if (task - first) // step >= tasks:
        raise UsageError("the array's task ids have gaps; use a plain range such as --array=0-9, or give --shard")
    return slice((task - first) // step, None, tasks)


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,63}", text):
        raise ArgumentTypeError("use up to 64 letters, digits, dots and dashes")
    return text


def _fault_names(text: str) -> list[str]:
    sets = faults.SETS | {name: (name,) for name in faults.SLOWING}
    return [name for word in text.split(",") for name in sets.get(word.strip()) or [fault_name(word.strip())]]


def _program(text: str) -> tuple[str, str, tuple[str, ...]]:
    kind, _, command = text.partition(":")
    if kind not in ("cpu", "mem", "sock") or not command.strip():
        raise ArgumentTypeError("write cpu, mem or sock, a colon, and a command, as in 'cpu:sha256sum /dev/zero'")
    return command, kind, tuple(shlex.split(command))


def run(options: Namespace) -> None:
    command = job_command(options)
    from rankwatch.lab.campaign.injection import Fault
    from rankwatch.lab.campaign.recording import Campaign, record_campaign
    from rankwatch.store.models import load_model

    names = options.faults or ([] if options.program else faults.TRAINING)
    papers = [Fault(name, faults.type_of_fault(name), as_thread=options.inject == "thread") for name in names]
    campaign = Campaign(
        application=options.name,
        command=command,
        faults=papers + [Fault(*p) for p in options.program],
        faulty_runs=options.runs,
        faults_a_run=options.faults_per_run,
        clean_runs=options.clean_runs,
        clean_seconds=options.clean_seconds,
        fault_seconds=options.seconds,
        gap_seconds=options.gap,
        seed=options.seed,
        share=options.shard or _shard_of_array_task(options.environment),
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the job is stopped too
    for folder in record_campaign(campaign, options.output, options.environment, load_model()):
        print(folder)
