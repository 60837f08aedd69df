"""The part of a summary that names functions, and its sentences."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from rankwatch.accounting.functions import differences, frames_of
from rankwatch.records.alert import Region
from rankwatch.records.functions import FunctionProfile, Functions, LibraryCall, Row, TopFunction
from rankwatch.records.job_summary import JobSummary, Use
from rankwatch.records.profile import CallTotal
from rankwatch.records.samples import INTERPRETER, Activity, Function
from rankwatch.summary.symbols import places_in, source_line
from rankwatch.wording.explanation import MPI4PY
from rankwatch.wording.ranks import difference_words

MIN_SAMPLES = 30  # with fewer, a share can be off by 20 points

_LISTED, _SAID = 20, 3
_LEAST_SHARE, _LEAST_SAID = 0.005, 0.03
_SHIM = "librankwatch.so"  # whose wrapper is the first frame of each MPI call
_MOST = 2 / 3
_IMPORTING = ("_find_and_load", "_handle_fromlist")
_IN_INTERPRETER = re.compile(r"_?Py[A-Z_].*|unnamed code of (lib)?python.*")
_CALLS_ANYTHING = re.compile(r"|__libc_start.*|start_thread|GOMP_parallel|__kmp_invoke\w+|_?Py(Object|Eval)_\w+")
# mpi4py's lower-case methods that make each call, besides its namesake.
_PICKLING_METHODS = {
    "send": "allreduce|reduce", "recv": "allreduce|reduce", "mprobe": "recv|sendrecv", "mrecv": "recv|sendrecv",
    "isend": "sendrecv", "wait": "sendrecv", "bcast": "allreduce", "gatherv": "gather", "scatterv": "scatter",
    "allgatherv": "allgather", "alltoallv": "alltoall",
}  # fmt: skip
_ACTIVITIES = {
    Activity.COMPUTING: "computing",
    Activity.MPI: "mpi",
    Activity.FILE: "io",
    Activity.FILE_CALL: "io",
    Activity.OPENING: "io",
    Activity.MPI_FILE: "io",
    Activity.SPINNING: "spinning",
    Activity.ALLOCATOR: "allocator",
    Activity.GARBAGE_COLLECTION: "garbage_collection",
}
_OF_PART = {"io": "io", "communication": "mpi", "idle": "spinning"}
_WORDS = {"io": "formatting, parsing and file calls", "mpi": "time in MPI", "spinning": "spinning"}
_WAITING: dict[str | None, str] = {"mpi": ", in MPI", "spinning": ", waiting for other threads"}
_OVERHEADS = {"allocator": "the memory allocator", "garbage_collection": "garbage collection"}


class Names:
    """Of one job's profile. `uid` and `start` are the job's, and decide which files may be read for source lines."""

    def __init__(self, profile: FunctionProfile, uid: int, start: float) -> None:
        self.profile, self.owner = profile, (uid, start)
        self._whole = sum(profile.seconds.values()) or 1.0
        self._addresses: dict[str, set[int]] = defaultdict(set)  # so that each file is read once
        for rows, frame in ((profile.running, 0), (profile.calls, 1), (profile.through, 2)):
            for row in self._shown(rows):
                for function in frames_of(profile, row.frames[frame : frame + 1]):
                    self._addresses[function.path] |= {row.place} if function.name else set()

    def functions(self, mpi_calls: Mapping[str, CallTotal]) -> Functions | None:
        if (profile := self.profile).samples < MIN_SAMPLES:
            return None
        shares: dict[str, float] = defaultdict(float)
        for activity, seconds in profile.seconds.items():
            shares[_ACTIVITIES[activity]] += seconds / self._whole
        return Functions(
            samples=profile.samples,
            cpu_seconds=round(self._whole, 3),
            activities={name: round(share, 4) for name, share in shares.items()},
            top=self._top(),
            calls=self._calls(),
            python=list(self._python(mpi_calls)),
            python_reach=round(max(1 - profile.unread_seconds / self._whole, 0.0), 2),
            differences=[one for one in differences(profile) if not _IN_INTERPRETER.fullmatch(one.function)],
        )

    def in_users_code(self, place: Callable[[Region], str]) -> Callable[[Region], str]:
        """Places an MPI call that a library makes at the user's line from which most of its samples came."""
        return lambda region: place(replace(region, source=region.source or self._source(region)))

    @cached_property
    def python_sources(self) -> dict[Row, str]:
        paths = {row: frames_of(self.profile, row.frames)[0].path for row in self.profile.python}
        return {row: source_line(path, row.place, *self.owner) for row, path in paths.items()}

    def _lines_calling(self, call: str) -> list[Row]:
        """The sampled Python lines that have a method of mpi4py which makes that MPI call."""
        name = re.escape(call.removeprefix("MPI_").lower())
        method = re.compile(rf"[^#]*\.((?i:{name})|{_PICKLING_METHODS.get(name, name)})\s*\(")
        return [row for row, source in self.python_sources.items() if method.match(source)]

    def _python_source(self, region: Region) -> str | None:
        """The sampled line that calls the method of this MPI call, if one has most of the time of such lines."""
        lines: dict[str, float] = defaultdict(float)
        for row in self._lines_calling(region.call):
            function = frames_of(self.profile, row.frames)[0]
            lines[f"{function.name} ({function.file}:{row.place})"] += row.seconds
        return next((line for line, seconds in lines.items() if seconds >= _MOST * sum(lines.values())), None)

    def _source(self, region: Region) -> str | None:
        if MPI4PY.fullmatch(region.module):
            return self._python_source(region)
        through = [(row, frames_of(self.profile, row.frames)) for row in self.profile.through]
        rows = [
            (row, frames) for row, frames in through if (frames[0].path, row.site + 1) == (region.path, region.offset)
        ]
        for row, frames in rows[:1]:
            if len(frames) == 3 and frames[2].name and row.seconds >= _MOST * sum(one.seconds for one, _ in rows):
                _, call, caller = frames
                return f"{caller.name} ({self._line(caller, row) or caller.file}) through {call.name or call.file}"
        return None

    def _shown(self, rows: list[Row]) -> list[Row]:
        return [row for row in rows if row.seconds >= _LEAST_SHARE * self._whole]

    def _line(self, function: Function, row: Row) -> str | None:
        if row.place not in (addresses := self._addresses[function.path]):
            return None
        place = places_in(function.path, tuple(sorted(addresses)), *self.owner).get(row.place)
        return place.line if place else None

    def _top(self) -> list[TopFunction]:
        """Rows that read alike are one, under the activity of the largest."""
        merged: dict[tuple[Function, str | None], Row] = {}
        for row in self.profile.running:
            function, *callers = frames_of(self.profile, row.frames)
            first = merged.get(key := (function, _named(callers)))
            merged[key] = replace(first, seconds=first.seconds + row.seconds) if first else row
        return [
            TopFunction(
                name=function.name or None, library=function.file, line=self._line(function, row),
                under=under, activity=_ACTIVITIES[row.activity],
                cpu_seconds=round(row.seconds, 3), share=round(row.seconds / self._whole, 4),
            )
            for (function, under), row in sorted(merged.items(), key=lambda item: -item[1].seconds)[:_LISTED]
            if row.seconds >= _LEAST_SHARE * self._whole
        ]  # fmt: skip

    def _calls(self) -> list[LibraryCall]:
        merged: dict[LibraryCall, float] = defaultdict(float)
        for row in self._shown(self.profile.calls):
            call, *callers = frames_of(self.profile, row.frames)
            for caller in callers[:1]:
                library = "MPI" if call.file == _SHIM else call.file
                alike = LibraryCall(
                    call=call.name or None, library=library, caller=caller.name or None, caller_library=caller.file,
                    line=self._line(caller, row), under=_named(callers[1:]),
                    activity=_ACTIVITIES[row.activity], cpu_seconds=0.0, share=0.0,
                )  # fmt: skip
                merged[alike] += row.seconds
        return [
            replace(call, cpu_seconds=round(seconds, 3), share=round(seconds / self._whole, 4))
            for call, seconds in sorted(merged.items(), key=lambda item: -item[1])[:_LISTED]
        ]

    def _python(self, mpi_calls: Mapping[str, CallTotal]) -> Iterator[TopFunction]:
        """Only a few processes are read at a time, so their shares are taken for the job's.

        A line's samples do not say whether it was in MPI. It was, if its MPI calls took most of its time.
        """
        sampled, in_mpi = self.profile.python_seconds or 1.0, defaultdict[Row, float](float)
        for name, call in mpi_calls.items():
            for row in (rows := self._lines_calling(name)):
                in_mpi[row] += call.seconds / self._whole * sampled / (sum(one.seconds for one in rows) or 1.0)
        for row in self.profile.python[:_LISTED]:
            function, *called = frames_of(self.profile, row.frames)
            share = min(row.seconds / sampled, 1.0)
            yield TopFunction(
                name=function.name, library=function.file, line=f"{function.file}:{row.place}",
                calling=called[0].name if called else None, activity="mpi" if in_mpi[row] >= 0.5 else None,
                cpu_seconds=round(share * self._whole, 3), share=round(share, 4),
            )  # fmt: skip


