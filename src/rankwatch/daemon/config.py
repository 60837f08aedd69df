"""The daemon's settings: a TOML file, and flags on top of it."""

import pwd
import re
import socket as sockets
import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec
import structlog

from rankwatch.fingerprint.policy import Policy
from rankwatch.records import defaults
from rankwatch.records.errors import RankwatchError, UsageError
from rankwatch.records.settings import DetectionSettings

CONFIG_VERSION = 1
MAX_CONFIG_BYTES = 1 << 20

_Text = Annotated[str, msgspec.Meta(min_length=1)]

log = structlog.get_logger()


class Config(DetectionSettings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int = CONFIG_VERSION
    socket: _Text = defaults.SOCKET
    publish: _Text = defaults.PUBLISH
    metrics: _Text = defaults.METRICS
    state: _Text | None = None
    model: _Text | None = None
    code_model: _Text | None = None
    ipm_folder: _Text | None = None
    account_codes: dict[str, list[str]] = msgspec.field(default_factory=dict)
    user_codes: dict[str, list[str]] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.version != CONFIG_VERSION:
            raise ValueError(f"`version` is {self.version}, and this release reads {CONFIG_VERSION}")
        if not re.fullmatch(r"(tcp|ipc)://.+", self.publish):
            raise ValueError(f"`publish` is {self.publish!r}; write an endpoint, as in {defaults.PUBLISH}")
        self.metrics_address()

    def metrics_address(self) -> tuple[str, int]:
        match = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", self.metrics, re.ASCII)
        if not match or int(match[2]) > 65535:
            raise ValueError(f"`metrics` is {self.metrics!r}; write HOST:PORT, as in {defaults.METRICS}")
        return match[1], int(match[2])

    def policy(self) -> Policy:
        """It looks the users up, which can wait for a directory server."""
        return Policy(
            self.account_codes, {uid: codes for user, codes in self.user_codes.items() for uid in _uids(user)}
        )

    def detection(self) -> DetectionSettings:
        return DetectionSettings(**{name: getattr(self, name) for name in DetectionSettings.__struct_fields__})


def _uids(user: str) -> list[int]:
    try:
        return [int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid]
    except (KeyError, ValueError):
        log.warning("unknown_user", user=user, key="user_codes")  # one who has left must not keep the daemon down
        return []


def load_config(path: Path | None, flags: dict[str, Any]) -> Config:
    keys: dict[str, Any] = {"host": sockets.gethostname()}
    if path:
        try:
            keys |= _read_toml(path)
            msgspec.convert(keys, Config)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            keys_known = ", ".join(Config.__struct_fields__)
            raise RankwatchError(f"{path}: {error}; the keys are {keys_known}") from None
    try:
        config = msgspec.convert(keys | flags, Config)
    except msgspec.ValidationError as error:
        raise UsageError(str(error)) from None
    if config.ipm_folder and not config.state:
        raise RankwatchError(f"{path}: `ipm_folder` needs `state`, a folder in which to note the logs that were taken")
    return config


def _read_toml(path: Path) -> dict[str, Any]:
    with path.open(encoding="utf-8-sig") as file:
        text = file.read(MAX_CONFIG_BYTES + 1)
    if len(text) > MAX_CONFIG_BYTES:
        raise ValueError(f"it is over {MAX_CONFIG_BYTES >> 20} MiB")
    return tomllib.loads(text)
