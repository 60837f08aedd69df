"""Hears the daemons of a cluster, and raises one alert a job for a straggler, a slow link or a hang across nodes.
It reads its keys again on SIGHUP.

example:
  rankwatch judge --keys /etc/rankwatch/judge --state /var/lib/rankwatch-judge
"""

from argparse import Namespace
from pathlib import Path

from rankwatch.cli.parsing import Parser
from rankwatch.records import defaults


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--keys", type=Path, required=True, metavar="DIR", help="with judge.key_secret, nodes/, admins/ and users/"
    )
    parser.add_argument("--config", type=Path, metavar="F", help="the daemons' settings, for when to page")
    for flag, metavar, default, use in (
        ("--listen", "ENDPOINT", defaults.JUDGE_LISTEN, "for the daemons, and for `job --judge`"),
        ("--publish", "ENDPOINT", defaults.JUDGE_PUBLISH, "for the administrators' subscribers"),
        ("--metrics", "HOST:PORT", defaults.JUDGE_METRICS, "for Prometheus"),
    ):
        parser.add_argument(flag, metavar=metavar, default=default, help=f"{use} (default: %(default)s)")
    parser.add_argument("--state", metavar="DIR", help="where it keeps its history; without one it keeps none")


def run(options: Namespace) -> None:
    from rankwatch.agent.settings.config import JUDGE_DEFAULTS, load_config
    from rankwatch.agent.upkeep.logs import log_as_service
    from rankwatch.judge.service.loop import serve

    flags = {"publish": options.publish, "metrics": options.metrics, "state": options.state, "ipm_folder": None}
    config = load_config(options.config, flags, JUDGE_DEFAULTS)
    log_as_service()
    serve(config, options.listen, options.keys)
