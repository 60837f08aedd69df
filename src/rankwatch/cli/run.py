"""Watches one job on all of its nodes, without root and with no daemon installed.
The job's output and exit code pass through. Alerts and a summary go to stderr.

example:
  rankwatch run --alerts alerts.jsonl -- mpirun -np 2 --bind-to core ./solver
"""

import os
from argparse import Namespace
from functools import partial
from pathlib import Path

from rankwatch.cli import inject
from rankwatch.cli.parsing import Parser, detection_settings, job_command
from rankwatch.lab.campaign import faults
from rankwatch.launch.keeper import KeptJob, Remains, keep
from rankwatch.records.errors import UsageError


def add_arguments(parser: Parser) -> None:
    parser.add_summary_outputs()
    parser.add_argument("--alerts", type=Path, metavar="F", help="write the alerts here, as JSON Lines")
    parser.add_argument("--profile", type=Path, metavar="F", help="write the job's MPI profile here, as JSON")
    parser.add_argument(
        "--flamegraph", type=Path, metavar="F", help="write the sampled stacks here, for speedscope or flamegraph.pl"
    )
    parser.add_argument("--record", type=Path, metavar="DIR", help="keep a trace here, for `replay`")
    parser.add_argument(
        "--kill-on-hang", action="store_true", help="end the job, and exit with 75, if it is proven that it cannot end"
    )
    parser.add_argument(
        "--address", type=lambda text: text.strip("[]"), metavar="HOST",
        help="by which the other nodes reach this one (default: its name)",
    )  # fmt: skip
    parser.add_argument("--this-node", action="store_true", help="watch no other node, and open no port")
    parser.add_argument("--injectable", action="store_true", help="let `rankwatch inject` slow the job's ranks")
    parser.add_argument(
        "--inject",
        action="append",
        default=[],
        metavar="FAULT",
        help="the same, and slow one from its first step, as in 'timer --cpu 1 --seconds 60'; once for each core",
    )
    parser.add_model()
    parser.add_code_model()
    parser.add_detection()
    parser.add_job()


def run(options: Namespace) -> int:
    command = job_command(options)
    first_faults = _first_faults(options.inject)
    watch = partial(_watch, command=command, first_faults=first_faults, options=options)
    return keep(watch, partial(_tell_of_remains, options=options), command, options.environment)


def _tell_of_remains(remains: Remains, options: Namespace) -> None:
    from rankwatch.launch.last_snapshot import tell_of_remains

    tell_of_remains(remains, options.environment, options.summary, options.report)


def _watch(job: KeptJob, command: list[str], first_faults: dict[str, str], options: Namespace) -> int:
    from rankwatch.agent.first_start import load_kernels
    from rankwatch.launch.embedded_judge import Reach
    from rankwatch.launch.run import Files, run_job
    from rankwatch.store.code_models import CODE_MODELS
    from rankwatch.store.models import FAULT_MODELS, load_model

    _check_files(options, command, [options.model or FAULT_MODELS.shipped, options.code_model or CODE_MODELS.shipped])
    load_kernels()
    return run_job(
        job,
        command,
        {**options.environment, **first_faults},
        load_model(options.model, options.method),
        CODE_MODELS.load(options.code_model),
        files=Files(options.alerts, options.profile, options.summary, options.report, options.flamegraph),
        record=options.record,
        settings=detection_settings(options),
        reach=Reach(None if options.this_node else options.address or os.uname().nodename, options.model),
        kill_on_hang=options.kill_on_hang,
        injectable=options.injectable or bool(first_faults),
    )


def _first_faults(texts: list[str]) -> dict[str, str]:
    parser = Parser("rankwatch inject", "")
    inject.add_arguments(parser)
    environment: dict[str, str] = {}
    for text in texts:
        inject.check_options(fault := parser.parse_args(text.split()))
        if fault.name not in faults.SLOWING or fault.name == "stream":
            raise UsageError(f"{fault.name} is a process of its own; start it with `rankwatch inject` before the job")
        setting = inject.slowdown_of(fault).at_start()
        if fault.pid is not None or setting.keys() & environment.keys():
            raise UsageError("--inject takes one fault for each core, and no --pid")
        environment |= setting
    return environment


def _check_files(options: Namespace, command: list[str], models: list[Path]) -> None:
    from rankwatch.files.outputs import check_apart, check_outputs
    from rankwatch.launch.private import job_files, missing_folders
    from rankwatch.store.trace import TRACE_NAME

    given = options.alerts, options.profile, options.summary, options.report, options.flamegraph
    outputs = [path for path in given if path]
    if options.record:
        check_apart([*outputs, options.record / TRACE_NAME, *missing_folders(options.record)])
    check_outputs(outputs, [*models, *job_files(command), Path("/dev/stdin")])
