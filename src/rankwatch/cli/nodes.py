"""Ranks nodes by the core-hours that they cost jobs. It advises a drain only where jobs of two or more users have each
lost `page_lost_seconds`. What a job, or its user's other processes, do to it never counts against a node.

example:
  rankwatch nodes --since 7d --drain --dry-run
"""

import os
import threading
from argparse import Namespace

from rankwatch.cli.parsing import Complaints, Parser, count, seconds, stores_config, tell
from rankwatch.records.errors import UsageError
from rankwatch.views.periods import period_of


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--check", action="store_true", help="for NHC: fail with the reason if this node should be drained"
    )
    parser.add_argument(
        "--drain", action="store_true", help="drain the advised nodes with scontrol; with --check, only this one"
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what --drain would do")
    parser.add_argument("--max-drained", type=count, default=1, metavar="N", help="at any one time (default: 1)")
    parser.add_argument(
        "--min-users", type=count, default=2, metavar="N", help="whose jobs were hurt (default, and at least: 2)"
    )
    parser.add_argument(
        "--timeout", type=seconds, default=0.8, metavar="SECONDS", help="after which --check passes (default: 0.8)"
    )
    parser.add_stores()


def run(options: Namespace) -> int:
    if options.dry_run and not options.drain:
        raise UsageError("--dry-run goes with --drain")
    if options.until and (options.check or options.drain):
        raise UsageError("--until does not go with --check or --drain, which act on a node as it is now")
    since, until = period_of(options.since, options.until)
    return _check(options, since) if options.check else _rank(options, since, until)


def _rank(options: Namespace, since: float, until: float) -> int:
    from rankwatch.views.fleet.draining import drain, drain_times, marks_folder
    from rankwatch.views.fleet.ledger import read_ledger
    from rankwatch.views.fleet.nodes import NodeRow, node_rows
    from rankwatch.views.fleet.tables import formatted

    config, complain = stores_config(options), Complaints()
    marks = marks_folder(config)
    ledger = read_ledger(config, since, until, complain)
    rows = node_rows(ledger, config.page_lost_seconds, options.min_users, drain_times(marks))
    print(formatted(NodeRow, rows, options.format))
    for line in drain(rows, options.max_drained, marks, options.dry_run) if options.drain else ():
        tell(line)
    return complain.exit_code


def _check(options: Namespace, since: float) -> int:
    """NHC drains the node at any exit code but 0, so an error or a timeout must give 0 too."""

    def give_up() -> None:
        os.write(2, f"rankwatch: the check passes, since it had no answer in {options.timeout:g} s\n".encode())
        os._exit(0)

    (deadline := threading.Timer(options.timeout, give_up)).start()
    try:
        from rankwatch.views.fleet.health_check import check_node

        drain = options.drain and not options.dry_run
        reason = check_node(stores_config(options), since, options.min_users, options.max_drained, drain)
    except Exception as error:
        tell(f"the check passes, since it cannot tell: {error}")
        return 0
    finally:
        deadline.cancel()
    if reason:
        print(reason, flush=True)
    return int(bool(reason))
