"""Patterns for IPM's XML, which looks like XML but is printed without any escaping.

A recovering parser takes a `<` or `&` in a command line for markup, and then loses or invents tasks without a word.
So these patterns find the few elements that hold numbers, and step over free text to its closing tag.
"""

import re


def _tag(element: str, *attributes: str) -> str:
    """An opening tag, with a group for each of `attributes`, in whatever order the tag has them."""
    wanted = "".join(rf"""{name}=["']([^"'<>]*+)["']|""" for name in attributes)
    return rf"""{element}(?:\s++(?:{wanted}\w++=(?:"[^"<>]*+"|'[^'<>]*+'))){{0,32}}\s*+/?>"""


def _compile(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode(), re.DOTALL)


TASK_START = _compile(r"<task(copy)?\s")
TASK_END = _compile(r"<(?:(/)task\s{0,16}>|task(?:copy)?\s)")
TASK = _compile(_tag("<task", "ipm_version", "mpi_rank", "mpi_size", "stamp_init", "stamp_final"))
TASK_COPY = _compile(_tag("<taskcopy", "mpi_rank", "cluster_rank"))
PERF = _compile(_tag("<perf", "wtime", "mtime", "utime", "stime", "gflop", "gbyte"))
# The tail is optional so that a damaged line still gives a row, of empty groups.
FUNC = _compile("<func(?:" + _tag("", "name", "count", "bytes") + r"([^<]*+)</func\s*+>)?")
OPERATIONS = _compile(r"""<counter name=["']PAPI_FP_OPS["']\s*+>\s*+(\d{1,20})\s*+<""")

BEFORE_REGIONS = _compile(r"<(perf|cmdline(?![^<>]*+(?<=/)>)|env|exec|exec_bin|regions|/?task)[\s>]")
AMONG_REGIONS = _compile(r"""<(?:region label=".{0,256}?" nexits="|(/?regions|/?task)[\s>])""")

# IPM ends a line after each closing tag, which tells it from the same characters in the text before it.
_FREE_TEXT = ("cmdline", "env", "exec", "exec_bin")
CLOSING_A_LINE = {name.encode(): _compile(rf"</{name}>[ \t]*+[\r\n]") for name in _FREE_TEXT}
CLOSING = {name.encode(): _compile(rf"</{name}>") for name in _FREE_TEXT}

OWNER = _compile(_tag("<task", "username", "allocationname", "groupname"))
JOB_ID = _compile(_tag("<job") + r"([^\n]{0,1024}?)</job>")
HOST = _compile(_tag("<host") + r"([^\n]{0,1024}?)</host>")
COMMAND = _compile(
    r"""<cmdline(?:\s++md5sum=\S++)?(?:\s++realpath=(["'])(?P<path>.{0,4096}?)\1)?(?:\s++md5sum=[^\s>]++)?\s*+/?>"""
    r"\s*+(?P<first_word>[^\s<]*+)"
)
