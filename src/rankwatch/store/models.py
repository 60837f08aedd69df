"""Model files: plain arrays in msgpack, with a version and a checksum. Loading one runs no code."""

import hashlib
from pathlib import Path

import msgspec
import numpy as np

from rankwatch.detect.evidence import FEATURES
from rankwatch.detect.forest import NODE, Forest
from rankwatch.detect.model import Model
from rankwatch.records.alert import TYPES
from rankwatch.records.errors import RankwatchError

MODEL_FORMAT = "rankwatch-model"
MODEL_VERSION = 1
MAX_MODEL_BYTES = 64 << 20
SHIPPED_MODEL = Path(__file__).with_name("fault-types.rwm")


class _Envelope(msgspec.Struct):
    format: str
    version: int
    sha256: str = ""
    body: bytes = b""


class _PackedForest(msgspec.Struct):
    features: tuple[str, ...]
    classes: tuple[str, ...]
    roots: bytes
    nodes: bytes
    values: bytes


class _Body(msgspec.Struct):
    fault_types: _PackedForest


def save_model(path: Path, fault_types: Forest) -> None:
    """Replaces `path` in one step, so that a reader never sees half a model."""
    body = msgspec.msgpack.encode(_Body(_pack(fault_types)))
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(msgspec.msgpack.encode(_Envelope(MODEL_FORMAT, MODEL_VERSION, _checksum(body), body)))
    draft.replace(path)


def load_model(path: Path | None = None) -> Model:
    path = path or SHIPPED_MODEL
    with path.open("rb") as file:
        data = file.read(MAX_MODEL_BYTES + 1)
    if len(data) > MAX_MODEL_BYTES:
        raise RankwatchError(f"{path} is over {MAX_MODEL_BYTES >> 20} MiB, the limit for a model")
    try:
        envelope = msgspec.msgpack.decode(data, type=_Envelope)
        if envelope.format != MODEL_FORMAT:
            raise ValueError("it is another kind of file")
        if envelope.version != MODEL_VERSION:
            raise RankwatchError(
                f"{path} has model format {envelope.version}, and this release reads {MODEL_VERSION}; upgrade rankwatch"
            )
        if _checksum(envelope.body) != envelope.sha256:
            raise ValueError("its checksum does not match")
        forest = _unpack(msgspec.msgpack.decode(envelope.body, type=_Body).fault_types)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise RankwatchError(f"{path} is damaged, or is not a rankwatch model: {error}") from error
    if strangers := sorted({*forest.features} - {*FEATURES} | {*forest.classes} - {*TYPES}):
        raise RankwatchError(f"{path} needs {strangers[0]!r}, which this release does not know; upgrade rankwatch")
    return Model(forest, envelope.sha256)


def _checksum(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()


def _pack(forest: Forest) -> _PackedForest:
    return _PackedForest(
        forest.features, forest.classes, forest.roots.tobytes(), forest.nodes.tobytes(), forest.values.tobytes()
    )


def _unpack(packed: _PackedForest) -> Forest:
    return Forest(
        packed.features,
        packed.classes,
        np.frombuffer(packed.roots, "<i4"),
        np.frombuffer(packed.nodes, NODE),
        np.frombuffer(packed.values, "<f4").reshape(-1, len(packed.classes)),
    )
