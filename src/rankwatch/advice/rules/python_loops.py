"""The time goes to Python's interpreter, and not to compiled code that it calls."""

from rankwatch.advice.measurements import Measurements
from rankwatch.records.advice import Advice
from rankwatch.records.samples import INTERPRETER

_MIN_SHARE = 0.6
_MIN_LINE_SHARE = 0.15


def advise(job: Measurements) -> Advice | None:
    if not (functions := job.summary.functions) or not functions.working_lines:
        return None
    share = sum(
        one.share for one in functions.top if one.activity == "computing" and INTERPRETER.fullmatch(one.library)
    )
    line = functions.working_lines[0]
    # Time under a package's function, as in an import, is not the user's loop.
    if share < _MIN_SHARE or line.calling or line.share < _MIN_LINE_SHARE:
        return None
    return Advice(
        cause="Its inner loops run in Python's interpreter.",
        evidence=f"{share:.0%} of the CPU time is in the interpreter, most of all for {line.name} ({line.line}).",
        remedy="Work on whole NumPy arrays there, or compile that function with Numba or Cython.",
        gain=job.gain_without_computing(job.sampled_seconds(share)),
        at_most=True,
    )
