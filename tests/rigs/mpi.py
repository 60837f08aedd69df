"""Debian's two MPI families, and any MPI whose commands are in a folder."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

ALLOW_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@dataclass(frozen=True)
class Mpi:
    name: str
    folder: Path | None = None

    def command(self, name):
        return str(self.folder / name) if self.folder else f"{name}.{self.name}"

    def build(self, source, output, *flags):
        compiler = "mpif90" if source.suffix.lower() == ".f90" else "mpicc"
        command = [self.command(compiler), "-O1", "-Wall", "-Werror", source, "-o", output, *flags]
        subprocess.run(command, check=True, cwd=output.parent)
        return output

    def launch(self, *program, ranks=2, bind="core"):
        oversubscribe = ["--oversubscribe"] if self.name == "openmpi" else []
        return [self.command("mpirun"), *oversubscribe, "--bind-to", bind, "-np", str(ranks), *map(str, program)]


OPEN_MPI, MPICH = Mpi("openmpi"), Mpi("mpich")


def job_environment(**settings):
    return {**os.environ, **ALLOW_ROOT, **{name: str(value) for name, value in settings.items()}}
