"""Follows the alerts of one or more daemons, until it is interrupted.

example:
  rankwatch watch --connect tcp://n041:9756 --connect tcp://n042:9756
"""

import sys
from argparse import Namespace
from contextlib import suppress

from rankwatch.cli.parsing import Parser
from rankwatch.records import defaults


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--connect", action="append", metavar="ENDPOINT", help=f"default: {defaults.PUBLISH}")
    parser.add_argument("--json", action="store_true", help="print JSON Lines")


def run(options: Namespace) -> None:
    import msgspec

    from rankwatch.daemon.subscriber import follow
    from rankwatch.records.text import describe

    endpoints = list(dict.fromkeys(options.connect or [defaults.PUBLISH]))
    with suppress(KeyboardInterrupt):
        for alert, fields in follow(endpoints, lambda warning: print(f"rankwatch: {warning}", file=sys.stderr)):
            print(msgspec.json.encode(fields).decode() if options.json else describe(alert), flush=True)
