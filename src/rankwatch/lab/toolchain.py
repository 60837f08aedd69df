"""Finds an MPI, and builds the bundled solver with it."""

import shutil
import subprocess
from pathlib import Path

from rankwatch.records.errors import RankwatchError

SOLVER_SOURCE = Path(__file__).with_name("solver.c")
_INSTALL = "load an MPI module, or on Debian run `sudo apt-get install openmpi-bin libopenmpi-dev`"


def find_mpirun(name: str) -> Path:
    found = shutil.which(name)
    if not found:
        raise RankwatchError(f"cannot find {name}; {_INSTALL}")
    return Path(found)


def build_solver(mpirun: Path, folder: Path) -> Path:
    solver, mpicc = folder / "heat-solver", _compiler_of(mpirun)
    result = subprocess.run([mpicc, "-O2", SOLVER_SOURCE, "-o", solver, "-lm"], capture_output=True, text=True)
    if result.returncode:
        complaint = next((line for line in result.stderr.splitlines() if "error" in line), "it gave no reason")
        raise RankwatchError(f"{mpicc} cannot build the solver ({complaint}); {_INSTALL}")
    return solver


def _compiler_of(mpirun: Path) -> str:
    """Debian chooses its default mpirun and mpicc separately, so their families can differ."""
    banner = subprocess.run([mpirun, "--version"], capture_output=True, text=True).stdout
    family = "mpich" if "HYDRA" in banner else "openmpi"
    for name in (f"mpicc.{family}", "mpicc"):
        if found := shutil.which(name, path=mpirun.parent):
            return found
    raise RankwatchError(f"cannot find an mpicc beside {mpirun}; {_INSTALL}")
