"""A model as the plain maps and arrays that its file holds. Unpacking raises ValueError at anything unsound."""

import zlib
from collections.abc import Callable
from dataclasses import replace

import msgspec
import numpy as np

from rankwatch.detect import labels
from rankwatch.detect.diagnose.fault_type import FEATURES
from rankwatch.detect.forest import NODE, Forest
from rankwatch.detect.paper.observations import LABELS, SOFTWARE_OBSERVABLES, RelativeLabeller, event_observables
from rankwatch.observe import observables
from rankwatch.observe.scoring import BUCKETS
from rankwatch.observe.state.baseline import LEARNT, MAX_CONTEXTS
from rankwatch.records.alert import FaultType
from rankwatch.records.model import Application, Example, Model, SlowdownModel


class _Forest(msgspec.Struct):
    features: tuple[str, ...]
    classes: tuple[str, ...]
    roots: bytes
    nodes: bytes
    values: bytes


class _Labeller(msgspec.Struct):
    context_ids: bytes
    trees: _Forest


class _Application(msgspec.Struct):
    counters: tuple[str, ...]
    baseline: bytes  # deflated, as nearly all of its buckets are empty
    event_labels: _Labeller | None


class _Slowdowns(msgspec.Struct):
    clean: dict[str, list[float]]  # by observable
    trees: _Forest
    thresholds: dict[str, float]  # by label


class _Body(msgspec.Struct):
    fault_types: _Forest
    applications: dict[str, _Application] = {}
    examples: dict[str, list[Example]] = {}
    slowdowns: _Slowdowns | None = None  # format 1 has none


def pack(model: Model) -> bytes:
    assert isinstance(model.fault_types, Forest)
    applications = {name: _pack_application(application) for name, application in model.applications.items()}
    slowdowns = _pack_slowdowns(model.slowdowns)
    return msgspec.msgpack.encode(_Body(_pack_forest(model.fault_types), applications, dict(model.examples), slowdowns))


def unpack(packed: bytes, checksum: str, shipped: Callable[[], Model]) -> Model:
    body = msgspec.msgpack.decode(packed, type=_Body)
    fault_types = _unpack_forest(body.fault_types, tuple(FaultType))
    if unknown := sorted({*fault_types.features} - {*FEATURES}):
        raise ValueError(f"it needs {unknown[0]!r}, which this release does not know")
    applications = {name: _unpack_application(name, application) for name, application in body.applications.items()}
    slowdowns = _unpack_slowdowns(body.slowdowns) if body.slowdowns else shipped().slowdowns
    return Model(fault_types, slowdowns, checksum, applications, body.examples)


def _pack_slowdowns(model: SlowdownModel) -> _Slowdowns:
    return _Slowdowns(
        dict(zip(observables.NAMES, model.clean.tolist(), strict=True)),
        _pack_forest(Forest(observables.ABNORMALITIES, labels.NAMES, *model.forest)),
        dict(zip(labels.NAMES, model.thresholds.tolist(), strict=True)),
    )


def _unpack_slowdowns(packed: _Slowdowns) -> SlowdownModel:
    """It goes by names, so a model still serves once a release has added observables or labels."""
    trees = _unpack_forest(packed.trees, labels.NAMES)
    if unknown := sorted({*trees.features} - {*observables.ABNORMALITIES}):
        raise ValueError(f"it needs {unknown[0]!r}, which this release does not know")
    clean = np.array([packed.clean.get(name, [0] * BUCKETS) for name in observables.NAMES], np.float32)
    thresholds = np.array([packed.thresholds.get(name, np.inf) for name in labels.NAMES])
    if clean.shape[1] != BUCKETS or not ((clean >= 0) & (clean <= 1)).all() or not (thresholds >= 0).all():
        raise ValueError("its histograms or thresholds are unsound")
    return SlowdownModel(clean, trees.arranged(observables.ABNORMALITIES, labels.NAMES), thresholds)


def _pack_application(application: Application) -> _Application:
    labeller = None
    if isinstance(fitted := application.event_labels, RelativeLabeller):
        labeller = _Labeller(fitted.context_ids.tobytes(), _pack_forest(fitted.trees))
    return _Application(application.counters, zlib.compress(application.baseline.tobytes()), labeller)


def _unpack_application(name: str, packed: _Application) -> Application:
    baseline = np.frombuffer(zlib.decompressobj().decompress(packed.baseline, MAX_CONTEXTS * LEARNT.itemsize), LEARNT)
    if not len(baseline) or not all((baseline[field] >= 0).all() for field in ("events", "seconds", "weights")):
        raise ValueError(f"the baseline of {name} is unsound")
    labeller = None
    if stored := packed.event_labels:
        trees, features = _unpack_forest(stored.trees, LABELS), ("context", *event_observables(packed.counters))
        if trees.features == ("context", *SOFTWARE_OBSERVABLES) and not packed.counters:
            trees = replace(trees, features=features)  # format 1 lacks the displacer's counters, which come last
        labeller = RelativeLabeller(np.frombuffer(stored.context_ids, "<u8"), trees)
        if not len(labeller.context_ids) or trees.features != features:
            raise ValueError(f"the event classifier of {name} is unsound")
    return Application(name, packed.counters, baseline, labeller)


def _pack_forest(forest: Forest) -> _Forest:
    arrays = (forest.roots, forest.nodes, forest.values)
    return _Forest(forest.features, forest.classes, *(array.tobytes() for array in arrays))


def _unpack_forest(packed: _Forest, known_classes: tuple[str, ...]) -> Forest:
    if unknown := sorted({*packed.classes} - {*known_classes}):
        raise ValueError(f"it gives {unknown[0]!r}, which this release does not know")
    return Forest(
        packed.features,
        packed.classes,
        np.frombuffer(packed.roots, "<i4"),
        np.frombuffer(packed.nodes, NODE),
        np.frombuffer(packed.values, "<f4").reshape(-1, len(packed.classes)),
    )
