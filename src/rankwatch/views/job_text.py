"""Answers "why was my job slow?" in a few lines, for a job of any size."""

import os
from collections import Counter
from collections.abc import Iterator

from rankwatch.accounting.launches import launches_of
from rankwatch.records.profile import UNCLASSIFIED, JobEnd, add_calls
from rankwatch.records.roles import Role, role_by_name
from rankwatch.summary.symbols import alert_item, last_positions
from rankwatch.views.job import JobRecord
from rankwatch.views.summary.text import detail_lines, opening_lines
from rankwatch.wording.findings import WHY_UNWATCHED
from rankwatch.wording.text import clock_time, counted, duration, printable, program_of

_LISTED = 10
_START_AND_END = (Role.ENTER, Role.LEAVE)


def job_text(record: JobRecord) -> str:
    return "\n".join(map(printable, _lines(record)))


def _lines(record: JobRecord) -> Iterator[str]:
    if summary := record.summary:
        ended = ", in the launches that have ended" * bool(record.running)
        when = f", as of {clock_time(record.as_of)}" if record.as_of else ended
        yield f"{_job_words(record)}{when}: {summary.verdict}"
        yield from opening_lines(summary)
    else:
        yield _verdict(record)
    if len(record.uids) > 1:
        yield f"The users with uids {', '.join(map(str, record.uids))} have all used this id; --uid picks one."
    for reason, nodes in Counter(entry.reason for entry in record.unwatched).items():
        if record.scheduled and reason == "no_events":
            yield f"No MPI rank was heard on {counted(nodes, 'node')}, so no fault was looked for there."
        else:
            yield f"Not watched on {counted(nodes, 'node')}: {WHY_UNWATCHED.get(reason, reason)}."
    launches = [launch.ends for launch in launches_of(record.ends)]
    for parts in launches[:_LISTED]:
        yield _launch_words(parts)
        yield from (f"  At its end: {last_positions(part)}" for part in parts[:3] if part.positions)
    if launches[_LISTED:]:
        yield f"And {len(launches) - _LISTED} more launches; --json has them all."
    for job in (job for job in record.running if job.ranks):
        ranks = f"{job.ranks_here} of {counted(job.ranks, 'rank')}"
        yield f"It has been running for {duration(job.seconds)}, with {ranks} heard here."
    if summary:
        yield from detail_lines(summary)
        return
    worst = sorted(record.alerts, key=lambda alert: -alert.lost_seconds)[:_LISTED]
    if worst:
        yield "The worst faults:" if record.alerts[_LISTED:] else "Faults:"
        yield from (line for alert in record.alerts if alert in worst for line in alert_item(alert))


def _job_words(record: JobRecord) -> str:
    owners = {
        entry.user
        for group in (record.ends, record.scheduled, record.running, record.alerts, record.unwatched)
        for entry in group
    }
    owners |= {record.summary.user} if record.summary and not owners else set()
    return f"Job {record.job_id}" + (f" of {owner}" if len(owners) == 1 and (owner := owners.pop()) else "")


def _verdict(record: JobRecord) -> str:
    job = _job_words(record)
    if record.verdict == "faults":
        hosts = sorted({alert.host for alert in record.alerts} | {end.host for end in record.ends if end.faults})
        where = ", ".join(hosts) if len(hosts) <= 3 else counted(len(hosts), "node")
        faults = counted(record.faults, "fault")
        return f"{job} lost {record.lost_seconds:.2f} s of its ranks' time to {faults} on {where}."
    if record.verdict == "clean":
        return f"{job} {'is clean so far' if record.running else 'was clean'}: no fault was found in the ranks watched."
    if record.running:
        return f"{job} has only just started."
    if record.unwatched or record.ends:
        return f"{job} was not watched, so nothing is known of its faults."
    reasons = "was not watched, has not ended, or is too old" + (", or is another user's" if os.geteuid() else "")
    return f"{job} {reasons}: it is unknown to {' and '.join(record.sources)}."


def _launch_words(parts: list[JobEnd]) -> str:
    first, heard = parts[0], sum(part.profile.ranks_read for part in parts)
    nodes = sum(len(part.hosts) or 1 for part in parts)
    words = f"{clock_time(first.start)} {f'step {first.step}, ' if first.step else ''}"
    words += program_of(first.program, first.accounts)
    code = Counter(part.code or UNCLASSIFIED for part in parts).most_common(1)[0][0]
    words += f" (whose MPI calls look like {code})" * (code != UNCLASSIFIED)
    words += f" ran for {duration(max(part.profile.wall_seconds for part in parts))}"
    words += f" on {counted(nodes, 'node')}, with {counted(first.profile.ranks, 'rank')}"
    words += f", of which only {heard} reported." if heard < first.profile.ranks else "."
    finalized = all(part.finalized for part in parts)
    words += "" if finalized else " It did not reach MPI_Finalize."
    calls = add_calls(call for part in parts for call in part.profile.calls.items())
    if calls := {name: call for name, call in calls.items() if role_by_name(name) not in _START_AND_END}:
        words += f" Its costliest MPI call was {max(calls, key=lambda name: calls[name].seconds)}."
    flags = sorted({flag for part in parts for flag in part.flags})
    return words + (f" It was flagged {' and '.join(flags)}." if flags else "")
