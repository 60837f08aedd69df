"""Histograms of the paper's observables, for each context. The buckets and -log p are the default method's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.kernels import kernel
from rankwatch.observe.constants import MIN_EVENTS
from rankwatch.observe.histograms import bucket_of
from rankwatch.observe.state.baseline import HISTORY, rebuild

_SCALES = np.array([1, 1, 1e-6, 1e-6, 1e-8, 1e-8, 1e-8, 1e-8], np.float32)
"""For each observable, the factor that brings its values into the range of the buckets."""


def fit_densities(contexts: NDArray[np.int64], values: NDArray[np.float32], known_contexts: int) -> NDArray[np.float32]:
    """-log p by context, observable and bucket. It is NaN where there were too few values to tell."""
    histories = np.zeros(known_contexts, HISTORY)
    events, observables = np.nonzero(np.isfinite(values) & (contexts >= 0)[:, np.newaxis])
    np.add.at(histories["weights"], (contexts[events], observables, _buckets(values)[events, observables]), 1)
    for history in histories:
        rebuild(history)
    histories["surprise"][histories["weights"].sum(axis=2) < MIN_EVENTS] = np.nan
    return histories["surprise"].copy()


def surprises(
    table: NDArray[np.float32], contexts: NDArray[np.int64], values: NDArray[np.float32]
) -> NDArray[np.float32]:
    """-log p of each value, or NaN where the value or its histogram is missing."""
    found = table[contexts[:, np.newaxis], np.arange(values.shape[1]), _buckets(values)]
    return np.where(np.isfinite(values) & (contexts >= 0)[:, np.newaxis], found, np.float32(np.nan))


def abnormality(
    table: NDArray[np.float32], contexts: NDArray[np.int64], values: NDArray[np.float32]
) -> NDArray[np.float64]:
    """The root mean square of -log p over the observables that are present."""
    each = surprises(table, contexts, values).astype(np.float64)
    present = np.maximum(np.count_nonzero(~np.isnan(each), axis=1), 1)
    return np.sqrt(np.nansum(each**2, axis=1) / present)  # type: ignore[no-any-return]


def _buckets(values: NDArray[np.float32]) -> NDArray[Any]:
    return _buckets_of_each((values * _SCALES[: values.shape[1]]).ravel()).reshape(values.shape)


@kernel(allocates=True, entry=True)
def _buckets_of_each(values: NDArray[np.float32]) -> NDArray[np.uint8]:
    buckets = np.empty(len(values), np.uint8)
    for index in range(len(values)):
        buckets[index] = bucket_of(values[index])
    return buckets
