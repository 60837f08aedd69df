"""A PBS hook for the event execjob_launch: preloads the shim into a job's script, and into each task that it starts.

It runs as root in PBS's own Python, so it starts no program. An error in a hook would fail the job.
"""

from contextlib import suppress
from pathlib import Path

import pbs

SHIM = "/opt/rankwatch/lib/librankwatch.so"


def put_first(environment: "dict[str, str]", name: str, value: str, sign: str) -> None:
    before = environment.get(name) or ""
    if sign not in before:
        environment[name] = value + ":" + before if before else value


event = pbs.event()
with suppress(Exception):
    if event.env.get("RANKWATCH_DISABLE", "0") in ("", "0") and Path(SHIM).is_file():
        put_first(event.env, "LD_PRELOAD", SHIM, "/librankwatch.so")
        put_first(event.env, "ASAN_OPTIONS", "verify_asan_link_order=0", "verify_asan_link_order=")
        event.env["RANKWATCH_HOST_PRELOAD"] = SHIM
event.accept()
