"""Records as lines for a person to read."""

from datetime import datetime

from rankwatch.records.alert import Alert

_CAUSE_PHRASES = {"own_job": "the job's own ", "io": "its own I/O, served by "}


def printable(text: str) -> str:
    """Spells out control characters, so that another user's text cannot drive a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def describe(alert: Alert) -> str:
    """It begins with the time at which the fault began or, once it has closed, ended."""
    when = datetime.fromtimestamp(alert.end or alert.start).strftime("%H:%M:%S.%f")[:-5]
    victims = f"rank {alert.rank}" if alert.rank is not None else "ranks " + ",".join(map(str, alert.ranks))
    period = "so far" if alert.end is None else f"of {alert.end - alert.start:.2f} s"
    taker = "an unidentified task"
    if culprit := alert.culprit:
        taker = f"{_CAUSE_PHRASES.get(alert.cause, '')}{culprit.comm} (pid {culprit.pid}, uid {culprit.uid})"
    return printable(
        f"{when} {alert.state} [{alert.severity}] {alert.type} fault on {alert.host}, job {alert.job_id}: "
        f"{victims} lost {alert.lost_seconds:.2f} s {period} to {taker}"
    )