def _named(callers: Sequence[Function]) -> str | None:
    return callers[0].name if callers and not _CALLS_ANYTHING.fullmatch(callers[0].name) else None


def function_words(function: TopFunction) -> str:
    if function.name:
        where = function.line or function.library
        words = where if function.name == "<module>" else f"{function.name} ({where})"
        doing = " importing modules" if function.calling in _IMPORTING else f" calling {function.calling}"
        words += doing * bool(function.calling)
    else:
        words = f"unnamed code of {function.library or 'no file'}" + f" under {function.under}" * bool(function.under)
    return words + _WAITING.get(function.activity, "")


def call_words(call: LibraryCall) -> str:
    caller = f"{call.caller} ({call.line or call.caller_library})" if call.caller else call.caller_library
    return f"{call.call or call.library}, called from {caller}" + f" under {call.under}" * bool(call.under)


def with_functions(summary: JobSummary, functions: Functions | None) -> JobSummary:
    """Each large part is told with the code that it was spent in."""
    parts = [_with_code(part, functions) if functions and part.large else part for part in summary.parts]
    return replace(summary, functions=functions, parts=parts)


def _with_code(part: Use, functions: Functions) -> Use:
    said, activity = None, _OF_PART.get(part.name, "")
    if part.name == "imbalance":
        said = next((difference_words(one) for one in functions.differences if part.rank in (None, one.rank)), None)
    # Samples see only time on a core, which may be little of the part.
    elif (share := functions.activities.get(activity, 0)) * functions.cpu_seconds >= 0.25 * part.core_seconds:
        calls = (call for call in functions.calls if call.activity == activity and call.share >= 0.25 * share)
        if call := next(calls, None):
            said = f"Of the {_WORDS[activity]}, {min(call.share / share, 1):.0%} is in {call_words(call)}."
    return replace(part, detail=" ".join(filter(None, [part.detail, said])) or None)


