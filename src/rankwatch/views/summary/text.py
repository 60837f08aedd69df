"""A job's summary in a few lines."""

from collections.abc import Iterator

from rankwatch.records.job_summary import JobSummary
from rankwatch.summary.advice import advice_lines
from rankwatch.summary.functions import function_lines
from rankwatch.summary.parts import PART_WORDS
from rankwatch.summary.symbols import alert_item
from rankwatch.summary.verdict import large_losses, percent_by_name
from rankwatch.wording.growth import growing_words
from rankwatch.wording.sizes import byte_size
from rankwatch.wording.text import core_time, counted, duration, printable

_LISTED_FAULTS = 10


def opening_lines(summary: JobSummary) -> Iterator[str]:
    """What follows the verdict."""
    yield from map(printable, advice_lines(summary))
    yield from filter(None, [split_line(summary), resources_line(summary)])


def split_line(summary: JobSummary) -> str:
    percents = percent_by_name(summary).items()
    shown = (f"{percent}% {PART_WORDS[name]}" for name, percent in percents if percent or name == "useful")
    whole = f" ({counted(summary.cores.held, 'core')} for {duration(summary.run_seconds)})" if summary.cores else ""
    return f"Of {core_time(summary.core_seconds)}{whole}: {', '.join(shown)}."


def resources_line(summary: JobSummary) -> str | None:
    """Its cores, threads and memory."""
    if not ((cores := summary.cores) and cores.threads):
        return None
    binding = {"scheduler": "given by the scheduler", "unbound": "unbound"}.get(cores.held_by, f"bound to {cores.cpus}")
    threads = counted(cores.threads_a_rank or cores.threads, "thread") + " a rank" * bool(cores.threads_a_rank)
    words = f"It kept {cores.used:.1f} of {counted(cores.held, 'core')} running ({binding}; {threads})."
    if memory := summary.memory:
        node = memory.nodes[0]
        limit = f"{byte_size(node.limit_bytes)}{' allowed' * node.limited}"
        words += f" Peak memory: {byte_size(node.peak_bytes)} of {limit} on {node.host}"
        several = memory.peak_rank is not None and summary.ranks > 1
        words += f"; rank {memory.peak_rank} had the most, {byte_size(memory.peak_bytes)}." if several else "."
    return printable(words)


def detail_lines(summary: JobSummary) -> Iterator[str]:
    """Only the top functions for a healthy job."""
    for note in summary.unwatched:
        reach = "; a node needs rankwatch at the same path, and must reach this one" * note.startswith("rank")
        yield printable(f"not watched: {note}{reach}")
    unseen = [part for part in summary.parts if part.name == "unseen" and part.detail and part.share >= 0.05]
    for loss in [*large_losses(summary), *unseen]:
        # A launcher takes its time over ending a job that has broken.
        if loss.core_seconds >= 0.1 and not (summary.has_broken and loss.name in ("idle", "startup")):
            what = loss.what[0].upper() + loss.what[1:]
            yield printable(f"{what}: {core_time(loss.core_seconds)}. {loss.detail or ''}".rstrip())
    advised = " ".join(advice.evidence for advice in summary.advice)
    yield from (printable(words) for words in map(growing_words, summary.growing) if words not in advised)
    yield from map(printable, function_lines(summary))
    costs, worst = {part.alert_id: part for part in summary.parts}, summary.costliest_alerts()
    if worst:
        yield f"{counted(len(worst), 'alert')}{'; the worst' if worst[_LISTED_FAULTS:] else ''}:"
    for alert in sorted(worst[:_LISTED_FAULTS], key=lambda alert: alert.start):
        yield from alert_item(alert)
        if (cost := costs.get(alert.id)) and len(worst) > 1:
            delay, own = cost.delay_seconds or 0, alert.evidence and alert.evidence.measurements.get("delay_seconds")
            lead = "Its part of a delay that alerts share is" if own and delay < 0.9 * own else "It cost the job"
            yield f"    {lead} about {duration(delay)}, or {core_time(cost.core_seconds)}."
