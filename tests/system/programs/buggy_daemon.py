"""`rankwatch`, in which the functions that BUGS names as MODULE:NAME raise an error, once the file BUGS_ON is there."""

import os
import pkgutil
import sys
from pathlib import Path

from rankwatch.cli.main import main


def spoil(name):
    owner, _, attribute = name.replace(":", ".").rpartition(".")
    original = getattr(owner := pkgutil.resolve_name(owner), attribute)

    def spoilt(*arguments, **options):
        if Path(os.environ["BUGS_ON"]).exists():
            raise ZeroDivisionError(name)
        return original(*arguments, **options)

    setattr(owner, attribute, spoilt)


for bug in os.environ["BUGS"].split():
    spoil(f"rankwatch.{bug}")
sys.exit(main())
