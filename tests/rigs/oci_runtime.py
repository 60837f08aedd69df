#!/usr/bin/python3
"""Stands in for `runc run BUNDLE`, which needs cgroups: starts what Slurm wrote into the bundle's config."""

import json
import os
import sys
from pathlib import Path

config = json.loads(Path(sys.argv[1], "config.json").read_text())
process = config["process"]
entering = 'mount --rbind /usr "$0/usr" && exec /usr/sbin/chroot "$0" /usr/bin/env -i "$@"'
command = ["unshare", "-rm", "sh", "-c", entering, config["root"]["path"], *process["env"], *process["args"]]
os.execve("/usr/bin/unshare", command, {"PATH": os.defpath})
