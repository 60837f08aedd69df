"""Lists the jobs of a period with their verdicts, or totals them. It reads the shared job folder if there is one, and
else this host's history; with --state, that history. An ordinary user is shown only their own jobs.

example:
  rankwatch jobs --since 1w --sort waste
"""

from argparse import Namespace
from typing import get_args

from rankwatch.cli.parsing import Complaints, Parser, count, judge_address, stores_config, tell
from rankwatch.records.job_list import MAX_ROWS, Grouping, Order
from rankwatch.records.job_summary import Finding
from rankwatch.views.periods import job_filter

_FILTERS = {
    "user": "only this user's jobs, by name or uid",
    "account": "only this account's",
    "node": "only those that ran on this node",
    "code": "only those of this code, or of this program if its code was not recognised",
    "search": "a job's id, a node, or a part of the name of a user, account, code or program",
}


def add_arguments(parser: Parser) -> None:
    for name, purpose in _FILTERS.items():
        parser.add_argument(f"--{name}", metavar="NAME", help=purpose)
    parser.add_argument("--finding", choices=get_args(Finding), metavar="KIND", help="only these verdicts: %(choices)s")
    parser.add_argument("--sort", choices=get_args(Order), default="end", help="the greatest first (default: end)")
    parser.add_argument("--by", choices=get_args(Grouping), help="total the jobs that have ended by this")
    parser.add_argument("--limit", type=count, default=100, metavar="N", help=f"rows (default: 100; most: {MAX_ROWS})")
    parser.add_stores()
    parser.add_judge("take the running jobs from the site's judge")


def run(options: Namespace) -> int:
    wanted = job_filter(vars(options))

    from msgspec.structs import replace

    from rankwatch.views.job_source import JobSource
    from rankwatch.views.job_table import jobs_text, totals_text

    config, complain = stores_config(options), Complaints()
    config = replace(config, job_folder=None) if options.state and not options.job_folder else config
    source = JobSource(config, judge_address(options))
    source.require_store()
    if options.by:
        listed = len(totals := source.totals(wanted, options.by, source.caller(), complain))
        print(totals_text(totals, options.by, options.format))
    else:
        listed = len(rows := source.jobs(wanted, source.caller(), complain))
        print(jobs_text(rows, options.format))
    if listed == wanted.limit:
        tell(f"these are the first {listed:,}; raise --limit for more")
    return complain.exit_code
