"""One file to one Log, whatever its name says."""

import re
from pathlib import Path

from rankwatch.fingerprint.ipm.banner import BANNER_START, read_banners
from rankwatch.fingerprint.ipm.log import ContentError, Log, LogError
from rankwatch.fingerprint.ipm.own_profile import PROFILE_START, read_own_profile
from rankwatch.fingerprint.ipm.tasks import read_tasks
from rankwatch.fingerprint.ipm.totals import add_tasks
from rankwatch.fingerprint.ipm.window import Window

# A task counts as well as the root, because the header is rank 0's and may come late or be lost.
_XML_START = rb"<(?:ipm_job_profile[\s>]|ipm>|task\s[^<>]{0,1000}ipm_version=)"
_START = re.compile(_XML_START + b"|" + BANNER_START.pattern)
_SUMMARY_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{(?=[\s\S]{0,2000}"run_seconds")')
_ANYTHING = re.compile(b"")


def read_log(path: Path) -> Log:
    """Raises LogError, and nothing else, if the file gives no profile."""
    try:
        with path.open("rb") as file:
            return _read(Window(file))
    except ContentError as error:
        raise LogError.about(path, str(error)) from error
    except OSError as error:
        raise LogError.about(path, f"cannot be read: {error.strerror}") from error


def _read(window: Window) -> Log:
    window.search(_ANYTHING, 0)
    if PROFILE_START.match(window.text):
        return read_own_profile(window.text)
    if _SUMMARY_START.match(window.text):
        raise ContentError("is a job's summary, which lists no calls; give the file from `run --profile`")
    start = window.search(_START, 0)
    if start is None:
        raise ContentError("is not an IPM log: it has neither IPM's XML nor its banner" if window.text else "is empty")
    if start[0].startswith(b"#"):
        return read_banners(window, start.start())
    if window.text.find(b"<!ENTITY", 0, start.start()) >= 0:
        raise ContentError("declares XML entities, which IPM never does; they are not expanded")
    return add_tasks(read_tasks(window, start.start()))
