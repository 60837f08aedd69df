"""Runs a bundled MPI solver on two ranks, injects a fault, and prints the alert beside the truth.
It fails if they disagree. It needs mpirun and mpicc, and two cores. As root it takes precedence there
for its few seconds; for other users they must be idle. With --web it runs four jobs instead, and serves their pages.

example:
  rankwatch demo --fault MEM_1GB_All
"""

import signal
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from rankwatch.cli.parsing import Parser, fault_name, tell
from rankwatch.lab.campaign.priority import at_high_priority


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--fault", type=fault_name, default="CPU_incr", metavar="NAME", help="default: %(default)s")
    parser.add_argument("--mpirun", default="mpirun", metavar="PROGRAM", help="the launcher of the MPI to use")
    parser.add_argument("--web", action="store_true", help="show a few jobs in a browser, until Ctrl-C")


def run(options: Namespace) -> int:
    return _web(options) if options.web else at_high_priority(lambda: _demo(options))


def _web(options: Namespace) -> int:
    from rankwatch.agent.settings.config import load_config
    from rankwatch.lab.campaign.demo import fill_history
    from rankwatch.views.web.service import serve_own_user

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the folder is removed
    with tempfile.TemporaryDirectory(prefix="rankwatch-") as state:
        fill_history(Path(state), options.mpirun, options.fault, options.environment)
        tell("open this address; Ctrl-C ends the demo and deletes its jobs")
        serve_own_user(load_config(None, {"state": state, "socket": f"{state}/no-daemon"}), None, 0)
    return 0


def _demo(options: Namespace) -> int:
    from rankwatch.lab.campaign.demo import run_demo

    return 0 if run_demo(options.mpirun, options.fault, options.environment) else 1
