"""The one histogram scorer: a value's bucket, and -log p for each bucket. Events and observations both use it."""

import math

import numpy as np
from numpy.typing import NDArray

from rankwatch.kernels import kernel
from rankwatch.observe.constants import TAIL_WIDTH_BUCKETS

BUCKETS = 64  # from 2**-26 to 2**6


@kernel(forceinline=True)
def bucket_of(value: float) -> int:
    """The exponent and first mantissa bit of a float32 are its logarithm, to half an octave."""
    half_octaves = int(np.float32(value).view(np.int32)) >> 22
    return min(max(half_octaves - 2 * (127 - 26), 0), BUCKETS - 1)


@kernel()
def fill_surprise(weights: NDArray[np.float32], surprise: NDArray[np.float32], upper_tail: bool) -> None:
    """p is a bucket's share of the weight or, for `upper_tail`, that of this bucket and all above it.

    An empty bucket lies on a Gaussian tail of the nearest filled one, on whichever side makes it likelier.
    """
    total, buckets = 0.0, len(weights)
    for weight in weights:
        total += weight
    for bucket in range(buckets):
        surprise[bucket] = math.inf if total > 0 else 0.0
    above = 0.0
    for bucket in range(buckets - 1, -1, -1):
        above += weights[bucket]
        weight = above if upper_tail else weights[bucket]
        if weight > 0:
            surprise[bucket] = math.log(total / weight)
    for step in (1, -1):
        edge, edge_surprise = 0, math.inf
        for count in range(buckets):
            bucket = count if step > 0 else buckets - 1 - count
            if weights[bucket] > 0:
                edge, edge_surprise = bucket, surprise[bucket]
            distance = (bucket - edge) / TAIL_WIDTH_BUCKETS
            if not weights[bucket]:
                surprise[bucket] = min(surprise[bucket], edge_surprise + 0.5 * distance * distance)
