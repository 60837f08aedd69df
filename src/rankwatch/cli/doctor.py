"""Checks each link of the chain on this node, and says how to mend what is broken. It fails if a link is.

example:
  rankwatch doctor --mpi
  rankwatch doctor --self-test --bundle report.json
"""

from argparse import Namespace
from pathlib import Path

from rankwatch.cli.parsing import Parser, daemon_config


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--mpi", action="store_true", help="also build a tiny MPI job, and see that the daemon hears it"
    )
    parser.add_argument(
        "--self-test",
        action="store_true",
        help="also inject two faults and measure the cost; it needs two idle cores for a minute, and no daemon",
    )
    parser.add_argument(
        "--bundle", type=Path, metavar="F", help="write a file for a bug report, without users' names or commands"
    )
    parser.add_daemon()


def run(options: Namespace) -> int:
    from rankwatch.doctor.bundle import bundle
    from rankwatch.doctor.checks import examine, usable_config
    from rankwatch.files.outputs import check_outputs, replace_files
    from rankwatch.wording.text import json_text

    path, flags = daemon_config(options)
    check_outputs([options.bundle] if options.bundle else [], [path] if path else [])
    findings = []
    for finding in examine(path, flags, options.environment, options.mpi, options.self_test):
        print(json_text(finding) if options.json else finding, flush=True)
        findings.append(finding)
    if options.bundle:
        replace_files({options.bundle: bundle(findings, usable_config(path, flags)[0])})
    return any(finding.state == "broken" for finding in findings)
