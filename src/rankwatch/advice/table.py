"""Which rules there are, and which of their answers a summary gives."""

import re
from collections.abc import Iterable
from importlib import import_module

from msgspec.structs import replace

from rankwatch.advice.measurements import Measurements
from rankwatch.records.advice import Advice, SiteAdvice

MAX_ADVICE = 3
MIN_GAIN = 0.1
MIN_RUN_SECONDS = 1.0

_CROWDING = ("binding", "too_many_threads", "too_many_ranks")
# The rules of one row explain the same time, so only the first that applies is given.
_ROWS = (
    (*_CROWDING, "shared_memory", "sleeping", "serial_section", "imbalance"),
    ("syncs", "same_input", "small_writes", "small_reads", "small_mpi_io", "many_files", "text_files", "one_writer"),
    (*_CROWDING, "shared_memory", "tiny_messages", "tiny_collectives"),
    (*_CROWDING, "idle_cores", "idle_threads"),
    ("pickling", "page_faults", "allocator"),
    ("leaks", "memory_growth", "denormals", "slowing_steps"),
    ("unoptimised",),
    ("reference_blas",),
    ("garbage_collection", "python_loops"),
    ("short_launches",),
    ("memory_request",),
)
# These only say where the time goes. They give way to other advice that says what is wrong in the same function.
_VAGUE = ("python_loops", "serial_section")
_MAY_CRASH_IT = ("leaks", "memory_growth")
RULES = tuple(dict.fromkeys(name for row in _ROWS for name in row))


def advise(job: Measurements, site: SiteAdvice) -> list[Advice]:
    """A rule that the site has turned off still explains its time, so that no vaguer one takes its place."""
    if job.summary.run_seconds < MIN_RUN_SECONDS or job.summary.finding in ("launch", "hang"):
        return []
    answers = {name: _answer(name, job) for name in (_MAY_CRASH_IT if job.summary.has_broken else RULES)}
    firsts = (next((name for name in row if answers.get(name)), "") for row in _ROWS)
    chosen = {name: advice for name in firsts if (advice := answers.get(name))}
    for vague in (name for name in _VAGUE if name in chosen):
        if any(_functions(job, chosen[vague]) & _functions(job, chosen[name]) for name in chosen.keys() - {vague}):
            del chosen[vague]
    given = [replace(one, rule=name, link=site.links.get(name)) for name, one in chosen.items() if name not in site.off]
    return sorted(given, key=_order)[:MAX_ADVICE]


def check_names(names: Iterable[str]) -> None:
    if unknown := sorted(set(names) - set(RULES)):
        raise ValueError(f"there is no rule of advice named {unknown[0]!r}; the rules are {', '.join(sorted(RULES))}")


def _answer(name: str, job: Measurements) -> Advice | None:
    advice: Advice | None = import_module(f"rankwatch.advice.rules.{name}").advise(job)
    if not advice or advice.gain is None:
        return advice
    return replace(advice, gain=round(min(advice.gain, 0.99), 3)) if advice.gain >= MIN_GAIN else None


def _functions(job: Measurements, advice: Advice) -> set[str]:
    """Those of the job's own that its evidence names."""
    if not (functions := job.summary.functions):
        return set()
    names = {*(one.function for one in functions.differences), *(one.name or "" for one in functions.working_lines[:1])}
    return {name for name in names if re.search(rf" {re.escape(name)}[ ;,.]", advice.evidence)}


def _order(advice: Advice) -> tuple[bool, float]:
    """Memory that was asked for costs less than cores or time. An upper limit is taken to be half reached."""
    gain = MIN_GAIN if advice.gain is None else advice.gain
    return advice.saves == "memory", -gain * (0.5 if advice.at_most else 1.0)
