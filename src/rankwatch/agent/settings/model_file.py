"""Picks up a model file that has been replaced."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from rankwatch.fingerprint.model import CodeModel
from rankwatch.log import log
from rankwatch.records.errors import RankwatchError
from rankwatch.records.model import Model

_CHECK_SECONDS = 2.0
_FIRST_READ_SECONDS = 10.0

M = TypeVar("M", Model, CodeModel)


class ModelFile(Generic[M]):
    """The file is read on a thread, because a shared folder can hang. Until it is valid, the shipped model is used."""

    def __init__(
        self, path: str | None, load: Callable[[Path | None], M], escaped: Callable[[Exception], None]
    ) -> None:
        """`escaped` gets an error that is a bug. The boundary belongs to the engine, which needs a model first."""
        self._escaped = escaped
        self.refusals = 0
        self.problem: str | None = f"{path} does not answer" if path else None
        self.modified: float | None = None  # of the file in force
        self._load: Callable[[Path | None], M] = load
        self._model: M | None = None
        self._closed = threading.Event()
        if path:
            tried = threading.Event()
            threading.Thread(target=self._watch, args=(Path(path), tried), name="model", daemon=True).start()
            tried.wait(_FIRST_READ_SECONDS)
        try:
            self._shipped: M = self._model or load(None)
        except RankwatchError as error:  # the shipped model cannot serve the paper's method
            raise RankwatchError(self.problem or str(error)) from None

    def current(self) -> M:
        """The latest valid model."""
        return self._model or self._shipped

    def close(self) -> None:
        self._closed.set()

    def _watch(self, path: Path, tried: threading.Event) -> None:
        stamp: object = None
        while not tried.is_set() or not self._closed.wait(_CHECK_SECONDS):
            try:
                status = path.stat()
                if stamp != (stamp := (status.st_ino, status.st_size, status.st_ctime_ns)):
                    self._take(path, status)
            except OSError as error:
                stamp = None
                if self.problem != (problem := f"{path}: {error.strerror}"):
                    self.problem = problem
                    log.warning("model_missing", reason=problem)
            except Exception as error:
                self.refusals += 1
                self.problem = f"{path}: an error in rankwatch, {type(error).__name__}"
                self._escaped(error)
            tried.set()

    def _take(self, path: Path, status: os.stat_result) -> None:
        try:
            self._model, self.modified, self.problem = self._load(path), status.st_mtime, None
            log.info("model_loaded", path=str(path), checksum=self._model.checksum)
        except RankwatchError as error:
            log.error("model_refused", reason=str(error))
            self.refusals, self.problem = self.refusals + 1, str(error)
