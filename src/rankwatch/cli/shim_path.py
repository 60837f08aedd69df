"""Prints the library to preload.

example:
  LD_PRELOAD=$(rankwatch shim-path) mpirun -np 2 ./solver
"""

from argparse import Namespace

from rankwatch.cli.parsing import Parser
from rankwatch.launch.native import SHIM, native_path


def add_arguments(parser: Parser) -> None:
    """It has none."""


def run(options: Namespace) -> None:
    print(native_path(SHIM))
