"""Which slices make up the three channels of a network's input."""

import numpy as np


def stack_indices(centres: int | np.ndarray, count: int, gap: int = 1) -> np.ndarray:
    """``(..., 3)``: each centre between the slices ``gap`` before and after it. The ends of a volume repeat."""
    return (np.asarray(centres)[..., None] + np.array([-gap, 0, gap])).clip(0, count - 1)
