"""The summary of a job that outlived its watcher, from the watcher's last snapshot and the job's exit."""

import time
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rankwatch.accounting.endings import of_command
from rankwatch.files.outputs import is_stream, replace_files
from rankwatch.launch.command import ended
from rankwatch.launch.keeper import Remains, say
from rankwatch.records.job_summary import JobSummary
from rankwatch.records.snapshot import Snapshot
from rankwatch.summary.whole_job import summary_of
from rankwatch.views.summary.files import summary_files
from rankwatch.views.summary.text import detail_lines, opening_lines
from rankwatch.wording.sizes import byte_size
from rankwatch.wording.text import duration, printable

_FATES = {
    "finished": "finished",
    "exit": "exited with code {0.exit_code}",
    "signal": "was ended by {0.signal}",
    "out_of_memory": "ran out of memory, and was killed by SIGKILL",
    "time_limit": "reached its time limit",
    "cancelled": "was cancelled",
}


def tell_of_remains(
    remains: Remains, environment: Mapping[str, str], as_json: Path | None, as_page: Path | None
) -> None:
    """A stream is not written to, since its reader has seen it close with the watcher."""
    if summary := partial_summary(remains, environment):
        for line in (printable(summary.verdict), *opening_lines(summary), *detail_lines(summary)):
            say(line)
        files = (path if path and not is_stream(path) else None for path in (as_json, as_page))
        replace_files(summary_files(summary, *files))


def partial_summary(remains: Remains, environment: Mapping[str, str]) -> JobSummary | None:
    """Its figures are of the time that was watched. Which rank failed first was not seen, so its ending names none."""
    try:
        snapshot = msgspec.msgpack.decode(remains.snapshot, type=Snapshot)
    except msgspec.DecodeError:  # the watcher was killed while it wrote
        return None
    command, account = snapshot.command
    command = ended(command, remains.return_code, remains.interrupted_by, environment)
    assert command.exit
    command = replace(command, exit=replace(command.exit, out_of_memory=remains.out_of_memory))
    ending = of_command(command, time.time() - time.monotonic())
    if not (summary := summary_of(replace(snapshot, command=(command, replace(account, ending=ending))))):
        return None
    seconds = max(remains.unix_time - account.start, summary.run_seconds)
    verdict = f"{summary.program} {_FATES[ending.kind].format(ending)} after {duration(seconds)}."
    verdict += f" The watching ended early, so the figures are only of its first {duration(summary.run_seconds)}."
    if ending.kind == "out_of_memory" and (memory := summary.memory) and memory.peak_rank is not None:
        verdict += f" Until then, rank {memory.peak_rank} had taken the most memory: {byte_size(memory.peak_bytes)}."
    return replace(
        summary,
        finding="unknown" if ending.kind == "finished" else "failed",
        verdict=verdict,
        unwatched=[*summary.unwatched, f"its last {duration(seconds - summary.run_seconds)}, and how its ranks ended"],
    )
