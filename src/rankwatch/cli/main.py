"""The `rankwatch` command."""

import gc
import importlib
import os
import sys

from rankwatch.cli.parsing import Parser
from rankwatch.records.errors import RankwatchError, UsageError

COMMANDS = {
    "demo": "catch a fault in a bundled MPI solver",
    "run": "watch one job, without root",
    "daemon": "watch every job on this node",
    "shim-path": "print the library to preload",
    "watch": "follow the alerts of one or more daemons",
    "status": "show this node's jobs, open alerts and recent history",
    "job": "tell what slowed one job",
    "doctor": "check what works on this node, and how to mend the rest",
    "keys": "make the keys that encrypt what a daemon publishes",
    "replay": "run detection on a recorded job",
    "report": "write an HTML page about a recorded job",
    "inject": "run one of twelve faults on a core",
    "campaign": "record clean and faulty runs of a job",
    "evaluate": "score detection on recorded runs",
    "refresh": "fit a model on recorded runs",
    "fingerprint": "tell which code ran, from its IPM log",
    "counters": "list what this node can count, and select among it",
}


def main() -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        code = _dispatch(sys.argv[1:])
        sys.stdout.flush()
    except UsageError as error:
        return _fail(str(error), 2)
    except RankwatchError as error:
        return _fail(str(error), 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except KeyboardInterrupt:
        return 130
    gc.freeze()  # spares the last collection, which is a tenth of a short command
    return code


def _dispatch(arguments: list[str]) -> int:
    if not arguments or arguments[0] not in COMMANDS:
        _explain(arguments)
    name = arguments[0]
    command = importlib.import_module(f"rankwatch.cli.{name.replace('-', '_')}")
    parser = Parser(f"rankwatch {name}", command.__doc__ or "")
    command.add_arguments(parser)
    options = parser.parse_args(arguments[1:])
    # A job gets the caller's environment. Only we should do without BLAS's pool of threads.
    options.environment = dict(os.environ)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    return int(command.run(options) or 0)


def _explain(arguments: list[str]) -> None:
    """Prints the help or the version, or names what is wrong. It never returns."""
    listing = "\n".join(f"  {name:13}{summary}" for name, summary in COMMANDS.items())
    parser = Parser(
        "rankwatch",
        f"Finds what slows an MPI job: when, which rank, what type, which process.\n\ncommands:\n{listing}\n\n"
        "example:\n  rankwatch run -- mpirun -np 2 ./solver",
    )
    parser.add_argument("command", nargs="?", metavar="COMMAND", help="each has its own --help")
    parser.add_argument("--version", action="store_true", help="print the version")
    options = parser.parse_args(arguments[:1])
    if options.version:
        from importlib.metadata import version

        print(f"rankwatch {version('rankwatch')}")
        parser.exit()
    parser.error(f"there is no command {options.command!r}" if arguments else "give a command, such as `demo`")


def _fail(message: str, code: int) -> int:
    print("rankwatch:", " ".join(message.splitlines()), file=sys.stderr)
    return code
