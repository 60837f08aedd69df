"""Finds what would make a start fail, or fall back, without creating anything."""

import errno
import os
import re
import socket
import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from rankwatch.agent.publishing.publisher import Publisher
from rankwatch.agent.settings.config import Config
from rankwatch.agent.sinks.judge import node_keys
from rankwatch.agent.users import policy_of
from rankwatch.records import defaults
from rankwatch.records.errors import RankwatchError
from rankwatch.sources.users import gid_of
from rankwatch.store.code_models import CODE_MODELS
from rankwatch.store.models import load_model
from rankwatch.store.status_file import status_path

_MAX_SOCKET_BYTES = 107
_MAX_NAME_BYTES = 255
_MADE_BY_SYSTEMD = (Path(defaults.STATE), Path(defaults.SOCKET).parent)

M = TypeVar("M")


def check(config: Config) -> Iterator[str]:
    """Raises an error at the first fault. Yields notes on what is normal for a while, but may be a mistake."""
    _check_socket("socket", config.socket)
    yield from _check_own_folder("socket", Path(config.socket).absolute().parent)
    _check_socket("helper_socket", config.helper_socket)
    if config.state:
        yield from _check_own_folder("state", Path(config.state).absolute())
    for key in ("job_folder", "trace_folder", "ipm_folder"):
        if folder := getattr(config, key):
            yield from _check_site_folder(key, Path(folder).absolute(), os.R_OK if key == "ipm_folder" else os.W_OK)
    yield from _check_addresses(config)
    if config.admin_group and gid_of(config.admin_group) is None:
        yield f"`admin_group` names {config.admin_group!r}, and there is no such group"
    if config.judge:
        node_keys(config)
    notes: list[str] = []
    _load("model", config.model, partial(load_model, method=config.method), notes.append)
    codes = _load("code_model", config.code_model, CODE_MODELS.load, notes.append)
    policy = policy_of(config, lambda user: notes.append(f"`user_codes` names {user!r}, and there is no such user"))
    yield from (*notes, *policy.unknown_codes(codes))


def _check_socket(key: str, name: str) -> None:
    if len(os.fsencode(name)) > _MAX_SOCKET_BYTES:
        raise RankwatchError(f"`{key}`: the path {name} is over {_MAX_SOCKET_BYTES} bytes; choose a shorter one")
    if os.path.exists(name) and not Path(name).is_socket():  # noqa: PTH110
        raise RankwatchError(f"`{key}`: {name} exists and is not a socket; choose another path")


def _nearest_folder(key: str, folder: Path) -> Path:
    """The folder itself, or else the one in which it would be made."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise RankwatchError(f"`{key}`: {nearest} is not a folder; choose another path")
    if any(len(os.fsencode(name)) > _MAX_NAME_BYTES for name in folder.parts):
        raise RankwatchError(f"`{key}`: a name in {folder} is over {_MAX_NAME_BYTES} bytes; choose another path")
    return nearest


def _check_own_folder(key: str, folder: Path) -> Iterator[str]:
    """The installer checks as the daemon's user, before systemd has made the unit's folders."""
    nearest = _nearest_folder(key, folder)
    if folder in _MADE_BY_SYSTEMD or (os.access(nearest, os.W_OK | os.X_OK) and not _is_proc_or_sys(nearest)):
        return
    if nearest not in (made.parent for made in _MADE_BY_SYSTEMD) or nearest == folder:
        raise RankwatchError(f"`{key}`: this user cannot write in {nearest}; give it the right, or choose another path")
    yield f"`{key}`: {folder} is not there, and this user cannot make it; the unit must"


def _is_proc_or_sys(folder: Path) -> bool:
    """access(2) wrongly tells root that it may make files there."""
    return folder.resolve().parts[1:2] in (("proc",), ("sys",))


def _check_site_folder(key: str, folder: Path, access: int) -> Iterator[str]:
    """The folder may be mounted later. Until then the daemon's status and metrics show that it is missing."""
    if _nearest_folder(key, folder) != folder:
        yield f"`{key}`: {folder} is not there; make it, or mount it"
    elif not os.access(folder, access | os.X_OK):
        raise RankwatchError(f"`{key}`: this user cannot {'read' if access == os.R_OK else 'write in'} {folder}")


def _check_addresses(config: Config) -> Iterator[str]:
    """A port that is in use is no fault, since the daemon may be running."""
    ports = {"metrics": config.metrics_address()}
    kind, _, address = config.publish.partition("://")
    trial = f"ipc://@rankwatch-check-{os.urandom(8).hex()}"
    if kind == "tcp":
        match = re.fullmatch(r"(.+):(\*|\d{1,5})", address, re.ASCII)
        if not match or (port := int(match[2].replace("*", "0"))) > 65535:
            raise RankwatchError(f"`publish` is {config.publish!r}; write tcp://HOST:PORT, as in {defaults.PUBLISH}")
        if port and (match[1].strip("[]"), port) == ports["metrics"]:
            raise RankwatchError(f"`publish` and `metrics` are both {address}; give each its own port")
        trial, ports["publish"] = f"tcp://{match[1]}:*", ("127.0.0.1", port)
    elif address[0] not in "@*":
        _check_socket("publish", address)
        yield from _check_own_folder("publish", folder := Path(address).absolute().parent)
        made = (*_MADE_BY_SYSTEMD, Path(config.socket).absolute().parent, Path(config.state or "/").absolute())
        if not folder.exists() and folder not in made:
            raise RankwatchError(f"`publish`: the folder {folder} is not there; make it")
    Publisher(trial, *config.curve_paths()).close()
    for key, (host, port) in ports.items():
        try:
            family, _, _, _, where = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            with socket.socket(family) as listener:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                listener.bind(where)
        except (OSError, UnicodeError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                raise RankwatchError(f"`{key}`: cannot listen on {getattr(config, key)}: {error}") from None
            if not os.path.lexists(status_path(config.socket)):
                yield f"`{key}`: port {port} is in use, and no daemon runs at {config.socket}"


def _load(key: str, name: str | None, load: Callable[[Path | None], M], note: Callable[[str], None]) -> M:
    """A model that `refresh` has yet to write is no error, if the shipped model can serve until then."""
    if not name:
        return load(None)
    try:
        if not stat.S_ISREG(Path(name).stat().st_mode):
            raise RankwatchError(f"`{key}`: {name} is not a file")
        return load(Path(name))
    except FileNotFoundError:
        note(f"`{key}`: {name} is not there; the shipped model stands in until `rankwatch refresh` writes it")
        return load(None)
    except OSError as error:
        raise RankwatchError(f"`{key}`: cannot read {name}: {error.strerror}") from None
