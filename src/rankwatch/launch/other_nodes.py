"""What `run` puts in a job's environment, so that the shim reaches the other nodes and starts a node agent on each."""

import os
import re
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rankwatch.judge.core.ending import hosts_in
from rankwatch.judge.transport.uplink import Keys
from rankwatch.records.settings import DetectionSettings

_AGENT_CONFIG = "RANKWATCH_JUDGE"
_TUNE_FILES = "OMPI_MCA_mca_base_envar_file_prefix"
_LIST = "OMPI_MCA_mca_base_env_list"
_OPTIONS = Path(__file__).absolute().with_name("open-mpi.conf")
_PATTERNS = "PMIX_MCA_pmdl_ompi_include_envars"  # for Open MPI 5, which passes over the file
_HOST_FLAGS = {"-H", "-host", "--host", "-hosts", "--hosts", "-w", "--nodelist"}
_FILE_FLAGS = {"-hostfile", "--hostfile", "-machinefile", "--machinefile", "-f"}
_MAX_HOST_FILE_CHARACTERS = 1 << 20


class AgentConfig(msgspec.Struct, frozen=True):
    """What a node agent needs. Its key opens nothing but this one run's judge."""

    endpoint: str
    public: bytes
    secret: bytes
    judge: bytes
    settings: DetectionSettings
    model: bytes  # its path; empty for the shipped one

    @classmethod
    def from_environment(cls) -> "AgentConfig":
        return msgspec.msgpack.decode(bytes.fromhex(os.environ[_AGENT_CONFIG]), type=cls)

    def settings_here(self) -> DetectionSettings:
        return replace(self.settings, host=socket.gethostname())

    def model_path(self) -> Path | None:
        return Path(os.fsdecode(self.model)) if self.model else None

    def keys(self) -> Keys:
        return Keys(self.public, self.secret, self.judge)

    def variables(self) -> dict[str, str]:
        text = msgspec.msgpack.encode(self).hex()
        here = {"RANKWATCH_HOME": socket.gethostname(), "RANKWATCH_PYTHON": sys.executable}
        return {_AGENT_CONFIG: text, **here, **_own_python()}


def _own_python() -> dict[str, str]:
    """The shim gives these to a node agent, without the prefix, in place of what the job's modules have set."""
    own = {
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path if entry),
        "PYTHONHOME": "" if sys.flags.ignore_environment else os.environ.get("PYTHONHOME", ""),
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
    }
    return {f"RANKWATCH_AGENT_{name}": value for name, value in own.items()}


def forwarded(environment: Mapping[str, str]) -> dict[str, str]:
    """MPICH passes on every variable, but Open MPI only those that it is told to.

    A file of `-x` options goes with the user's own `-x`, where `mca_base_env_list` would be refused beside it. Every
    node looks for that file, and Open MPI puts its path on a command line without quoting.
    """
    if "RANKWATCH_DISABLE" in environment or not re.fullmatch(r"[\w./+-]+", str(_OPTIONS)):
        return dict(environment)
    if listed := environment.get(_LIST):
        names = re.findall(r"^-x (\w+)", _OPTIONS.read_text(), re.MULTILINE)
        return {**environment, _LIST: environment.get(f"{_LIST}_delimiter", ";").join([listed, *names])}
    return {
        **environment,
        _TUNE_FILES: ",".join(filter(None, [environment.get(_TUNE_FILES), str(_OPTIONS)])),
        _PATTERNS: f"{environment.get(_PATTERNS, 'OMPI_*,OPAL_*')},RANKWATCH_*,LD_PRELOAD",
    }


def named_hosts(command: Sequence[str]) -> list[str]:
    """The hosts on the launcher's command line, by which an unwatched node can be named."""
    words = [part for word in command for part in (word.split("=", 1) if word.startswith("--") else [word])]
    entries: list[str] = []
    for flag, value in pairwise(words):
        if flag in _HOST_FLAGS:
            entries += hosts_in(value)
        elif flag in _FILE_FLAGS and os.path.isfile(value):  # noqa: PTH113 (a word may be too long for a name)
            with suppress(OSError), Path(value).open(encoding="utf-8-sig", errors="replace") as file:
                entries += re.findall(r"^[^\S\n]*([^\s#]+)", file.read(_MAX_HOST_FILE_CHARACTERS), re.MULTILINE)
    hosts = (entry.partition(":")[0] for entry in entries)
    return [host for host in dict.fromkeys(hosts) if re.fullmatch(r"[\w.-]+", host) and host != "localhost"]
