"""Replays recorded runs, and sets the alerts beside their truth."""

from pathlib import Path

from msgspec import Struct

from rankwatch.detect.model import Model
from rankwatch.records.alert import Alert
from rankwatch.records.text import describe, printable
from rankwatch.records.truth import read_truth
from rankwatch.training.matching import match, reports_of
from rankwatch.training.replay import Replay
from rankwatch.training.scores import RunResult, Score, score

_COLUMNS = {
    "found": "found",
    "right_rank": "rank and period",
    "right_type": "type",
    "right_culprit": "culprit",
    "alerts_right": "alerts right",
    "clean_runs_with_alert": "clean runs alerting",
}


class Stray(Struct, frozen=True):
    run: str
    alert: Alert


class Evaluation(Struct, frozen=True):
    all: Score
    applications: dict[str, Score]
    strays: list[Stray]


def judge_run(run: Path, model: Model, proc_sampling: bool = True) -> RunResult:
    truth, replay = read_truth(run), Replay(run, model, proc_sampling)
    reports = reports_of(replay)
    return RunResult(run.name, truth.application, match(truth.faults, reports), reports, replay.watched_seconds)


def evaluate(results: list[RunResult]) -> Evaluation:
    names = sorted({result.application for result in results})
    return Evaluation(
        all=score(results),
        applications={name: score([result for result in results if result.application == name]) for name in names},
        strays=[Stray(result.name, report.alert) for result in results for report in result.strays],
    )


def as_text(evaluation: Evaluation) -> str:
    total = evaluation.all
    lines = [table([*evaluation.applications.items(), ("all", total)]), "Brackets hold 95% confidence intervals."]
    if total.median_delay_seconds is not None:
        lines.append(f"Exactly one alert: {total.one_alert}")
        lines.append(f"Delay: median {total.median_delay_seconds} s, longest {total.longest_delay_seconds} s")
    for name, rate in (("Alerts", total.clean_alerts), ("Pages", total.clean_pages)):
        if rate:
            lines.append(f"{name} in {rate.hours} clean hours: {rate.count}, or {rate.per_hour} an hour (<{rate.high})")
    lines += [f"No injected fault in {printable(stray.run)}: {describe(stray.alert)}" for stray in evaluation.strays]
    return "\n".join(lines)


def table(scores: list[tuple[str, Score]]) -> str:
    rows = [["", *_COLUMNS.values()]]
    rows += [[printable(name), *(str(getattr(scored, column)) for column in _COLUMNS)] for name, scored in scores]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
