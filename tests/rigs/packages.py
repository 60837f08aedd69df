"""Programs that Debian lacks. Each is installed once, into ~/.cache/rankwatch-tests."""

import subprocess
from pathlib import Path

CACHE = Path.home() / ".cache" / "rankwatch-tests"


def conda(prefix, *names):
    subprocess.run(["micromamba", "create", "-qy", "-c", "conda-forge", "--prefix", prefix, *names], check=True)


def installed(folder, install, *names):
    prefix = CACHE / folder
    if not (prefix / "complete").exists():
        install(prefix, *names)
        (prefix / "complete").touch()
    return prefix
