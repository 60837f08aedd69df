"""Records as lines for a person to read."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import PurePath

import msgspec

from rankwatch.records.account import NodeAccount
from rankwatch.records.alert import Alert, Cause, FaultType, Kind
from rankwatch.records.profile import UNCLASSIFIED, JobEnd, Profile
from rankwatch.wording.findings import LOST_TO, phrases_of
from rankwatch.wording.ranks import some_ranks

_CAUSE_PHRASES: dict[str, str] = {Cause.OWN_JOB: "the job's own ", Cause.IO: "its own I/O, served by "}
_KIND_PHRASES: dict[str, str] = {
    FaultType.CPU: "core shared with a busy process",
    FaultType.MEM: "core shared with a memory-heavy process",
    FaultType.SOCK: "core shared with a network-heavy process",
    FaultType.SLOW: "slowdown",
    FaultType.HANG: "hang",
    FaultType.NETWORK: "slow network",
    Cause.QUOTA: "CPU quota reached",
    Cause.IO: "stalled I/O",
}
_COMM_CHARACTERS = 15
_FLAG_PHRASES = {"unapproved": "which is not allowed for it", "misnamed": "although its name suggests another"}


def printable(text: str) -> str:
    """Spells out control characters, so that another user's text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def json_text(value: object, indented: bool = False) -> str:
    """In ASCII, because JSON lets C1 controls and direction marks through, and a terminal obeys them."""
    encoded = msgspec.json.encode(value)
    text = (msgspec.json.format(encoded) if indented else encoded).decode()
    return re.sub(r"[^\n -~]+", lambda match: json.dumps(match[0])[1:-1], text)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def clock_time(unix_seconds: float) -> str:
    """With the date, unless that is today."""
    moment = datetime.fromtimestamp(unix_seconds)
    return moment.strftime("%H:%M:%S" if moment.date() == datetime.now().date() else "%Y-%m-%d %H:%M:%S")


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def short_duration(seconds: float) -> str:
    if seconds >= 1:
        return duration(seconds)
    return f"{1e3 * seconds:.1f} ms" if seconds >= 1e-3 else f"{1e6 * seconds:.1f} µs"


def core_time(seconds: float) -> str:
    if seconds < 360:
        return f"{seconds:.1f} core-seconds"
    return f"{seconds / 3600:.2f} core-hours" if seconds < 360_000 else f"{seconds / 3600:,.0f} core-hours"


def code_words(code: str | None, score: float | None) -> str:
    return f"{code or UNCLASSIFIED} ({'too few MPI calls to tell' if score is None else f'score {score:.2f}'})"


def profile_words(profile: Profile) -> str:
    ranks = counted(profile.ranks, "rank")
    if profile.ranks_read < profile.ranks:
        ranks = f"{profile.ranks_read} of {ranks} ({profile.ranks - profile.ranks_read} missing)"
    calls = counted(sum(call.count for call in profile.calls.values()), "MPI call")
    return f"{ranks}, {profile.wall_seconds:.1f} s, {calls}"


def profile_table(profile: Profile) -> str:
    """The calls that took longest come first."""
    calls = sorted(profile.calls.items(), key=lambda item: -item[1].seconds)
    rows = [
        [printable(name), f"{call.count:,}", f"{call.seconds:.6g}", "-" if call.bytes is None else f"{call.bytes:,}"]
        for name, call in calls
    ]
    return aligned([["call", "count", "seconds", "bytes"], *rows]) if rows else "it lists no calls"


def program_of(program: str, accounts: Iterable[NodeAccount]) -> str:
    """A Python job is known by its script. A name that the kernel has cut is completed from the sampled files."""
    profiles = sorted((one.functions for one in accounts if one.functions), key=lambda one: -one.python_seconds)
    if program.startswith("python") and profiles and profiles[0].script:
        return PurePath(profiles[0].script.removesuffix("/__main__.py")).name
    files = (PurePath(path).name for one in profiles for path in one.paths)
    return next((file for file in files if file[:_COMM_CHARACTERS] == program), program)


def describe_end(end: JobEnd, faults: bool = False) -> str:
    notes = f" on {len(end.hosts):,} nodes" if len(end.hosts) > 1 else ""
    notes += f"; {end.events_dropped:,} events dropped" if end.events_dropped else ""
    notes += f"; with the model trained on {end.application}" if end.application else ""
    notes += "" if end.finalized else "; it did not reach MPI_Finalize"
    notes += (
        f"; {counted(end.faults, 'fault')}, in which its ranks lost {end.lost_seconds:.2f} s"
        if faults and end.faults
        else ""
    )
    if end.code not in (None, UNCLASSIFIED):
        notes += f"; its MPI calls look like {end.code}"
    elif end.flags:
        notes += "; its MPI calls look like no known application"
    notes += "".join(f", {_FLAG_PHRASES.get(flag, flag)}" for flag in end.flags)
    return printable(f"{program_of(end.program, end.accounts)}: {profile_words(end.profile)}{notes}")


def describe(alert: Alert) -> str:
    """For an operator. It begins with the time at which the fault began or, once it has closed, ended."""
    moment = alert.end or alert.start
    when = f"{clock_time(moment)}.{int(moment % 1 * 10)}"
    return f"{when} {printable(f'{alert.state} [{alert.severity}]')} {alert_words(alert, with_job=True)}"


def alert_words(alert: Alert, with_job: bool = False) -> str:
    within, so_far = ("of", "so far") if len(alert.ranks) == 1 else ("between them in", "between them so far")
    length = so_far if alert.end is None else f"{within} {alert.end - alert.start:.2f} s"
    hosts = alert.evidence.hosts if alert.evidence and alert.evidence.hosts else [alert.host]
    where = " and ".join(hosts) if len(hosts) <= 2 else f"{hosts[0]} and {len(hosts) - 1:,} more nodes"
    return printable(
        f"{kind_words(alert)} on {where}{f', job {alert.job_id}' * with_job}: "
        f"{some_ranks(alert.ranks)} lost {alert.lost_seconds:.2f} s {length} to {lost_to(alert)}"
    )


def kind_words(alert: Alert) -> str:
    """One without a type is called by its cause."""
    if alert.cause == Cause.OWN_JOB and alert.evidence and alert.evidence.finding in (Kind.TAKEN, Kind.CROWDED):
        return "core shared within the job"
    by_cause = alert.type == FaultType.UNKNOWN and alert.cause in (Cause.QUOTA, Cause.IO)
    return _KIND_PHRASES.get(alert.cause if by_cause else alert.type, "lost time")


def lost_to(alert: Alert) -> str:
    """Ends "rank 1 lost 2 s to"."""
    if culprit := alert.culprit:
        ignored = ", ignored" * culprit.ignored
        return f"{_CAUSE_PHRASES.get(alert.cause, '')}{culprit.comm} (pid {culprit.pid}, uid {culprit.uid}{ignored})"
    finding, reason = (alert.evidence.finding, alert.evidence.reason) if alert.evidence else (None, None)
    return LOST_TO.get(reason or "") or phrases_of(finding).lost_to
