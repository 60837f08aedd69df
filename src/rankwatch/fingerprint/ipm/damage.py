"""What to tell a user of a log that gave only part of its job."""

from pathlib import Path

from rankwatch.fingerprint.ipm.log import Log


def damage_of(path: Path, log: Log) -> str | None:
    """A profile of rankwatch's own names no host or date. It is sound even for a killed job, or one node's part."""
    if log.whole or not (log.host or log.start):
        return None
    read, ranks = log.profile.ranks_read, log.profile.ranks
    used = f"only {read} of its {ranks} ranks are used" if read < ranks else "some of its calls may be missing"
    return f"{path} is cut short or damaged, so {used}"
