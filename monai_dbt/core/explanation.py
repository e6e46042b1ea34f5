"""What a network saw when it made a mark."""

from dataclasses import dataclass

import numpy as np

EDGES = ("top", "left", "bottom", "right")


@dataclass(frozen=True, eq=False)
class Explanation:
    """Maps of one slice. They are coarse, in the stored orientation, and stretch over ``window``."""

    slice: int
    window: tuple[int, int, int, int]  #: (row0, col0, row1, col1) in stored pixels
    grad_cam: np.ndarray  #: (rows, columns) in 0..1, high where the image raised the mark's score
    density: np.ndarray | None = None  #: BDPM's predicted density in 0..1; None without BDPM
    edge_positions: np.ndarray | None = None  #: (4, k): the stored row or column of each bin, in the order of ``EDGES``
    edge_probabilities: np.ndarray | None = None  #: (4, k); None for a network that predicts plain distances
