"""The parts of an explanation that a network has, and how its maps are laid over tissue."""

import numpy as np
from PIL import Image, ImageTransform

from monai_dbt.core.results import EDGES, Explanation

MAP_COLOURS = {"heat": "turbo", "density": "viridis"}
_PIXELS = 96

Edges = dict[str, tuple[np.ndarray, np.ndarray]]


def maps_of(explanation: Explanation) -> dict[str, np.ndarray]:
    """The maps, by their keys in ``MAP_COLOURS``."""
    maps = {"heat": explanation.grad_cam, "density": explanation.density}
    return {name: values for name, values in maps.items() if values is not None}


def edges_of(explanation: Explanation) -> Edges:
    """The positions and probabilities of each edge."""
    positions, probabilities = explanation.edge_positions, explanation.edge_probabilities
    if positions is None or probabilities is None:
        return {}
    return {name: (positions[i], probabilities[i]) for i, name in enumerate(EDGES)}


def overlay_opacity(values: np.ndarray) -> np.ndarray:
    """How much a map hides the tissue under it: nothing at 0, half at 1."""
    return 0.5 * np.sqrt(values.clip(0, 1))


def overlay_images(explanation: Explanation, x: int, y: int, width: int, height: int) -> dict[str, Image.Image]:
    """Each map as a translucent picture of a rectangle of stored pixels."""
    from matplotlib import colormaps

    row0, col0, row1, col1 = explanation.window
    corners = (np.array([[x, y], [x + width, y + height]]) - [col0, row0]) / [col1 - col0, row1 - row0]
    images = {}
    for name, values in maps_of(explanation).items():
        extent = ImageTransform.ExtentTransform(tuple((corners * values.shape[::-1]).flat))
        whole = Image.fromarray(values.astype(np.float32))
        cut = np.asarray(whole.transform((_PIXELS, _PIXELS), extent, resample=Image.Resampling.BILINEAR))
        images[name] = Image.fromarray(colormaps[MAP_COLOURS[name]](cut, alpha=overlay_opacity(cut), bytes=True))
    return images
