"""The paper's normalised histograms: trimmed, 30 clusters, interpolated, with half a Gaussian at each end."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2

from rankwatch.detect.kernels import kernel
from rankwatch.detect.paper.observations import OFF_CPU

CLUSTERS = 30

DENSITY = np.dtype(
    [("clusters", "i8"), ("width", "f8"), ("centres", "f8", (CLUSTERS,)), ("heights", "f8", (CLUSTERS,))], align=True
)
"""Heights are for x in units of `width`, so that -log p does not depend on an observable's unit."""

_TRIMMED_SHARE = 0.1
_MIN_VALUES = 5
_MAX_VALUES = 2000


def fit_density(values: NDArray[Any], least_width: float, density: Any) -> None:
    """Fills one DENSITY row. With too few values it keeps 0 clusters."""
    values = np.sort(values[np.isfinite(values)].astype(np.float64))
    if len(values) < _MIN_VALUES:
        return
    cut = int(_TRIMMED_SHARE * len(values))
    values = values[cut : len(values) - cut : 1 + len(values) // _MAX_VALUES]
    width = max(values.std(), 0.01 * abs(values.mean()), least_width)
    centres = np.unique(np.quantile(values, (np.arange(CLUSTERS) + 0.5) / CLUSTERS))
    heights = np.ones(1)
    if len(centres) > 1:
        with warnings.catch_warnings(action="ignore"):  # of empty clusters, which are dropped next
            centres, members = kmeans2(values, centres, minit="matrix")
        filled, counts = np.unique(members, return_counts=True)
        centres = centres[filled]
        heights = counts / np.gradient(centres) if len(centres) > 1 else heights
    inside = np.sum((heights[1:] + heights[:-1]) / 2 * np.diff(centres)) / width
    area = inside + (heights[0] + heights[-1]) * math.sqrt(math.pi / 2)
    density["clusters"], density["width"] = len(centres), width
    density["centres"][: len(centres)], density["heights"][: len(centres)] = centres, heights / area


def fit_densities(contexts: NDArray[np.int64], values: NDArray[np.float32], known_contexts: int) -> NDArray[Any]:
    """One DENSITY for each context and observable."""
    table = np.zeros((known_contexts, values.shape[1]), DENSITY)
    for context in np.unique(contexts[contexts >= 0]):
        for observable, column in enumerate(values[contexts == context].T):
            # A constant observable needs a floor on its width: a microsecond, or half a count.
            fit_density(column, 1e-6 if observable <= OFF_CPU else 0.5, table[context, observable])
    return table


@kernel(allocates=True)
def surprises(table: NDArray[Any], contexts: NDArray[np.int64], values: NDArray[np.float32]) -> NDArray[np.float32]:
    """-log p of each value, or NaN where it or its density is missing. The tails stay logarithms throughout."""
    result = np.full(values.shape, np.nan, np.float32)
    for event in range(len(values)):
        for observable in range(values.shape[1] if contexts[event] >= 0 else 0):
            density, value = table[contexts[event], observable], values[event, observable]
            centres, heights, last = density["centres"], density["heights"], density["clusters"] - 1
            if last < 0 or not math.isfinite(value):
                continue
            above = 0
            while above <= last and centres[above] < value:
                above += 1
            if 0 < above <= last:
                along = (value - centres[above - 1]) / (centres[above] - centres[above - 1])
                result[event, observable] = -math.log((1 - along) * heights[above - 1] + along * heights[above])
            else:
                edge = min(above, last)
                result[event, observable] = 0.5 * ((value - centres[edge]) / density["width"]) ** 2 - math.log(
                    heights[edge]
                )
    return result


def abnormality(table: NDArray[Any], contexts: NDArray[np.int64], values: NDArray[np.float32]) -> NDArray[np.float64]:
    """The root mean square of -log p over the observables that are present."""
    each = surprises(table, contexts, values).astype(np.float64)
    present = np.maximum(np.count_nonzero(~np.isnan(each), axis=1), 1)
    return np.sqrt(np.nansum(each**2, axis=1) / present)  # type: ignore[no-any-return]
