"""Mails each user who has asked for it their three most wasteful jobs of a period, and what to change.

example:
  rankwatch mail --recipients /etc/rankwatch/recipients --from hpc@example.org --dry-run
"""

from argparse import Namespace
from pathlib import Path

from rankwatch.cli.parsing import Complaints, Parser, count, stores_config, tell
from rankwatch.records.errors import RankwatchError, UsageError
from rankwatch.views.periods import period_of


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--recipients", type=Path, required=True, metavar="F", help="a user and an address a line")
    parser.add_argument("--from", dest="sender", required=True, metavar="ADDRESS", help="to which users can reply")
    parser.add_argument("--smtp", metavar="HOST[:PORT]", help="the relay that takes the mails")
    parser.add_argument("--dry-run", action="store_true", help="print the mails, and send none")
    parser.add_argument("--url", metavar="URL", help="of `rankwatch web`, for a link to each job")
    parser.add_argument(
        "--min-core-hours", type=count, default=10, metavar="N", help="that a job must have wasted (default: 10)"
    )
    parser.add_period("1w")
    parser.add_history()


def run(options: Namespace) -> int:
    if not (options.smtp or options.dry_run):
        raise UsageError("give --smtp HOST to send the mails, or --dry-run to see them")

    from msgspec.structs import replace

    from rankwatch.views.job_source import JobSource
    from rankwatch.views.mail import Mailing, check_address, compose, read_recipients, send
    from rankwatch.wording.text import counted

    since, until = period_of(options.since, options.until)
    mailing = Mailing(check_address(options.sender), since, until, options.min_core_hours, options.url)
    source, complain = JobSource(replace(stores_config(options), job_folder=None)), Complaints()
    source.require_store()
    if not source.reads_history_itself():
        raise RankwatchError("it must read the history itself; run it as the daemon's or judge's user")
    recipients = read_recipients(options.recipients, complain)
    messages = [one for user, to in recipients.items() if (one := compose(source, user, to, mailing, complain))]
    if options.dry_run:
        for message in messages:
            print(f"To: {message['To']}\nSubject: {message['Subject']}\n\n{message.get_content()}")
    else:
        sent = send(messages, options.smtp, complain) if messages else 0
        tell(f"sent {counted(sent, 'mail')}")
    return complain.exit_code
