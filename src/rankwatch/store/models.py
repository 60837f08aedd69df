"""Model files: plain arrays in msgpack, with a version and a checksum. Loading one runs no code."""

import hashlib
import os
import zlib
from pathlib import Path

import msgspec

from rankwatch.detect.model import Model
from rankwatch.records.errors import RankwatchError
from rankwatch.store.packing import pack, unpack

MODEL_FORMAT = "rankwatch-model"
MODEL_VERSION = 1
MAX_MODEL_BYTES = 64 << 20
SHIPPED_MODEL = Path(__file__).with_name("fault-types.rwm")


class _Envelope(msgspec.Struct):
    format: str
    version: int
    sha256: str = ""
    body: bytes = b""


def load_model(path: Path | None = None, method: str | None = None) -> Model:
    """The shipped one by default. It is refused if it cannot serve `method`."""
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
        model = unpack(envelope.body, envelope.sha256)
    except (msgspec.DecodeError, ValueError, RecursionError, zlib.error) as error:
        raise RankwatchError(f"{path} is damaged, or is not a rankwatch model: {error}") from error
    if method == "paper" and not any(application.event_labels for application in model.applications.values()):
        raise RankwatchError(
            f"the paper's method needs training on the application, and {path.name} has none; "
            "run `rankwatch campaign` and `rankwatch refresh`, then give --model"
        )
    return model


def install_model(path: Path, model: Model) -> None:
    """Keeps the file that was there for `roll_back`."""
    body = pack(model)
    data = msgspec.msgpack.encode(_Envelope(MODEL_FORMAT, MODEL_VERSION, _checksum(body), body))
    if len(data) > MAX_MODEL_BYTES:
        raise RankwatchError(f"the new model would be over {MAX_MODEL_BYTES >> 20} MiB; train on fewer applications")
    _replace(_previous(path), (path if path.exists() else SHIPPED_MODEL).read_bytes())
    _replace(path, data)


def roll_back(path: Path) -> None:
    """Swaps the installed model with the one before it, so a second rollback undoes the first."""
    previous = _previous(path)
    if not previous.exists():
        raise RankwatchError(f"{previous} does not exist, so there is no model to go back to")
    load_model(previous)
    installed = path.read_bytes()
    _replace(path, previous.read_bytes())
    _replace(previous, installed)


def _previous(path: Path) -> Path:
    return path.with_name(f"{path.name}.previous")


def _replace(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, even after a crash."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _checksum(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()
