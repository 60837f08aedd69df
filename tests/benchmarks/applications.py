"""The application that every benchmark can count on."""

from pathlib import Path


def lammps(steps, cells=14):
    script = Path(__file__).with_name("melt.lmp")
    return ["lmp", "-in", script, "-log", "none", "-screen", "none", "-var", "cells", cells, "-var", "steps", steps]
