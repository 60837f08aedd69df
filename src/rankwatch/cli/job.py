"""Tells what happened to one job: its faults, the time that they cost, and its code. On a compute node it asks the
daemon and its history. Anywhere, it reads the shared `job_folder`, and so answers for all of the job's nodes.

example:
  rankwatch job 81234
"""

from argparse import Namespace
from pathlib import Path

from rankwatch.cli.parsing import Complaints, Parser, daemon_config


def add_arguments(parser: Parser) -> None:
    parser.add_argument("id", metavar="ID", help="Slurm's job id, or without a scheduler the launcher's pid")
    parser.add_argument("--job-folder", metavar="DIR", help="where the daemons share job ends (default: as configured)")
    parser.add_argument("--uid", type=int, metavar="N", help="whose job, if several users have used this id")
    parser.add_argument("--judge", metavar="ENDPOINT", help="ask the site's judge instead, as in tcp://admin1:9757")
    parser.add_argument("--server-key", type=Path, metavar="F", help="the judge's public key")
    parser.add_argument("--key", type=Path, metavar="F", help="your secret key, by which it knows whose jobs to show")
    parser.add_daemon()


def run(options: Namespace) -> int:
    import msgspec

    from rankwatch.daemon.settings.config import load_config
    from rankwatch.report.job import ask_judge, find_job
    from rankwatch.report.job_text import job_text

    path, flags = daemon_config(options)
    config = load_config(path, flags | ({"job_folder": options.job_folder} if options.job_folder else {}))
    complain = Complaints()
    if options.judge:
        story = ask_judge(options.id, options.uid, options.judge, options.server_key, options.key)
    else:
        story = find_job(options.id, options.uid, config, complain)
    print(msgspec.json.encode(story).decode() if options.json else job_text(story))
    return complain.exit_code
