"""Gives the rules of `advice` what they read, and words their answers."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rankwatch.accounting.functions import frames_of
from rankwatch.advice.measurements import Measurements
from rankwatch.advice.table import advise
from rankwatch.records import defaults
from rankwatch.records.account import NodeAccount
from rankwatch.records.advice import Advice, SiteAdvice
from rankwatch.records.errors import RankwatchError
from rankwatch.records.functions import FunctionProfile, TopFunction
from rankwatch.records.job_summary import JobSummary
from rankwatch.records.samples import Activity
from rankwatch.summary.functions import Names
from rankwatch.summary.machine_code import is_unoptimised
from rankwatch.summary.site_advice import read_site_advice
from rankwatch.summary.symbols import listing_of
from rankwatch.wording.text import core_time, duration

_DISASSEMBLED = 6  # functions
_LEAST_SHARE = 0.03
_SOCKET_FILE = re.compile(r"(lib)?mca_btl_tcp.*")
_SOCKET_FUNCTION = re.compile(r"_*(libc_)?(writev|readv|send|sendto|sendmsg|recv|recvfrom|recvmsg)|\w*_tcp_\w+")
_PICKLING_METHOD = re.compile(r"[^#]*\.(i?s?send|i?recv|sendrecv|bcast|scatter|(all)?(gather|reduce)|alltoall)\s*\(")


def with_advice(
    summary: JobSummary, nodes: Sequence[NodeAccount], accounts: Sequence[NodeAccount], names: Names
) -> JobSummary:
    lines = zip(summary.functions.python, names.python_sources.values(), strict=False) if summary.functions else ()
    job = Measurements(
        summary,
        nodes,
        accounts,
        unoptimised=list(_unoptimised(summary, names)),
        pickling_lines=[one for one, source in lines if summary.ranks and _PICKLING_METHOD.match(source)],
        socket_share=_socket_share(names.profile),
    )
    try:
        site = read_site_advice(Path(os.environ.get("RANKWATCH_ADVICE") or defaults.ADVICE))
    except RankwatchError as error:
        site, summary = SiteAdvice(), replace(summary, advice_problem=f"The site's settings were not used: {error}")
    return replace(summary, advice=advise(job, site))


def gain_words(advice: Advice, summary: JobSummary) -> str | None:
    if advice.gain is None:
        return None
    about = f"{'up to' if advice.at_most else 'about'} {advice.gain:.0%}"
    return {
        "time": f"{about} of the run time, or {duration(advice.gain * summary.run_seconds)}",
        "cores": f"{about} of the core time, or {core_time(advice.gain * summary.core_seconds)}",
        "memory": f"{about} of the memory asked for",
    }[advice.saves]


def advice_lines(summary: JobSummary) -> Iterator[str]:
    if summary.advice:
        yield "What to change" + ", the largest gain first" * (len(summary.advice) > 1) + ":"
    for number, advice in enumerate(summary.advice, 1):
        gain = gain_words(advice, summary)
        yield f"  {number}. {advice.cause} {advice.evidence}"
        yield f"     {advice.remedy}" + f" That should save {gain}." * bool(gain)
        yield from [f"         {advice.paste}"] * bool(advice.paste)
        yield from [f"     More help: {advice.link}"] * bool(advice.link)
    yield from filter(None, [summary.advice_problem])


def _unoptimised(summary: JobSummary, names: Names) -> Iterator[TopFunction]:
    profile = names.profile
    top = {(one.name, one.library): one for one in summary.functions.top} if summary.functions else {}
    for row in [row for row in profile.running if row.activity == Activity.COMPUTING][:_DISASSEMBLED]:
        function = frames_of(profile, row.frames)[0]
        one = top.pop((function.name, function.file), None)
        if one and one.share >= _LEAST_SHARE and is_unoptimised(listing_of(function.path, row.place, *names.owner)):
            yield one


def _socket_share(profile: FunctionProfile) -> float:
    rows = ((row, frames_of(profile, row.frames)) for row in profile.running if row.activity == Activity.MPI)
    seconds = sum(
        row.seconds
        for row, frames in rows
        if any(_SOCKET_FILE.fullmatch(one.file) or _SOCKET_FUNCTION.fullmatch(one.name) for one in frames)
    )
    return seconds / max(profile.seconds.get(Activity.MPI, 0.0), 1e-9)
