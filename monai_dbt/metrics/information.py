"""Mutual information between image regions, and the decision index built on it (eqs. 3 and 4, featureless paper)."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
from numpy.typing import ArrayLike

from monai_dbt.core.errors import InputError
from monai_dbt.core.parallel import thread_budget

MAX_BINS = 256  # a binned pixel is one byte
_QUERIES = 64  # queries sorted at a time, which bounds the memory
_LANES = 16  # references counted together, as the bytes of two 64-bit words
_PITCH = MAX_BINS + 16  # between their histogram rows: no power of two, which would crowd them into few cache sets


def bin_regions(regions: ArrayLike, bins: int = 64) -> np.ndarray:
    """Each of ``(N, ...)`` regions as uint8, in ``bins`` equal steps from its own lowest value to its highest.

    Integer regions with values from 0 to ``bins - 1`` are taken as already binned.
    """
    regions = np.asarray(regions)
    if not 2 <= bins <= MAX_BINS:
        raise InputError(f"bins must be from 2 to {MAX_BINS}, got {bins}")
    if regions.ndim < 2 or 0 in regions.shape[1:]:
        raise InputError(f"expected a stack of regions, (N, rows, columns), got the shape {regions.shape}")
    kind = regions.dtype.kind
    if regions.size == 0 or ((kind in "bu" or (kind == "i" and regions.min() >= 0)) and regions.max() < bins):
        return regions.astype(np.uint8, copy=False)
    binned = np.empty(regions.shape, np.uint8)
    for index, region in enumerate(regions):
        values = region.astype(np.float64)
        low, high = values.min(), values.max()
        if not np.isfinite(high - low):
            raise InputError(f"region {index} holds NaN or infinite values")
        binned[index] = np.minimum((values - low) * (bins / (high - low or 1.0)), bins - 1)
    return binned


def mutual_information(queries: ArrayLike, references: ArrayLike, bins: int = 64) -> np.ndarray:
    """Compute the mutual information, in nats, of every query region with every reference region.

    It is ``sum p(x, y) log(p(x, y) / (p(x) p(y)))`` over the joint histogram, and the result is ``(Q, R)``.

    Args:
        queries: ``(Q, ...)`` regions of one shape.
        references: ``(R, ...)`` regions of the same shape.
        bins: each region is cut into this many equal steps from its lowest value to its highest. Integer regions
            with values below ``bins`` are taken as already binned.

    Examples:
        >>> halves = [[[0, 0], [1, 1]], [[0, 1], [0, 1]]]
        >>> mutual_information(halves[:1], halves).round(3)
        array([[0.693, 0.   ]])
    """
    first, second = bin_regions(queries, bins), bin_regions(references, bins)
    if first.shape[1:] != second.shape[1:]:
        raise InputError(f"queries have the shape {first.shape[1:]} but references {second.shape[1:]}")
    pixels = int(np.prod(first.shape[1:]))
    first, second = (np.ascontiguousarray(stack).reshape(len(stack), pixels) for stack in (first, second))
    counts = np.arange(pixels + 1)
    terms = counts * np.log(np.maximum(counts, 1))  # n log n: with it, an entropy is a sum of look-ups
    information = np.empty((len(first), len(second)))
    blocks = [second[start : start + _LANES] for start in range(0, len(second), _LANES)]
    with ThreadPoolExecutor(thread_budget()) as pool:
        for start in range(0, len(first) if blocks else 0, _QUERIES):
            batch = first[start : start + _QUERIES]
            order = np.argsort(batch, axis=1, kind="stable").astype(np.uint32)
            sizes = np.array([np.bincount(query, minlength=bins) for query in batch])
            joint = np.hstack(list(pool.map(partial(_joint_less_reference, order, sizes, terms), blocks)))
            own = terms[sizes].sum(axis=1, keepdims=True)
            information[start : start + _QUERIES] = (joint - own + terms[pixels]) / pixels
    return np.maximum(information, 0, out=information)


def decision_index(information: ArrayLike, is_mass: ArrayLike, usable: ArrayLike = True) -> np.ndarray:
    """Score each query by its mean mutual information with the known masses, less that with the other regions.

    Args:
        information: ``(Q, R)``, as ``mutual_information`` returns it.
        is_mass: ``(R,)``, true for each reference that shows a mass.
        usable: broadcasts to ``(Q, R)``, and is false for the pairs to leave out, such as a query and its own
            patient's regions.

    Examples:
        >>> decision_index([[0.9, 0.7, 0.2]], [True, True, False]).round(3)
        array([0.6])
    """
    information, is_mass = np.asarray(information, np.float64), np.asarray(is_mass, bool)
    if information.ndim != 2 or is_mass.shape != information.shape[1:]:
        raise InputError(f"expected (Q, R) information and (R,) labels, got {information.shape} and {is_mass.shape}")
    usable = np.broadcast_to(np.asarray(usable, bool), information.shape)
    means = []
    for name, members in (("mass", usable & is_mass), ("region without a mass", usable & ~is_mass)):
        lacking = np.flatnonzero(~members.any(axis=1))
        if len(lacking):
            raise InputError(f"query {lacking[0]} has no known {name} to be compared with; add cases that have one")
        means.append(information.sum(axis=1, where=members) / members.sum(axis=1))
    return means[0] - means[1]


@numba.njit(cache=True, nogil=True)
def _joint_less_reference(order: np.ndarray, sizes: np.ndarray, terms: np.ndarray, block: np.ndarray) -> np.ndarray:
    """``(Q, len(block))`` sums of n log n over each joint histogram, less that over the reference's own.

    ``order`` lists each query's pixels bin by bin, and ``sizes`` counts them. So only one row of each joint
    histogram is open at a time, and the rows of all ``_LANES`` references fit in the fastest cache.
    """
    count, bins = len(block), sizes.shape[1]
    words = _interleave(block)
    sums = np.zeros((len(order), _LANES))
    row = np.zeros(_LANES * _PITCH, np.uint32)
    marginal = np.zeros((_LANES, bins), np.uint32)
    for query in range(len(order)):
        start = 0
        for size in sizes[query]:
            for pixel in order[query, start : start + size]:
                for half in range(2):
                    word = words[pixel, half]
                    for byte in range(8):  # unsigned indices skip the test for negative ones
                        value = (word >> np.uint64(8 * byte)) & np.uint64(255)
                        row[np.uint64((8 * half + byte) * _PITCH) + value] += np.uint32(1)
            start += size
            for lane in range(_LANES if size else 0):
                cells = row[lane * _PITCH : lane * _PITCH + bins]
                total = 0.0
                for cell in range(bins):
                    total += terms[cells[cell]]
                sums[query, lane] += total
                if query == 0:
                    marginal[lane] += cells
                cells[:] = 0
    for lane in range(count):
        sums[:, lane] -= terms[marginal[lane]].sum()
    return sums[:, :count]


@numba.njit(cache=True, nogil=True)
def _interleave(block: np.ndarray) -> np.ndarray:
    """``(pixels, 2)`` words, whose bytes are that pixel of up to 16 regions."""
    if len(block) < _LANES:
        block = np.vstack((block, np.zeros((_LANES - len(block), block.shape[1]), np.uint8)))
    words = np.empty((block.shape[1], 2), np.uint64)
    for pixel in range(block.shape[1]):
        low = high = np.uint64(0)
        for byte in range(8):
            low |= np.uint64(block[byte, pixel]) << np.uint64(8 * byte)
            high |= np.uint64(block[8 + byte, pixel]) << np.uint64(8 * byte)
        words[pixel, 0], words[pixel, 1] = low, high
    return words
