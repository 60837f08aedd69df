"""Where the compiled parts are."""

from pathlib import Path

from rankwatch.records.errors import RankwatchError

SHIM = "librankwatch.so"
INJECTOR = "rankwatch-fault"
FAULT_LIBRARY = "librankwatch-fault.so"
OUTER_WRAPPERS = "librankwatch-fault-outer.so"
INNER_WRAPPERS = "librankwatch-fault-inner.so"


def native_path(name: str) -> Path:
    path = Path(__file__).absolute().parent.parent / "native" / name
    if not path.exists():
        raise RankwatchError(f"{path} has not been built; install rankwatch with pip, or run `make native`")
    return path
