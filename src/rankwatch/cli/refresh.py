"""Fits a model on the runs that `campaign` recorded, and scores it beside the installed one on runs held out.
It is installed only if it is no worse. A daemon that was given the same --model picks it up within seconds.

example:
  rankwatch refresh runs/ --model /var/lib/rankwatch/site.rwm
"""

from argparse import Namespace
from pathlib import Path

from rankwatch.cli.parsing import Parser
from rankwatch.records.errors import RankwatchError, UsageError


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("runs", type=Path, nargs="*", metavar="DIR", help="folders that hold recorded runs")
    add(
        "--model",
        type=Path,
        required=True,
        metavar="M",
        help="where it is installed; at first, the shipped one stands in",
    )
    add("--rollback", action="store_true", help="go back to the model before")
    add("--force", action="store_true", help="fit on every run, and install without scoring")
    add("--types-only", action="store_true", help="learn the faults' types, and nothing of the applications")
    parser.add_recipe()


def run(options: Namespace) -> None:
    if bool(options.runs) == options.rollback:
        raise UsageError("give either folders of recorded runs or --rollback; see `rankwatch refresh --help`")
    if not options.model.parent.is_dir():
        raise RankwatchError(f"the folder {options.model.parent} does not exist; make it, or choose another --model")
    from rankwatch.records.truth import find_runs
    from rankwatch.store.models import install_model, roll_back
    from rankwatch.training.fitting import Recipe, fit_model
    from rankwatch.training.refreshing import installed_model, refresh
    from rankwatch.training.tables import table

    if options.rollback:
        roll_back(options.model)
        print(f"rolled back {options.model}")
        return
    runs, recipe = (
        find_runs(options.runs),
        None if options.types_only else Recipe(options.classifier, options.threshold),
    )
    if options.force:
        install_model(options.model, fit_model(runs, installed_model(options.model), recipe))
    else:
        passed, scores = refresh(runs, options.model, recipe)
        print(table(scores))
        if not passed:
            raise RankwatchError(f"the new model is worse on the runs held out, so {options.model} stays as it was")
    print(f"installed {options.model}")
