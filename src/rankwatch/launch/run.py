"""Watches a user's job. Whatever happens to the watching, the job goes on and its exit code comes back."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from rankwatch.agent.users import UserNames
from rankwatch.boundary import Boundary
from rankwatch.detect.engine import Output
from rankwatch.files.outputs import OutputFile
from rankwatch.fingerprint.model import CodeModel
from rankwatch.fingerprint.policy import fingerprint
from rankwatch.launch.command import ended, started
from rankwatch.launch.current import Snapshots
from rankwatch.launch.embedded_judge import Reach
from rankwatch.launch.keeper import HANG_EXIT_CODE, KeptJob, say
from rankwatch.launch.killer import HangKiller
from rankwatch.launch.live import Live, load_page_writer
from rankwatch.launch.other_nodes import named_hosts
from rankwatch.launch.private import PrivateDaemon, private_daemon
from rankwatch.launch.progress import opening_line
from rankwatch.records.account import NodeAccount
from rankwatch.records.alert import Alert, AlertState
from rankwatch.records.job_summary import JobSummary
from rankwatch.records.model import Model
from rankwatch.records.processes import Command
from rankwatch.records.profile import JobEnd, Profile, add_calls
from rankwatch.sources.shims import raise_descriptor_limit
from rankwatch.summary.whole_job import function_profile, summarise
from rankwatch.views.run_summary import closing_lines, live_alert_lines
from rankwatch.views.summary.files import summary_files
from rankwatch.views.summary.flamegraph import collapsed_stacks
from rankwatch.wording.text import json_text, printable


@dataclass(frozen=True, slots=True)
class Files:
    alerts: Path | None = None
    profile: Path | None = None
    summary: Path | None = None
    report: Path | None = None
    flamegraph: Path | None = None


def run_job(
    job: KeptJob,
    command: Sequence[str],
    environment: Mapping[str, str],
    model: Model,
    codes: CodeModel,
    *,
    files: Files,
    record: Path | None,
    settings: Mapping[str, Any],
    reach: Reach,
    injectable: bool = False,
    kill_on_hang: bool = False,
) -> int:
    users = UserNames(Boundary())
    users.of(os.getuid())  # so that the answer is there for the first alert
    if files.report:
        load_page_writer()
    with ExitStack() as stack:
        opened = {path: stack.enter_context(closing(OutputFile(path))) for path in astuple(files) if path}
        daemon = stack.enter_context(private_daemon(model, record, reach, **settings))
        if daemon.embedded_judge and daemon.embedded_judge.problem:
            say(f"only this node is watched: {daemon.embedded_judge.problem}")
        started_ns = time.monotonic_ns()
        job.start(*daemon.watched(command, environment, injectable))
        raise_descriptor_limit()
        killer = HangKiller(job) if kill_on_hang else None
        try:
            watched = started(job, command, environment, started_ns)
            daemon.watcher.note_command(watched)
            say(printable(opening_line(watched, daemon)))
            snapshots = Snapshots(daemon, named_hosts(command), users.of(os.getuid()))
            live = stack.enter_context(closing(Live(job, daemon, snapshots, files.summary, files.report)))
            ticks = _follow(daemon, job, watched, environment)
            alerts, ends = _watch(ticks, users, opened[files.alerts] if files.alerts else None, killer, live)
            ends = [fingerprint(replace(end, user=users.of(end.uid)), codes) for end in ends]
            rest = daemon.watcher.engine.accounts.of_command()
            summary = summarise(ends, alerts, named_hosts(command), rest, users.of(os.getuid()))
            for line in closing_lines(summary, ends, failed=bool(job.returncode)):
                say(line)
            job.leave(b"")
            for path, data in _results(files, summary, ends, rest[1] if rest else None):
                _write(opened[path].replace, data)
            stack.close()
        except Exception as error:
            cause = f"cannot write its results: {error.strerror}" if isinstance(error, OSError) else repr(error)
            say(f"watching stopped, and the job is left alone: {cause}")
            with suppress(OSError):
                stack.close()
    return HANG_EXIT_CODE if killer and killer.fired else 0


def _follow(
    daemon: PrivateDaemon, job: KeptJob, command: Command, environment: Mapping[str, str]
) -> Iterator[list[Output]]:
    for outputs in daemon.follow(job):
        if job.returncode is not None and not command.exit:
            daemon.watcher.note_command(command := ended(command, job.returncode, job.interrupted_by, environment))
        yield outputs


def _watch(
    ticks: Iterator[list[Output]],
    users: UserNames,
    alerts_file: OutputFile | None,
    killer: HangKiller | None,
    live: Live,
) -> tuple[list[Alert], list[JobEnd]]:
    faults: list[Alert] = []
    ends: list[JobEnd] = []
    told: set[str] = set()
    if alerts_file and not _write(alerts_file.append, b""):
        alerts_file = None
    for outputs in ticks:
        for output in outputs:
            if isinstance(output, JobEnd):
                ends.append(output)
            elif isinstance(output, Alert):
                line = json_text(users.with_user(output)).encode() + b"\n"
                if alerts_file and not _write(alerts_file.append, line):
                    alerts_file = None
                if output.state == AlertState.CLOSED:
                    faults.append(users.with_user(output))
                else:
                    for text in live_alert_lines(output, again=output.id in told):
                        say(text)
                    told.add(output.id)
                    if killer and killer.fire_at(output):
                        say("ending the job, as --kill-on-hang asks")
        live.step(ends, faults)
    live.end(ends, faults)
    return faults, ends


def _results(
    files: Files, summary: JobSummary | None, ends: list[JobEnd], rest: NodeAccount | None
) -> Iterator[tuple[Path, bytes]]:
    """Several may be for one stream."""
    if summary:
        yield from summary_files(summary, files.summary, files.report).items()
    for path in filter(None, [] if summary else [files.summary, files.report]):
        say(f"{path} is not written: the job's times are not known")
    if files.flamegraph and (stacks := collapsed_stacks(function_profile(ends, rest))):
        yield files.flamegraph, stacks
    elif files.flamegraph:
        say(f"{files.flamegraph} is not written: no stack was sampled")
    if files.profile:
        yield files.profile, msgspec.json.format(msgspec.json.encode(_whole_profile(ends))) + b"\n"


def _write(write: Callable[[bytes], None], data: bytes) -> bool:
    """An output that fails costs only itself."""
    try:
        write(data)
    except OSError as error:
        say(f"cannot write {error.filename}: {error.strerror}")
        return False
    return True


def _whole_profile(ends: list[JobEnd]) -> Profile:
    """A script may launch several programs, one after another."""
    parts = [end.profile for end in ends]
    if len(parts) == 1:
        return parts[0]
    return Profile(
        ranks=max((part.ranks for part in parts), default=0),
        ranks_read=max((part.ranks_read for part in parts), default=0),
        wall_seconds=sum(part.wall_seconds for part in parts),
        calls=add_calls(call for part in parts for call in part.calls.items()),
    )
