import doctest

import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from monai_dbt.core.errors import InputError
from monai_dbt.metrics import decision_index, information, mutual_information
from monai_dbt.metrics.information import bin_regions


@pytest.mark.parametrize(("bins", "queries", "references"), [(2, 1, 1), (7, 66, 2), (64, 3, 35), (256, 2, 16)])
def test_equals_scikit_learn(bins, queries, references):
    rng = np.random.default_rng(bins)
    first = rng.integers(0, bins, (queries, 19, 23))
    second = np.minimum(first[0] // 2 + rng.integers(0, 3, (references, 19, 23)), bins - 1)
    expected = [[mutual_info_score(a.ravel(), b.ravel()) for b in second] for a in first]
    np.testing.assert_allclose(mutual_information(first, second, bins), expected, atol=1e-9)


def test_grey_values_are_binned_as_numpy_bins_them():
    rng = np.random.default_rng(0)
    first = rng.normal(size=(40, 30))
    second = 1000 * (first + rng.normal(size=first.shape)) - 7
    table = np.histogram2d(first.ravel(), second.ravel(), bins=16)[0]
    expected = mutual_info_score(None, None, contingency=table)
    assert mutual_information([first], [second], 16)[0, 0] == pytest.approx(expected, abs=1e-9)


def test_counts_past_16_bits():
    halves = np.repeat([0, 1], 70_000).reshape(1, 400, 350)
    assert mutual_information(halves, halves)[0, 0] == pytest.approx(np.log(2))


def test_a_flat_region_shares_nothing():
    noise = np.random.default_rng(0).normal(size=(2, 8, 8))
    np.testing.assert_allclose(mutual_information(np.full((1, 8, 8), 0.5), noise), 0, atol=1e-12)


def test_empty_stacks_give_empty_matrices():
    some, none = np.ones((3, 4, 4)), np.ones((0, 4, 4))
    assert mutual_information(none, some).shape == (0, 3)
    assert mutual_information(some, none).shape == (3, 0)


def test_only_integers_within_the_bins_count_as_binned():
    assert bin_regions([[1, 2, 3]], 4).tolist() == [[1, 2, 3]]
    assert bin_regions([[-1, 1, 3]], 4).tolist() == [[0, 2, 3]]
    assert bin_regions([[2, 3, 4]], 4).tolist() == [[0, 2, 3]]


@pytest.mark.parametrize(
    ("queries", "bins", "message"),
    [
        (np.ones((1, 3, 2)), 64, "shape"),
        (np.ones(6), 64, "stack of regions"),
        (np.full((1, 2, 3), np.nan), 64, "NaN"),
        (np.ones((1, 2, 3)), 1, "bins"),
    ],
)
def test_bad_regions_are_named(queries, bins, message):
    with pytest.raises(InputError, match=message):
        mutual_information(queries, np.ones((1, 2, 3)), bins)


def test_decision_index_leaves_out_the_pairs_it_is_told_to():
    matrix, is_mass = [[9.0, 0.6, 0.1, 0.3], [0.2, 0.4, 0.5, 9.0]], [True, True, False, False]
    np.testing.assert_allclose(decision_index(matrix, is_mass), [4.6, -4.45])
    np.testing.assert_allclose(decision_index(matrix, is_mass, np.less(matrix, 9)), [0.4, -0.2])


@pytest.mark.parametrize(("is_mass", "message"), [([False, False], "no known mass"), ([True, True], "without a mass")])
def test_decision_index_needs_both_kinds(is_mass, message):
    with pytest.raises(InputError, match=message):
        decision_index([[0.1, 0.2]], is_mass)


def test_docstring_examples():
    assert doctest.testmod(information).failed == 0
