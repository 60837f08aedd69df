"""Ranks nodes by the core-hours that they cost jobs. It advises a drain only where two or more jobs have each lost
`page_lost_seconds`. A job's own imbalance never counts against a node.

example:
  rankwatch nodes --since 7d --drain --dry-run
"""

import sys
from argparse import Namespace
from pathlib import Path

from rankwatch.cli.parsing import Complaints, Parser, count, stores_config
from rankwatch.records import defaults
from rankwatch.records.errors import UsageError


def add_arguments(parser: Parser) -> None:
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "--check", action="store_true", help="for NHC: fail with the reason if this node should be drained"
    )
    action.add_argument("--drain", action="store_true", help="drain the advised nodes with scontrol")
    parser.add_argument("--dry-run", action="store_true", help="only say what --drain would do")
    parser.add_argument("--max-drained", type=count, default=1, metavar="N", help="at any one time (default: 1)")
    parser.add_argument("--min-users", type=count, default=1, metavar="N", help="whose jobs were hurt (default: 1)")
    parser.add_stores()


def run(options: Namespace) -> int:
    from rankwatch.records.text import printable
    from rankwatch.report.fleet.draining import MARK, drain, drain_times
    from rankwatch.report.fleet.ledger import read_ledger
    from rankwatch.report.fleet.nodes import NodeRow, node_rows
    from rankwatch.report.fleet.tables import formatted

    if options.dry_run and not options.drain:
        raise UsageError("--dry-run goes with --drain")
    config, complain = stores_config(options), Complaints()
    marks = Path(config.job_folder or config.state or defaults.STATE) / "drained"
    ledger = read_ledger(config, options.since, complain)
    rows = node_rows(ledger, config.page_lost_seconds, options.min_users, drain_times(marks))
    if options.check:
        advised = [row for row in rows if row.drain and row.host == config.host]
        for row in advised:
            print(printable(f"{MARK} {row.reason} in {row.jobs} jobs, {row.core_hours:.3g} core-hours"))
        return len(advised)
    print(formatted(NodeRow, rows, options.format))
    for line in drain(rows, options.max_drained, marks, options.dry_run) if options.drain else ():
        print("rankwatch:", printable(line), file=sys.stderr)
    return complain.exit_code
