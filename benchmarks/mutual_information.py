"""Mutual information of one volume's marks with a knowledge base, beside a ``numpy.bincount`` loop and scikit-learn.

python benchmarks/mutual_information.py
"""

import time

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.metrics import mutual_info_score

from monai_dbt.core.parallel import thread_budget
from monai_dbt.metrics.information import bin_regions, mutual_information

BINS, SIDE, QUERIES, REFERENCES = 64, 256, 8, 1500  # the paper's sizes


def entropy(counts):
    shares = counts[counts > 0] / counts.sum()
    return -(shares * np.log(shares)).sum()


def bincount_loop(queries, references):
    """A careful loop: each region's own entropy, and each query's row offsets, are computed once."""
    references = references.reshape(len(references), -1)
    own = np.array([entropy(np.bincount(reference)) for reference in references])
    rows = []
    for query in queries.reshape(len(queries), -1):
        offsets = query.astype(np.intp) * BINS
        joint = [entropy(np.bincount(offsets + reference)) for reference in references]
        rows.append(entropy(np.bincount(query)) + own - joint)
    return np.array(rows)


def best_time(function, *arguments):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), result


def main():
    noise = np.random.default_rng(0).standard_normal((100, SIDE, SIDE), np.float32)
    print(f"{QUERIES} x {REFERENCES} regions of {SIDE} x {SIDE}, {BINS} bins, {thread_budget()} threads")
    for name, images in (("white noise", noise), ("smooth", gaussian_filter(noise, (0, 4, 4)))):
        regions = bin_regions(images, BINS)
        queries, references = regions[:QUERIES], np.resize(regions, (REFERENCES, SIDE, SIDE))
        ours, matrix = best_time(mutual_information, queries, references, BINS)
        loop, expected = best_time(bincount_loop, queries, references)
        np.testing.assert_allclose(matrix, expected, atol=1e-9)
        scikit = [mutual_info_score(queries[0].ravel(), reference.ravel()) for reference in references[:50]]
        print(
            f"{name}: {ours:.2f} s, bincount loop {loop:.2f} s, {loop / ours:.1f} times as fast; "
            f"within {np.abs(matrix[0, :50] - scikit).max():.0e} of scikit-learn"
        )


if __name__ == "__main__":
    main()
