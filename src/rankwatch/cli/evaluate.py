"""Replays the runs that `campaign` recorded, and scores the alerts against their truth.
A fault is found if one alert has its rank and type, and a period that overlaps it and is at most twice as long.

example:
  rankwatch evaluate runs/
"""

from argparse import Namespace
from pathlib import Path

from rankwatch.cli.parsing import Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("runs", type=Path, nargs="+", metavar="DIR", help="folders that hold recorded runs")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_model()
    parser.add_proc_switch()


def run(options: Namespace) -> None:
    import msgspec

    from rankwatch.records.truth import find_runs
    from rankwatch.store.models import load_model
    from rankwatch.training.evaluation import as_text, evaluate, judge_run

    model = load_model(options.model)
    evaluation = evaluate([judge_run(run, model, options.proc_sampling) for run in find_runs(options.runs)])
    print(msgspec.json.encode(evaluation).decode() if options.json else as_text(evaluation))
