"""One file for a bug report. It holds only what is listed here, so no user, account, program or culprit is named."""

import getpass
import os
import platform
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from rankwatch.agent.settings.config import PATH_KEYS, Config
from rankwatch.doctor.checks import NO_CONFIG, Finding
from rankwatch.records.alert import Alert
from rankwatch.records.errors import RankwatchError
from rankwatch.records.profile import JobEnd
from rankwatch.records.status import RunningJob, Status
from rankwatch.sources import procfs
from rankwatch.store.status_file import read_status

_FILES = (
    *(f"/sys/devices/system/cpu/{name}" for name in ("online", "isolated", "nohz_full", "smt/active")),
    "/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor",
    "/sys/devices/system/clocksource/clocksource0/current_clocksource",
    "/sys/kernel/mm/transparent_hugepage/enabled",
    "/proc/sys/kernel/perf_event_paranoid",
    "/proc/sys/kernel/yama/ptrace_scope",
    "/proc/loadavg",
)
_PACKAGES = ("rankwatch", "numba", "numpy", "pyzmq", "msgspec")
_PROCESSOR = re.compile(r"^(model name|cpu family|model|CPU implementer|CPU part)\s*: (.*)", re.MULTILINE)
_ALERT_KEYS = ("state", "type", "cause", "severity", "confidence", "job_ranks", "cpu", "start", "end", "lost_seconds")
_SYSTEM_PATH = re.compile(r"/(usr|opt|etc|run|proc|sys|var/lib)(/(?!user/)|$)")
# A folder's name may hold spaces, so a path runs on to the last slash of its clause.
_OTHER_PATH = re.compile(rf"(?:(?<![\w:/])|(?<=ipc://))(?!{_SYSTEM_PATH.pattern})/(?:[^;:`]*/)?[^\s;,`]+")


def bundle(findings: Sequence[Finding], config: Config) -> bytes:
    status = None
    with suppress(RankwatchError, OSError):
        status = read_status(config.socket)
    names, paths = _names(config, status), _paths(config, status)
    report = {
        "schema": 1,
        "versions": {name: metadata.version(name) for name in _PACKAGES} | {"python": platform.python_version()},
        "node": _node(),
        "checks": [msgspec.structs.replace(one, detail=_detail(one, names, paths)) for one in findings],
        # A setting that is text or a list may name someone, so only whether it is set is told.
        "settings": {
            key: value if isinstance(value, int | float) or key == "method" else bool(value)
            for key, value in msgspec.structs.asdict(config).items()
        },
        "daemon": status and _daemon(status),
    }
    return msgspec.json.format(msgspec.json.encode(report)) + b"\n"


def _node() -> dict[str, Any]:
    node: dict[str, Any] = {"kernel": platform.release(), "machine": platform.machine()}
    node |= {"libc": " ".join(platform.libc_ver()), "hidepid": procfs.hides_other_users()}
    with suppress(OSError):
        node["system"] = platform.freedesktop_os_release().get("PRETTY_NAME")
    node |= dict(_PROCESSOR.findall((procfs.PROC / "cpuinfo").read_text(errors="replace")))
    for name in _FILES:
        with suppress(OSError):
            node[name] = Path(name).read_text(errors="replace").strip()
    return node


def _daemon(status: Status) -> dict[str, Any]:
    return {
        "seconds_up": round(status.time - status.started),
        "ranks_here": [job.ranks_here for job in status.jobs],
        "alerts": [_alert(alert) for alert in (*status.open_alerts, *status.recent_alerts)],
        "ends": [
            {"ranks": end.profile.ranks, "events": end.events, "events_dropped": end.events_dropped}
            for end in status.recent_ends
        ],
    }


def _alert(alert: Alert) -> dict[str, Any]:
    evidence = {key: getattr(alert.evidence, key, None) for key in ("finding", "reason", "share", "measurements")}
    return {key: getattr(alert, key) for key in _ALERT_KEYS} | evidence | {"has_culprit": bool(alert.culprit)}


def _names(config: Config, status: Status | None) -> set[str]:
    jobs: list[RunningJob | JobEnd] = [*status.jobs, *status.recent_ends] if status else []
    names = {name for job in jobs for name in (job.user, job.account, job.program)}
    names |= {*config.user_codes, *config.account_codes, *config.ignored_names, config.host, os.uname().nodename}
    with suppress(KeyError, OSError):
        names.add(getpass.getuser())
    return {name for name in names if name and name != "root"}


def _paths(config: Config, status: Status | None) -> set[str]:
    """The configured paths outside the system's folders, since those may name someone's home."""
    given = [getattr(config, key) for key in PATH_KEYS]
    given += [status.state, status.job_folder, status.publish.partition("ipc://")[2]] if status else []
    whole = [Path(name).absolute() for name in given if name]
    paths = {*filter(None, given), *(str(folder) for path in whole for folder in (path, *path.parents[:-1]))}
    return {path for path in paths if not _SYSTEM_PATH.match(path)}


def _detail(finding: Finding, names: Iterable[str], paths: Iterable[str]) -> str:
    if finding.link == "config" and finding.detail != NO_CONFIG:  # its error may quote any of its lines
        return "PATH" if finding.state == "ok" else "the file cannot be used"
    text = finding.detail
    for path in sorted(paths, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.-]){re.escape(path)}(?![\w/-])", "PATH", text)
    text = re.sub(r"(?<!\w)(['\"]).*?\1(?!\w)", "TEXT", _OTHER_PATH.sub("PATH", text))
    for name in sorted(names, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "NAME", text)
    return text
