"""Finds an MPI, and builds the bundled solver with it."""

import shutil
import subprocess
from pathlib import Path

from rankwatch.records.errors import RankwatchError

SOLVER_SOURCE = Path(__file__).with_name("solver.c")
OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Two hardware threads of one core, as in many small VMs, count as one slot.
    "OMPI_MCA_hwloc_base_use_hwthreads_as_cpus": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": "hwthread",
}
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
