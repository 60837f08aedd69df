"""Checks each link of the chain on this node, and says how to mend what is broken. It fails if a link is.

example:
  rankwatch doctor --mpi
"""

from argparse import Namespace

from rankwatch.cli.parsing import Parser, daemon_config


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--mpi", action="store_true", help="also build a tiny MPI job, and see that the daemon hears it"
    )
    parser.add_daemon()


def run(options: Namespace) -> int:
    import msgspec

    from rankwatch.doctor.checks import examine

    findings = list(examine(*daemon_config(options), options.environment, options.mpi))
    for finding in findings:
        print(msgspec.json.encode(finding).decode() if options.json else finding)
    return any(finding.state == "broken" for finding in findings)
