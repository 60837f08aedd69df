"""Fits a model on the runs that `campaign` recorded.

example:
  rankwatch refresh runs/ --model site.rwm
"""

from argparse import Namespace
from pathlib import Path

from rankwatch.cli.parsing import Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("runs", type=Path, nargs="+", metavar="DIR", help="folders that hold recorded runs")
    parser.add_argument("--model", type=Path, required=True, metavar="M", help="the model file to write")


def run(options: Namespace) -> None:
    from rankwatch.records.truth import find_runs
    from rankwatch.store.models import save_model
    from rankwatch.training.fault_types import examples_of, fit_fault_types

    runs = find_runs(options.runs)
    save_model(options.model, fit_fault_types(example for run in runs for example in examples_of(run)))
    print(f"fitted {options.model} on {len(runs)} runs")
