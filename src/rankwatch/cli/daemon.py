"""Watches every job on this node that has the shim preloaded. Most flags are also keys of the TOML file,
which it reads again on SIGHUP.

example:
  rankwatch daemon --socket /tmp/rankwatch.sock
"""

import os
import signal
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from rankwatch.cli.parsing import Parser, tell
from rankwatch.records import defaults

if TYPE_CHECKING:
    from rankwatch.agent.settings.config import Config

_UNUSED_LIBRARIES = ("scipy", "rich")  # numba and structlog would import them if they could
_KEYS = ("socket", "publish", "metrics", "state", "model", "code_model", "method", "proc_sampling")


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--config", type=Path, metavar="F", help="a TOML file; flags win over it")
    parser.add_argument("--socket", metavar="PATH", help=f"where the shims connect (default: {defaults.SOCKET})")
    parser.add_argument("--publish", metavar="ENDPOINT", help=f"for subscribers (default: {defaults.PUBLISH})")
    parser.add_argument("--metrics", metavar="HOST:PORT", help=f"for Prometheus (default: {defaults.METRICS})")
    parser.add_argument("--state", metavar="DIR", help="where it keeps its history; without one it keeps none")
    parser.add_argument("--check", action="store_true", help="only check that it could start with these settings")
    parser.add_model()
    parser.add_code_model()
    parser.add_detection()


def run(options: Namespace) -> None:
    sys.modules.update(dict.fromkeys(_UNUSED_LIBRARIES))  # type: ignore[arg-type]
    from rankwatch.agent.settings.config import load_config
    from rankwatch.agent.upkeep.folders import StateFolder
    from rankwatch.agent.upkeep.logs import log_as_service
    from rankwatch.agent.upkeep.repairs import Repairs

    given = {key: value for key in _KEYS if (value := getattr(options, key)) is not None}
    flags = {key: str(value) if isinstance(value, Path) else value for key, value in given.items()}
    config = load_config(options.config, flags)
    if options.check:
        return _check(config)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a reload while the kernels compile must not end it
    log, repairs = log_as_service(), Repairs()
    state = StateFolder(Path(config.state), repairs) if config.state else None
    if state:
        # numba keeps compiled kernels here when it may not write beside the package.
        os.environ["XDG_CACHE_HOME"] = str(state.path)
    from rankwatch.agent.first_start import load_kernels

    load_kernels()
    from rankwatch.agent.service import Setup, serve

    return serve(Setup(config, lambda: load_config(options.config, flags), state, repairs, log))


def _check(config: "Config") -> None:
    os.environ["NUMBA_DISABLE_JIT"] = "1"  # or loading a model would make a folder for compiled kernels
    from rankwatch.agent.settings.checking import check

    for note in list(check(config)):
        tell(f"note: {note}")