def python_caveats(functions: Functions) -> str:
    """Follows the title of the Python lines."""
    unplaced = functions.activities.get("mpi", 0) - sum(one.share for one in functions.python if one.activity)
    notes = ["time in MPI included"] * (unplaced >= 0.1)
    notes += [f"first {functions.python_reach:.0%} of the run"] * (functions.python_reach < 0.95)
    return f" ({'; '.join(notes)})" if notes else ""


def function_lines(summary: JobSummary) -> Iterator[str]:
    if summary.unsampled:
        yield f"Functions were not sampled{' throughout' * bool(summary.functions)}: {summary.unsampled}."
    if not (functions := summary.functions):
        return
    computing = [one for one in functions.top if one.activity == "computing"]
    if functions.python:  # its lines say more than the interpreter's functions
        computing = [one for one in computing if not INTERPRETER.fullmatch(one.library)]
    lines = f"Top Python lines{python_caveats(functions)}"
    for title, rows in ((lines, functions.working_lines), ("Top functions outside MPI and I/O", computing)):
        if said := [f"{one.share:.0%} {function_words(one)}" for one in rows[:_SAID] if one.share >= _LEAST_SAID]:
            yield f"{title}, as shares of the CPU time: {'; '.join(said)}."
    if computing and not (functions.python or computing[0].name) and computing[0].library and computing[0].share >= 0.3:
        yield f"To name that code, keep the symbols of {computing[0].library}, or install its debug package."
    for activity, words in _OVERHEADS.items():
        if (share := functions.activities.get(activity, 0)) >= 2 * _LEAST_SAID:
            call = next((call for call in functions.calls if call.activity == activity), None)
            yield f"{share:.0%} of the CPU time went to {words}{f', most of all {call_words(call)}' if call else ''}."


def seconds_by_function(summary: JobSummary, in_python: bool) -> dict[str, float]:
    """In seconds of the run, for comparing. Lines are left out, since an edit moves them."""
    seconds: dict[str, float] = defaultdict(float)
    if not (functions := summary.functions):
        return seconds
    each = summary.run_seconds / summary.core_seconds
    for one in functions.working_lines if in_python else (one for one in functions.top if one.activity == "computing"):
        seconds[function_words(replace(one, line=None, calling=None))] += each * one.cpu_seconds
    for call in () if in_python else functions.calls:  # the insides of printf or malloc say little
        if call.activity != "computing" and call.activity not in _WAITING:
            seconds[call_words(replace(call, line=None, under=None))] += each * call.cpu_seconds
    return seconds
