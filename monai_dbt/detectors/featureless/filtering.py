"""The difference of Gaussians (eqs. 1 and 2), and the binning that makes it cheap."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import numpy as np
from threadpoolctl import ThreadpoolController

from monai_dbt.core.errors import InputError
from monai_dbt.core.parallel import map_in_threads

_thread_pools = cache(ThreadpoolController)


def filter_each[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``map_in_threads`` with BLAS on one thread: its own stall over small products when a core is busy."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        return map_in_threads(work, items)


def bin_pixels(images: np.ndarray, factor: int) -> np.ndarray:
    """Float32 means of ``factor`` x ``factor`` blocks of ``(..., Y, X)``; a ragged last row or column is dropped."""
    *stack, rows, columns = images.shape
    rows, columns = rows // factor, columns // factor
    whole = images[..., : rows * factor, : columns * factor]
    summed = whole.reshape(*stack, rows, factor, columns * factor).sum(axis=-2, dtype=np.float32)
    return np.einsum("...i,i", summed.reshape(*stack, rows, columns, factor), np.full(factor, factor**-2, np.float32))


def gaussian(images: np.ndarray, sigma: float) -> np.ndarray:
    """``(..., Y, X)`` blurred by a unit-sum Gaussian whose standard deviation is ``sigma`` pixels; zero outside.

    Two matrix products, whose cost does not grow with ``sigma``.
    """
    rows, columns = images.shape[-2:]
    return _gaussian_matrix(rows, sigma) @ np.asarray(images, np.float32) @ _gaussian_matrix(columns, sigma)


def masked_gaussian(images: np.ndarray, sigma: float, mask: np.ndarray) -> np.ndarray:
    """The Gaussian-weighted mean of the pixels within ``mask`` alone."""
    return gaussian(images * mask, sigma) / np.maximum(gaussian(mask, sigma), 1e-6)


def difference_of_gaussians(
    images: np.ndarray, sigmas: tuple[float, float], mask: np.ndarray | None = None
) -> np.ndarray:
    """Filter images by a narrow Gaussian less a wide one, so that bright blobs become positive.

    Args:
        images: an array of shape (..., Y, X).
        sigmas: the two standard deviations in pixels, the smaller first.
        mask: if given, each Gaussian averages over the pixels within it, so the step at its edge gives no response.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt.detectors.featureless import difference_of_gaussians
        >>> disc = np.hypot(*np.ogrid[-20:21, -20:21]) < 4
        >>> bool(difference_of_gaussians(disc, (2, 4))[20, 20] > 0)
        True
    """
    narrow, wide = sigmas
    if not 0 < narrow < wide:
        raise InputError(f"the first sigma must be positive and smaller than the second, got {narrow:g} and {wide:g}")
    if mask is None:
        return gaussian(images, narrow) - gaussian(images, wide)
    return (masked_gaussian(images, narrow, mask) - masked_gaussian(images, wide, mask)) * mask


@lru_cache(maxsize=32)  # the views or planes of a scan share theirs
def _gaussian_matrix(size: int, sigma: float) -> np.ndarray:
    radius = int(5 * sigma) + 1
    kernel = np.exp(-0.5 * (np.arange(radius + 1) / sigma) ** 2)
    kernel[-1] = 0  # and so for every greater distance
    kernel = (kernel / (2 * kernel.sum() - kernel[0])).astype(np.float32)
    positions = np.arange(size)
    return kernel[np.minimum(np.abs(positions[:, None] - positions), radius)]
