"""A port that any local user can take while the daemon is down."""

import errno
from collections.abc import Callable
from typing import Generic, TypeVar

from rankwatch.background import Fallible
from rankwatch.records.errors import RankwatchError

S = TypeVar("S")


class Port(Fallible, Generic[S]):
    def __init__(self, name: str, listen: Callable[[], S], patient: bool) -> None:
        """If `patient`, a port that is in use does not stop the daemon: it shows in the status until `retry` works."""
        super().__init__(name)
        self.server: S | None = None
        self._listen, self._patient = listen, patient
        self.retry()

    def retry(self) -> None:
        try:
            self.server = self.server or self._listen()
            self.note_problem(None)
        except RankwatchError as error:
            if not (self.problem or (self._patient and getattr(error.__context__, "errno", None) == errno.EADDRINUSE)):
                raise
            self.note_problem(str(error))
