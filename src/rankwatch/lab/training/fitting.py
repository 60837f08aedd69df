"""From recorded runs to a model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from rankwatch.lab.training.fault_types import Witness, fit_fault_types
from rankwatch.lab.training.labelling import training_sets
from rankwatch.lab.training.paper_models import fit_final_model
from rankwatch.lab.training.parallel import in_parallel
from rankwatch.lab.training.replay import Replay
from rankwatch.lab.training.slowdowns import fit_slowdowns
from rankwatch.observe.state.baseline import Baseline
from rankwatch.observe.state.jobs import Job
from rankwatch.records.errors import RankwatchError
from rankwatch.records.model import Application, Example, Model
from rankwatch.records.truth import SAMPLED
from rankwatch.store.truth import read_truth

MAX_SAMPLED_APPLICATIONS = 16
MAX_SAMPLES_AN_APPLICATION = 16


@dataclass(frozen=True, slots=True)
class Recipe:
    """How the paper's event classifier is fitted."""

    classifier: str = "logit-boost"
    threshold: str = "robust"


def by_application(runs: Sequence[Path]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for run in runs:
        groups[read_truth(run).application].append(run)
    return dict(groups)


def worth_learning(runs: Sequence[Path]) -> list[Path]:
    """Every daemon holds the whole model, so of their samples only the commonest applications' newest are taken."""
    groups = by_application(runs)
    sampled = sorted((name for name in groups if SAMPLED in name), key=lambda name: (-len(groups[name]), name))
    kept = [run for name, group in groups.items() if SAMPLED not in name for run in group]
    for name in sampled[:MAX_SAMPLED_APPLICATIONS]:
        kept += sorted(groups[name], key=lambda run: run.name)[-MAX_SAMPLES_AN_APPLICATION:]
    return kept


def fit_model(runs: Sequence[Path], base: Model, recipe: Recipe | None) -> Model:
    """`base`, with these runs' applications learnt anew. Without a recipe, nothing is learnt of the applications."""
    groups = by_application(worth_learning(runs))
    if any(SAMPLED in name for name in groups):  # drop the applications that are no longer sampled
        base = replace(base, applications={name: one for name, one in base.applications.items() if SAMPLED not in name})
    base = replace(base, slowdowns=fit_slowdowns([run for group in groups.values() for run in group], base))
    fitted = list(in_parallel(lambda name: learn_application(name, groups[name], recipe, base), list(groups)))
    examples = {**base.examples, **{application.name: found for application, found in fitted if found}}
    applications = {**base.applications, **{application.name: application for application, _ in fitted if recipe}}
    fault_types = fit_fault_types([example for name in sorted(examples) for example in examples[name]])
    return Model(fault_types, base.slowdowns, "", applications, examples)


def learn_application(
    name: str, runs: list[Path], recipe: Recipe | None, base: Model
) -> tuple[Application, list[Example]]:
    baseline, examples, counters = Baseline(), [], set[tuple[str, ...]]()
    for found, jobs in in_parallel(lambda run: _study(run, base), runs):
        examples += found
        for learnt, names in jobs:
            baseline.add(learnt)
            counters.add(names)
    if len(counters) != 1:
        raise RankwatchError(
            f"the runs of {name} must all count the same, and they have the counters {sorted(counters)}"
        )
    application = Application(name, counters.pop(), baseline.learnt(), None)
    if recipe and any(fault.takes_core for run in runs for fault in read_truth(run).faults):
        sets = training_sets(runs, application.counters, recipe.threshold)
        application = replace(application, event_labels=fit_final_model(sets, recipe.classifier))
    return application, examples


def _study(run: Path, base: Model) -> tuple[list[Example], list[tuple[NDArray[Any], tuple[str, ...]]]]:
    """A run's faults as examples, and each job's learnt baseline, with the names of its counters."""
    witness, jobs, messages = Witness(), dict[Job, None](), []
    replay = Replay(run, Model(witness, base.slowdowns), method="default")
    for _, outputs in replay.steps():
        jobs |= {scored.job: None for scored in replay.engine.scored}
        messages += replay.messages_in(outputs)
    return witness.examples(messages, read_truth(run).faults), [(job.baseline.learnt(), job.counters) for job in jobs]
