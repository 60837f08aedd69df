"""A spell is a stretch in which a thread loses time although no outside task takes its core."""

from typing import Any

import numpy as np

from rankwatch.detect.kernels import kernel

SLOW, STALLED, CROWDED = range(3)
SPELL_KINDS = 3
NONE, DOUBTFUL, CERTAIN = range(3)

SPELL = np.dtype(
    [
        ("state", "i8"),
        ("labels", "i8"),
        ("start", "f8"),
        ("end", "f8"),  # of its latest label
        ("labelled", "f8"),  # seconds
        ("lost", "f8"),
    ],
    align=True,
)


@kernel()
def extend(spell: Any, start: float, end: float, lost: float) -> None:
    if spell["state"] == NONE:
        spell["state"], spell["labels"], spell["start"], spell["labelled"], spell["lost"] = DOUBTFUL, 0, start, 0.0, 0.0
    spell["labels"] += 1
    spell["end"] = end
    spell["labelled"] += end - start
    spell["lost"] += lost
