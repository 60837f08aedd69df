"""Writes one self-contained HTML page about a recorded run: each rank over time, the alerts, and the code they hit.

example:
  rankwatch report trace/ -o report.html
"""

import sys
from argparse import Namespace
from pathlib import Path

from rankwatch.cli.parsing import Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("trace", type=Path, metavar="DIR", help="a recorded run")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="F.html", help="the page to write")
    parser.add_model()


def run(options: Namespace) -> None:
    from rankwatch.report.findings import gather
    from rankwatch.report.page import render
    from rankwatch.store.models import load_model

    findings = gather(options.trace, load_model(options.model))
    options.output.write_text(render(findings), "utf-8")
    for caveat in findings.caveats:
        print("rankwatch:", caveat, file=sys.stderr)
