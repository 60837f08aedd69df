"""Serves a read-only site of jobs, nodes and waste, from a node's or a judge's history. By default it serves only you,
on loopback, and prints an address with a token. With --proxy-socket it serves the users that a reverse proxy logs in.

example:
  rankwatch web --state /var/lib/rankwatch-judge
"""

from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from rankwatch.cli.parsing import Parser, judge_address, stores_config
from rankwatch.records.errors import UsageError


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--port", type=_port, default=0, metavar="N", help="on loopback (default: a free one)")
    parser.add_argument("--proxy-socket", type=Path, metavar="PATH", help="listen on this Unix socket instead")
    parser.add_argument("--proxy-user", metavar="NAME", help="the only user that may connect to it, as in www-data")
    parser.add_history()
    parser.add_judge("take the running jobs from the site's judge")


def run(options: Namespace) -> None:
    if bool(options.proxy_socket) != bool(options.proxy_user):
        raise UsageError("--proxy-socket and --proxy-user go together")
    if options.proxy_socket and options.port:
        raise UsageError("--port does not go with --proxy-socket: on a port, any user could send the proxy's header")

    from rankwatch.agent.upkeep.logs import log_as_service
    from rankwatch.views.web.service import serve_own_user, serve_proxy

    config, judge = stores_config(options), judge_address(options)
    if options.proxy_socket:
        log_as_service()
        serve_proxy(config, judge, options.proxy_socket, options.proxy_user)
    else:
        serve_own_user(config, judge, options.port)


def _port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise ArgumentTypeError(f"{text} is not a port")
    return int(text)
