"""Failures that a user can mend."""


class RankwatchError(Exception):
    """Its message is one line that names the thing, the cause and the way out."""


class UsageError(RankwatchError):
    """The command line is wrong."""
