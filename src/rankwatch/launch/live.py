"""What `run` does for its user while the job goes on: its notices, its current files, and its answers to `top`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from rankwatch.boundary import Component
from rankwatch.launch.current import Snapshots
from rankwatch.launch.current_files import CurrentFile
from rankwatch.launch.keeper import KeptJob, say
from rankwatch.launch.private import PrivateDaemon
from rankwatch.launch.progress import Progress
from rankwatch.launch.top_server import TopServer
from rankwatch.records.alert import Alert
from rankwatch.records.profile import JobEnd
from rankwatch.wording.text import printable


def load_page_writer() -> None:
    """Before the job starts: loading it takes CPU time, which would otherwise be taken from a rank."""
    with suppress(Exception):  # which is reported when the page is written
        import rankwatch.views.summary.page  # noqa: F401


class Live:
    def __init__(
        self, job: KeptJob, daemon: PrivateDaemon, snapshots: Snapshots, summary: Path | None, report: Path | None
    ) -> None:
        self._job, self._snapshots, self._boundary = job, snapshots, daemon.watcher.engine.boundary
        self._say: Callable[[str], None] = lambda line: say(printable(line))
        self._progress = Progress(daemon.watcher.engine)
        wanted = ((summary, False), (report, True))
        self._files = [CurrentFile(path, as_page, self._say) for path, as_page in wanted if path]
        self._server = TopServer(daemon.folder)

    def step(self, ends: Sequence[JobEnd], alerts: Sequence[Alert]) -> None:
        """Between two ticks, with the ends and alerts that have closed. It does nothing unless something is due."""
        files, speaks = [file for file in self._files if file.is_due], self._progress.is_due
        if not (files or speaks or self._server.is_due or self._snapshots.is_pending):
            return
        with self._boundary.around(Component.JOB, "snapshot"):
            if snapshot := self._snapshots.take(ends, alerts):
                # Each is left, so that the keeper's summary is never older than the file that it replaces.
                self._job.leave(msgspec.msgpack.encode(snapshot))
                self._server.update(snapshot)
                for file in files:
                    file.update(snapshot)
                for line in self._progress.news(snapshot) if speaks else ():
                    self._say(line)

    def end(self, ends: Sequence[JobEnd], alerts: Sequence[Alert]) -> None:
        if snapshot := self._snapshots.last(ends, alerts):
            self._server.update(snapshot)
        for file in self._files:
            file.close()

    def close(self) -> None:
        self._server.close()
