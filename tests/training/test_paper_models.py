import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankwatch.detect.paper.observations import FIRST_OTHER, FIRST_THIS, NO_FAULT, OFF_CPU
from rankwatch.training.densities import abnormality, fit_densities, surprises
from rankwatch.training.labelling import training_sets
from rankwatch.training.paper_models import VARIANTS, fit_variant
from rigs.service import FIXTURES, ROOT, rankwatch

LAMMPS = ROOT / "models" / "runs" / "lammps"


def surprise(training, points):
    table = fit_densities(np.zeros(len(training), np.int64), np.float32(training)[:, np.newaxis], 1)
    return surprises(table, np.zeros(len(points), np.int64), np.float32(points)[:, np.newaxis])[:, 0], table[0, 0]


@settings(max_examples=20)
@given(st.integers(0, 1000), st.sampled_from(["normal", "exponential", "uniform"]))
def test_a_density_has_an_area_of_one(seed, shape):
    points = np.linspace(-10, 15, 100_000)
    values, density = surprise(getattr(np.random.default_rng(seed), shape)(size=500), points)
    assert np.exp(-values).sum() * (points[1] - points[0]) / density["width"] == pytest.approx(1, abs=0.01)


def test_outliers_are_trimmed_and_a_constant_has_a_gaussian_of_the_least_width():
    values, _ = surprise([2.0] * 95 + [1e9] * 5, [2.0, 2.06, 1e4])
    peak = math.log(math.sqrt(2 * math.pi))
    assert values == pytest.approx([peak, peak + 4.5, peak + 0.5 * (9998 / 0.02) ** 2], rel=1e-3)


def test_abnormality_is_the_root_mean_square_over_what_is_present():
    table = fit_densities(np.zeros(9, np.int64), np.full((9, 3), 100, np.float32), 1)
    scored = abnormality(table, np.array([0, -1]), np.float32([[100, 103, math.nan]] * 2))
    peak = math.log(math.sqrt(2 * math.pi))
    assert scored == pytest.approx([math.sqrt((peak**2 + (peak + 4.5) ** 2) / 2), 0])


@pytest.fixture(scope="module")
def sets():
    return training_sets([FIXTURES / "run-1"], (), "robust")


def test_filtering_keeps_fault_labels_only_on_events_that_were_hit(sets):
    def share_preempted(events):
        here = (events.labels >= FIRST_THIS) & (events.labels < FIRST_OTHER)
        return (events.values[here, OFF_CPU] > 1e-3).mean()

    assert share_preempted(sets.plain) < 0.3 < 0.7 < share_preempted(sets.filtered)


def test_the_papers_threshold_is_the_stricter(sets):
    strict = training_sets([FIXTURES / "run-1"], (), "paper")
    assert np.count_nonzero(strict.filtered.labels != NO_FAULT) < np.count_nonzero(sets.filtered.labels != NO_FAULT)


def test_each_model_has_the_features_of_table_2(sets):
    widths = [len(fit_variant(sets, variant, "c4.5").trees.features) for variant in VARIANTS.values()]
    assert widths == [1 + 4 * groups for groups in (1, 5, 2, 2, 5, 3, 1, 1)]


def test_the_final_model_scores_the_same_in_the_table_and_from_a_model_file(tmp_path):
    run, recipe = LAMMPS / "lammps-faulty-000", ["--classifier", "c4.5"]
    table = json.loads(rankwatch("evaluate", "--json", "--paper-models", FIXTURES / "run-1", *recipe, run).stdout)
    rankwatch("refresh", "--force", *recipe, "--model", tmp_path / "m", FIXTURES / "run-1", check=True)
    stored = json.loads(rankwatch("evaluate", "--json", "--method", "paper", "--model", tmp_path / "m", run).stdout)
    assert list(table) == list(VARIANTS)
    assert table["Abnorm Filtered Relative"] == stored["all"]
    assert stored["all"]["window_recall"]["count"] > 30


def test_no_run_is_both_trained_on_and_scored():
    result = rankwatch("evaluate", "--paper-models", LAMMPS, LAMMPS)
    assert (result.returncode, "keep them apart" in result.stderr) == (1, True)
