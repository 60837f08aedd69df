"""A job's summary in files: what `--summary` and `--report` write, and what `compare` reads."""

from pathlib import Path

import msgspec
from msgspec import Struct

from rankwatch.records.errors import RankwatchError
from rankwatch.records.job_summary import JOB_SUMMARY_VERSION, JobSummary
from rankwatch.wording.text import json_text

MAX_SUMMARY_CHARACTERS = 64 << 20


def summary_json(summary: JobSummary) -> bytes:
    return json_text(summary, indented=True).encode() + b"\n"


def read_summary(path: Path) -> JobSummary:
    class Versioned(Struct):
        schema: int

    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_SUMMARY_CHARACTERS + 1)
    try:
        if len(text) > MAX_SUMMARY_CHARACTERS:
            raise ValueError(f"it is over {MAX_SUMMARY_CHARACTERS >> 20} MiB")
        if (version := msgspec.json.decode(text, type=Versioned).schema) > JOB_SUMMARY_VERSION:
            raise RankwatchError(f"{path} has format {version}, and this release reads {JOB_SUMMARY_VERSION}; upgrade")
        return msgspec.json.decode(text, type=JobSummary)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise RankwatchError(f"{path} is not a summary from `rankwatch run --summary`: {error}") from None


def summary_files(summary: JobSummary, as_json: Path | None, as_page: Path | None) -> dict[Path, bytes]:
    files = {as_json: summary_json(summary)} if as_json else {}
    if as_page:
        from rankwatch.views.summary.page import render  # jinja2 and Pillow are slow to load

        files[as_page] = files.get(as_page, b"") + render(summary, as_page)  # both may go to one stream
    return files
