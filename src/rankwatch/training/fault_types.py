"""Fits the classifier that gives a fault's type. It sees how the culprit behaves, and nothing of the application."""

import itertools
import math
import random
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from rankwatch.detect.evidence import CULPRIT_FEATURES, FEATURES, PRIVILEGED_FEATURES
from rankwatch.detect.forest import LEAF, NODE, Forest
from rankwatch.detect.model import Model
from rankwatch.records.errors import RankwatchError
from rankwatch.records.truth import read_truth
from rankwatch.training.matching import Report, match, reports_of
from rankwatch.training.replay import Replay

Example = tuple[dict[str, float], str]

# Each example is also learnt as a daemon with less to go on would see it, so that its confidence is honest there too.
_HIDDEN_IN_VIEWS = (
    (),
    PRIVILEGED_FEATURES,
    PRIVILEGED_FEATURES + CULPRIT_FEATURES,
    FEATURES,
)


class _Witness:
    """Stands in for the classifier, and keeps what it is asked."""

    def __init__(self) -> None:
        self.seen: list[dict[str, float]] = []

    def type_of(self, observed: dict[str, float]) -> tuple[str, float]:
        self.seen.append(observed)
        return "unknown", 0.0


def examples_of(run: Path) -> list[Example]:
    """The features that detection had for each injected fault when its alert opened and closed, with its true type."""
    witness = _Witness()
    messages = list(Replay(run, Model(witness)))
    features = list(zip((alert.id for _, alert in messages), witness.seen, strict=True))
    hits: list[tuple[Report, str]] = [
        (outcome.report, outcome.fault.type)
        for outcome in match(read_truth(run).faults, reports_of(messages))
        if outcome.report and outcome.right_rank and outcome.fault.whole
    ]
    return [(row, kind) for report, kind in hits for identity, row in features if identity == report.alert.id]


def fit_fault_types(examples: Iterable[Example]) -> Forest:
    chance, rows, labels = random.Random(0), [], []
    for features, kind in examples:
        # A program may hold any amount of memory that it does not touch, so resident size is only an upper bound.
        hoarding = features | {"resident_bytes": features.get("resident_bytes", math.nan) * 1000 ** chance.random()}
        for seen, hidden in itertools.product((features, hoarding), _HIDDEN_IN_VIEWS):
            rows.append([math.nan if name in hidden else seen.get(name, math.nan) for name in FEATURES])
            labels.append(kind)
    if len(set(labels)) < 2:
        raise RankwatchError("the runs hold detected faults of fewer than two types; record more with `campaign`")
    fitted = RandomForestClassifier(
        n_estimators=100, min_samples_leaf=10, max_features=0.5, class_weight="balanced", random_state=0, n_jobs=-1
    ).fit(np.array(rows, np.float32), labels)
    return export_forest(fitted, FEATURES)


def export_forest(fitted: RandomForestClassifier, features: tuple[str, ...]) -> Forest:
    trees = [estimator.tree_ for estimator in fitted.estimators_]
    roots = np.cumsum([0] + [tree.node_count for tree in trees], dtype=np.int32)
    nodes = np.zeros(roots[-1], NODE)
    for root, tree in zip(roots, trees, strict=False):
        part = nodes[root : root + tree.node_count]
        part["feature"] = np.where(tree.children_left < 0, LEAF, tree.feature)
        part["threshold"] = tree.threshold
        part["left"], part["right"] = root + tree.children_left, root + tree.children_right
        part["missing"] = np.where(tree.missing_go_to_left, part["left"], part["right"])
    values = np.concatenate([tree.value[:, 0] for tree in trees]).astype(np.float32)
    return Forest(features, tuple(map(str, fitted.classes_)), roots[:-1], nodes, values)
