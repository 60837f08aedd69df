"""The file of the model that tells which code ran."""

import zlib
from pathlib import Path

import msgspec

from rankwatch.fingerprint.model import CodeModel
from rankwatch.store.envelope import ModelFormat

_MAX_INFLATED_BYTES = 64 << 20


def _pack(model: CodeModel) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(msgspec.structs.replace(model, checksum="")))


def _unpack(body: bytes, checksum: str) -> CodeModel:
    model = msgspec.msgpack.decode(zlib.decompressobj().decompress(body, _MAX_INFLATED_BYTES), type=CodeModel)
    if not model.codes:
        raise ValueError("it knows no code")
    return msgspec.structs.replace(model, checksum=checksum)


CODE_MODELS = ModelFormat("rankwatch-code-model", 1, Path(__file__).with_name("codes.rwm"), _pack, _unpack)
