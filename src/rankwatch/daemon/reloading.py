"""Picks up a model file that has been replaced."""

import queue
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import structlog

from rankwatch.detect.model import Model
from rankwatch.fingerprint.model import CodeModel
from rankwatch.records.errors import RankwatchError

_CHECK_SECONDS = 1.0

M = TypeVar("M", Model, CodeModel)

log = structlog.get_logger()


class ModelFile(Generic[M]):
    """It is watched on a thread, because a shared folder can hang."""

    def __init__(self, path: str | None, load: Callable[[Path | None], M]) -> None:
        self._path = Path(path) if path else None
        self._load: Callable[[Path | None], M] = load
        self._loaded: queue.SimpleQueue[M] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._stamp = self._read_stamp()
        self._model: M = load(self._path)
        self.refusals = 0
        if path:
            threading.Thread(target=self._watch, name="model", daemon=True).start()

    def current(self) -> M:
        """The last one that was sound."""
        while not self._loaded.empty():
            self._model = self._loaded.get()
            log.info("model_loaded", path=str(self._path), checksum=self._model.checksum)
        return self._model

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(_CHECK_SECONDS):
            if (stamp := self._read_stamp()) != self._stamp:
                self._stamp = stamp
                try:
                    self._loaded.put(self._load(self._path))
                except (RankwatchError, OSError) as error:
                    self.refusals += 1
                    log.error("model_refused", reason=str(error))

    def _read_stamp(self) -> tuple[int, ...]:
        try:
            status = self._path.stat() if self._path else None
        except OSError:
            return ()
        return (status.st_ino, status.st_size, status.st_ctime_ns) if status else ()
