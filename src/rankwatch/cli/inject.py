"""Runs one of the twelve faults on a core, then prints its own record as JSON: name, type, cpu, pid, start and end.

example:
  rankwatch inject MEM_1MB_All --cpu 1 --seconds 1
"""

import os
from argparse import Namespace

from rankwatch.campaign import faults
from rankwatch.cli.parsing import Parser, count, fault_name, seconds
from rankwatch.cli.streams import check_stdout
from rankwatch.records.errors import UsageError


def add_arguments(parser: Parser) -> None:
    parser.add_argument("name", type=fault_name, metavar="NAME", help=", ".join(faults.ALL))
    parser.add_argument("--cpu", type=count, required=True, metavar="N", help="the core to run on")
    parser.add_argument("--seconds", type=seconds, default=1.0, metavar="S", help="default: 1")


def run(options: Namespace) -> None:
    try:
        os.sched_setaffinity(0, {min(options.cpu, 1 << 16)})
    except OSError:
        usable = ", ".join(map(str, sorted(os.sched_getaffinity(0))))
        raise UsageError(f"cpu {options.cpu} is not available here; choose one of {usable}") from None
    check_stdout()
    # The fault keeps this pid, and sheds the interpreter's memory.
    command = faults.injector_command(options.name, options.seconds)
    os.execv(command[0], command)
