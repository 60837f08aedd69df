"""The log. A command's is plain sentences on stderr, and only of what is wrong. A service makes it JSON lines."""

import sys

import structlog
from structlog.typing import EventDict

from rankwatch.wording.text import printable


def _as_sentence(_logger: object, level: str, entry: EventDict) -> str:
    if level == "info":
        raise structlog.DropEvent
    facts = ", ".join(f"{key}: {value}" for key, value in entry.items() if key != "event")
    return printable(f"rankwatch: {level}: {entry['event'].replace('_', ' ')}" + f" ({facts})" * bool(facts))


# structlog's default is stdout, which is for results.
structlog.configure(
    processors=[structlog.processors.format_exc_info, _as_sentence],
    logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
)
log = structlog.get_logger()
