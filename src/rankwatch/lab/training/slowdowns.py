"""Fits what is normal on a site's nodes, the classifier of observations, and the evidence that confirms a fault."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier

from rankwatch.detect import labels
from rankwatch.detect.forest import LEAF, NODE
from rankwatch.lab.training.augmentation import simulate
from rankwatch.lab.training.logit_boost import LogitBoost
from rankwatch.lab.training.observed import Observed, observe_run
from rankwatch.lab.training.parallel import in_parallel
from rankwatch.lab.training.trees import export_trees, joined
from rankwatch.observe import observables
from rankwatch.observe.constants import (
    FALSE_ALERTS_AN_HOUR,
    LASTING_SECONDS,
    LEAST_ABNORMALITY,
    LEAST_DISK_EVIDENCE_SECONDS,
    LEAST_EVIDENCE_SECONDS,
    NOTABLE_SHARE,
    RARE,
)
from rankwatch.observe.scoring import BUCKETS, surprise_of, value_buckets
from rankwatch.records.model import Model, SlowdownModel
from rankwatch.store.truth import read_truth

MIN_CLEAN_SECONDS = 200.0  # with less, the tails of the histograms are guesses
_ROUNDS, _TREES = 50, 8
_LEAST_EVIDENCE = {"taken": 0.0, "disk": LEAST_DISK_EVIDENCE_SECONDS, "host": LASTING_SECONDS}
"""A stolen core is confirmed by a scan and by `min_lost_seconds`. Nobody on a node can move a neighbour on its host."""


def fit_slowdowns(runs: Sequence[Path], base: Model) -> SlowdownModel:
    """That of `base`, unless the runs have enough clean time with probes."""
    clean_runs = [run for run in runs if not read_truth(run).faults]

    def observed(some: Sequence[Path], model: SlowdownModel) -> list[Observed]:
        return list(in_parallel(lambda run: observe_run(run, replace(base, slowdowns=model)), some))

    model = untrained()
    unscored = [one for one in observed(clean_runs, model) if _has_probes(one)]
    if sum(one.seconds for one in unscored) < MIN_CLEAN_SECONDS:
        return base.slowdowns
    model = replace(model, clean=_histograms(unscored))
    # Observations depend on the classifier, since a fault is not learnt as normal. So a first one is fitted without.
    first = _with_classifier(model, observed(clean_runs, model), [])
    clean, faulty = observed(clean_runs, first), observed([run for run in runs if run not in clean_runs], first)
    # Each half of the clean runs is judged by a classifier that has not seen it.
    halves = (slice(0, None, 2), slice(1, None, 2)) if len(clean) > 1 else (slice(None),) * 2
    unseen = [
        one
        for learnt, judged in (halves, halves[::-1])
        for one in observed(clean_runs[judged], _with_classifier(model, clean[learnt], faulty))
    ]
    return replace(_with_classifier(model, clean, faulty), thresholds=_thresholds(unseen))


def untrained() -> SlowdownModel:
    """It scores nothing, and so holds everything to be normal."""
    leaf, values = np.zeros(1, NODE), np.zeros((1, labels.COUNT), np.float32)
    leaf["feature"] = LEAF
    least = np.array([_LEAST_EVIDENCE.get(name, LEAST_EVIDENCE_SECONDS) for name in labels.NAMES])
    return SlowdownModel(
        np.zeros((observables.COUNT, BUCKETS), np.float32), (np.zeros(1, np.int32), leaf, values), least
    )


def _has_probes(run: Observed) -> bool:
    return not np.isnan(run.observations["values"][:, observables.CLOCK_PROBE]).all()


def _histograms(runs: Sequence[Observed]) -> NDArray[np.float32]:
    """An observable that these nodes never measured is taken to stay at 0."""
    seconds = np.zeros((observables.COUNT, BUCKETS))
    seconds[:, 0] = 1e-3
    for run in runs:
        values, weights = run.observations["values"], run.weights * run.observations["amounts"][:, observables.SECONDS]
        rows, columns = np.nonzero(~np.isnan(values))
        np.add.at(seconds, (columns, value_buckets(np.nan_to_num(values))[rows, columns]), weights[rows])
    return (seconds / seconds.sum(axis=1, keepdims=True)).astype(np.float32)  # type: ignore[no-any-return]


def _with_classifier(model: SlowdownModel, clean: Sequence[Observed], faulty: Sequence[Observed]) -> SlowdownModel:
    observations, surprise, weights = (
        np.concatenate([getattr(run, name) for run in clean]) for name in ("observations", "surprise", "weights")
    )
    parts = [
        simulate(observations, surprise_of(model.clean), surprise, weights, np.random.default_rng(0)),
        *map(_examples, [*clean, *faulty]),
    ]
    rows, true = (np.concatenate(part) for part in zip(*parts, strict=True))
    abnormal = rows.max(axis=1) >= LEAST_ABNORMALITY
    rows, names = rows[abnormal], np.array(labels.NAMES)[true[abnormal]]
    is_faulty = names != "normal"
    # What is more abnormal must never seem more normal, however far it lies from all that was trained on.
    whether = LogitBoost(_ROUNDS, rising=True).fit(rows, np.where(is_faulty, "faulty", "normal"))
    which = RandomForestClassifier(_TREES, min_samples_leaf=25, max_features=0.5, random_state=0)
    boosted = export_trees(whether, observables.ABNORMALITIES)
    odds = replace(boosted, classes=("normal",), values=np.diff(boosted.values) * len(boosted.roots) / 2)
    kinds = export_trees(which.fit(rows[is_faulty], names[is_faulty]), observables.ABNORMALITIES)
    return replace(model, forest=joined([one.arranged(one.features, labels.NAMES) for one in (odds, kinds)]))


def _examples(run: Observed) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """As in the paper, only the abnormal observations of a fault are learnt as faulty."""
    abnormality = run.observations["abnormality"]
    signs = abnormality[np.arange(len(abnormality)), labels.SIGN_OF[run.labels]]
    # Whatever took a core in a clean run was a fault too, though nobody injected it.
    waited = run.observations["values"][:, observables.RUN_QUEUE_DELAY] > NOTABLE_SHARE
    kept = ((run.labels == labels.NORMAL) & ~waited) | ((run.labels > labels.NORMAL) & (signs >= RARE))
    return abnormality[kept], run.labels[kept]


def _thresholds(runs: Sequence[Observed]) -> NDArray[np.float64]:
    """For each label, the evidence that its intervals in clean runs reach FALSE_ALERTS_AN_HOUR times an hour.

    Where the runs are too short to show that, the intervals' evidence is taken to fall off exponentially.
    """
    allowed, thresholds = FALSE_ALERTS_AN_HOUR * sum(run.seconds for run in runs) / 3600, untrained().thresholds
    for label in range(labels.COUNT):
        found = sorted((most for run in runs for its, most in run.evidence if its == label), reverse=True)
        if len(found) > allowed and label != labels.TAKEN:
            thresholds[label] = max(
                thresholds[label], found[int(allowed)], np.mean(found) * math.log(len(found) / allowed)
            )
    return thresholds
