"""Lists the alerts of a period, or totals them. It reads this host's history and the shared job folder, and
shows an ordinary user only their own jobs. Core-hours are a fault's delay, times the job's cores.

example:
  rankwatch history --since 1d --by culprit
"""

from argparse import Namespace

from rankwatch.cli.parsing import Complaints, Parser, stores_config
from rankwatch.views.periods import period_of


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--by", choices=("job", "user", "culprit"), help="total the alerts by this")
    parser.add_stores()


def run(options: Namespace) -> int:
    from rankwatch.views.fleet.ledger import AlertRow, Total, alert_rows, read_ledger, totals
    from rankwatch.views.fleet.tables import formatted

    period, complain = period_of(options.since, options.until), Complaints()
    ledger = read_ledger(stores_config(options), *period, complain)
    rows = totals(ledger, options.by) if options.by else alert_rows(ledger)
    print(formatted(Total if options.by else AlertRow, rows, options.format))
    return complain.exit_code
