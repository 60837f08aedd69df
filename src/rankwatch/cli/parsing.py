"""argparse with one-line errors, and the arguments that several commands take."""

import argparse
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from rankwatch.lab.campaign import faults
from rankwatch.records import defaults
from rankwatch.records.errors import RankwatchError, UsageError

if TYPE_CHECKING:
    from rankwatch.agent.settings.config import Config
    from rankwatch.judge.transport.questions import JudgeAddress

_OTHER_PICTURES = (".jpg", ".jpeg", ".gif", ".svg", ".pdf", ".webp", ".eps", ".bmp", ".tif", ".tiff")


def _formatter(prog: str) -> argparse.HelpFormatter:
    """Asking for the terminal's width would slow the start of every command."""
    return argparse.RawDescriptionHelpFormatter(prog, width=100)


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, **options: Any) -> None:
        text, _, example = description.partition("example:")
        # An abbreviation that works today would break when a flag is added.
        super().__init__(prog, None, text, f"example:{example}", [], _formatter, **options)
        self.allow_abbrev = False
        self._nested: Any = None

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")

    def print_help(self, file: Any = None) -> None:
        """argparse's own hides a failure to write."""
        print(self.format_help(), end="", file=file)

    def add_model(self) -> None:
        self.add_argument("--model", type=Path, metavar="M", help="a model file, in place of the shipped one")

    def add_code_model(self) -> None:
        self.add_argument("--code-model", type=Path, metavar="M", help="the same, for telling which code ran")

    def add_action(self, name: str, summary: str, example: str) -> "Parser":
        """A command within this one. Its name ends up in `action`."""
        self._nested = self._nested or self.add_subparsers(dest="action", required=True, metavar="ACTION")
        description = f"{summary}\n\nexample:\n  {self.prog} {name} {example}"
        nested: Parser = self._nested.add_parser(name, help=summary, description=description)
        return nested

    def add_detection(self) -> None:
        """The flags that `detection_settings` reads."""
        self.add_argument(
            "--method",
            choices=("default", "paper"),
            help="`paper` is that of Bronevetsky et al., for the applications that the model was trained on",
        )
        self.add_argument(
            "--no-proc",
            dest="proc_sampling",
            action="store_false",
            default=None,
            help="do not sample /proc: the events alone give the rank and the interval, but no culprit",
        )

    def add_recipe(self) -> None:
        self.add_argument(
            "--classifier",
            choices=("logit-boost", "c4.5", "random-forest", "random-committee"),
            default="logit-boost",
            help="for the paper's method (default: %(default)s)",
        )
        self.add_argument(
            "--threshold",
            choices=("robust", "paper"),
            default="robust",
            help="which training events are abnormal: the top 0.5%% of clean values (default), or the paper's rule",
        )

    def add_daemon(self) -> None:
        """The flags that `daemon_config` reads, and --json."""
        self._add_config()
        self.add_argument("--socket", metavar="PATH", help="its socket (default: RANKWATCH_SOCKET, or as configured)")
        self.add_argument("--state", metavar="DIR", help="where it keeps its history (default: as configured)")
        self.add_argument("--json", action="store_true", help="print JSON")

    def add_job_folder(self) -> None:
        self.add_argument(
            "--job-folder", metavar="DIR", help="where the daemons share job ends (default: as configured)"
        )

    def add_period(self, default: str) -> None:
        """The flags that `period_of` reads."""
        forms = "that long ago, as in 30m, 12h, 1d or 1w; or a date, as in 2026-03-01 or 2026-03-01T18:00"
        self.add_argument("--since", default=default, metavar="TIME", help=f"{forms} (default: {default})")
        self.add_argument("--until", metavar="TIME", help="the same; a date alone includes that day (default: now)")

    def add_judge(self, purpose: str) -> None:
        """The flags that `judge_address` reads."""
        self.add_argument("--judge", metavar="ENDPOINT", help=f"{purpose}, as in tcp://admin1:9757")
        self.add_argument("--server-key", type=Path, metavar="F", help="the judge's public key")
        self.add_argument("--key", type=Path, metavar="F", help="your secret key, which decides whose jobs it shows")

    def add_stores(self) -> None:
        """Where the history is, a period and a format."""
        self.add_period("1d")
        self.add_argument("--format", choices=("table", "json", "csv"), default="table", help="default: table")
        for form in ("json", "csv"):
            self.add_argument(f"--{form}", dest="format", action="store_const", const=form, help=f"as --format {form}")
        self.add_history()

    def add_history(self) -> None:
        """The flags that `stores_config` reads."""
        self._add_config()
        self.add_argument("--state", metavar="DIR", help="a daemon's or a judge's history (default: as configured)")
        self.add_job_folder()
        self.add_argument(
            "--socket", metavar="PATH", help="of the daemon that keeps that history (default: as configured)"
        )

    def add_summary_outputs(self) -> None:
        self.add_argument(
            "--summary", type=Path, metavar="F.json", help="write where the time went here, for `compare`"
        )
        self.add_argument("--report", type=page, metavar="F.html", help="write it as a page, or to F.png as a picture")

    def add_job(self) -> None:
        self.add_argument("job", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the command that starts the job")

    def _add_config(self) -> None:
        self.add_argument(
            "--config", type=Path, metavar="F", help=f"the daemon's settings (default: {defaults.CONFIG})"
        )


def tell(message: str) -> None:
    from rankwatch.wording.text import printable

    print("rankwatch:", printable(message), file=sys.stderr)


class Complaints:
    """One bad file does not stop the others, but it decides the exit code."""

    exit_code = 0

    def __call__(self, message: str) -> None:
        self.exit_code = 1
        tell(message)


def detection_settings(options: argparse.Namespace) -> dict[str, Any]:
    """Only the settings whose flags were given."""
    return {key: value for key in ("method", "proc_sampling") if (value := getattr(options, key)) is not None}


def daemon_config(options: argparse.Namespace) -> tuple[Path | None, dict[str, str]]:
    """The config file, if there is one, and the settings that go on top of it."""
    installed = Path(defaults.CONFIG)
    socket = options.socket or (None if options.config else options.environment.get("RANKWATCH_SOCKET"))
    flags = {key: value for key, value in {"socket": socket, "state": options.state}.items() if value}
    return options.config or (installed if installed.exists() else None), flags


def stores_config(options: argparse.Namespace) -> "Config":
    """If no flag or config names a store, the running daemon's status says where it is."""
    from msgspec.structs import replace

    from rankwatch.agent.settings.config import load_config
    from rankwatch.store.status_file import read_public_status

    path, flags = daemon_config(options)
    config = load_config(path, flags | ({"job_folder": options.job_folder} if options.job_folder else {}))
    try:
        status = read_public_status(config.socket)
    except (RankwatchError, OSError):
        return config
    return replace(config, state=config.state or status.state, job_folder=config.job_folder or status.job_folder)


def judge_address(options: argparse.Namespace) -> "JudgeAddress | None":
    from rankwatch.judge.transport.questions import JudgeAddress

    return JudgeAddress.of(options.judge, options.server_key, options.key)


def job_command(options: argparse.Namespace) -> list[str]:
    command: list[str] = options.job[1:] if options.job[:1] == ["--"] else options.job
    if not command:
        raise UsageError("give the job's command after `--`, as in `-- mpirun -np 2 ./solver`")
    return command


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number of seconds")
    return float(text)


def page(text: str) -> Path:
    if Path(text).suffix.lower() in _OTHER_PICTURES:
        raise argparse.ArgumentTypeError(f"cannot write {text}; name a page F.html, or a picture F.png")
    return Path(text)


def count(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"{text} is negative")
    return int(text)


def fault_name(text: str) -> str:
    if name := faults.find_fault(text):
        return name
    raise argparse.ArgumentTypeError(f"{text!r} is none of {', '.join(faults.ALL)}")
