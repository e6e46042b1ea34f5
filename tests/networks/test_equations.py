"""Each equation of the CU-Net paper against loops in NumPy."""

import numpy as np
import pytest
import torch

from monai_dbt.networks import BDPM, CAFPN, UBM, DistributionBoundary, FeaturePyramid, PointBoundary


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def softmax(values):
    return np.exp(values) / np.exp(values).sum()


def pointwise(convolution, level):
    """A 1 x 1 convolution of a (C, positions) array."""
    bias = 0 if convolution.bias is None else convolution.bias.detach().numpy()[:, None]
    return convolution.weight.detach().numpy()[:, :, 0, 0] @ level + bias


def randomised(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return module


@pytest.mark.parametrize(
    ("density", "on_maps", "sigma"), [(False, False, None), (True, False, None), (True, True, 1.5)]
)
def test_cross_attention_is_equations_1_and_2(density, on_maps, sigma):
    neck = randomised(CAFPN(8, density=density, sigma=sigma, density_on_maps=on_maps))
    levels, cells = [torch.randn(1, 8, 3, 2) for _ in range(3)], np.argwhere(np.ones((3, 2)))
    outputs, predicted = neck(levels)
    flat = [level[0].flatten(1).numpy() for level in levels]
    for i in range(3):
        weighted = flat[i]
        if density:
            weighted = pointwise(neck.bdpm.weigh[i], predicted[0].flatten(1).numpy()) * flat[i] + flat[i]
        query, total = pointwise(neck.query[i], weighted), np.zeros((4, 6))
        for j in range(3):
            key, value = pointwise(neck.key[j], flat[j]), pointwise(neck.value[j], flat[j])
            for position in range(6):
                far = ((cells - cells[position]) ** 2).sum(1) / (2 * sigma**2) if sigma else 0
                total[:, position] += value @ softmax(query[:, position] @ key / np.sqrt(4) - far)
        expected = pointwise(neck.project[i], total) + (weighted if on_maps else flat[i])
        np.testing.assert_allclose(outputs[i][0].flatten(1), expected, atol=1e-4)


def test_attention_keeps_each_size_and_lets_the_finest_level_reach_the_coarsest():
    neck, levels = randomised(CAFPN(8)), [torch.randn(2, 8, 4 * n, 2 * n) for n in (4, 2, 1)]
    outputs, _ = neck(levels)
    changed, _ = neck([levels[0] + 1, *levels[1:]])
    assert [each.shape for each in outputs] == [each.shape for each in levels]
    assert not torch.allclose(outputs[2], changed[2])


def test_an_ordinary_pyramid_passes_information_downwards_only():
    neck, levels = FeaturePyramid([4, 6, 8], 8), [torch.randn(1, c, 2 * n, n) for c, n in ((4, 8), (6, 4), (8, 2))]
    outputs, density = neck(levels)
    assert density is None
    assert torch.equal(outputs[2], neck([levels[0] + 1, *levels[1:]])[0][2])
    assert not torch.allclose(outputs[0], neck([*levels[:2], levels[2] + 1])[0][0])


def test_density_weighting_is_equation_3():
    module, levels = randomised(BDPM(8)), [torch.randn(2, 8, 5, 3) for _ in range(3)]
    weighted, density = module(levels)
    assert density.shape == (2, 1, 5, 3) and 0 <= density.min() < density.max() <= 1
    for weigh, level, result in zip(module.weigh, levels, weighted, strict=True):
        torch.testing.assert_close(result, weigh.weight.view(1, 8, 1, 1) * density * level + level)


def test_an_edge_is_the_mean_of_its_distribution_as_in_equation_6():
    probabilities = torch.tensor([[0.5, 0.5, 0], [0, 0, 1], [0.25, 0.5, 0.25], [1, 0, 0]])
    edges = DistributionBoundary(bins=3, reach=4)((probabilities + 1e-12).log().view(1, 12, 1, 1))
    np.testing.assert_allclose(edges.distances[0, 0], [1, 4, 2, 0], atol=1e-5)
    np.testing.assert_allclose(edges.spreads[0, 0], [1, 0, 2**0.5, 0], atol=1e-4)


def test_the_correction_unit_is_equation_7_and_keeps_the_edges_apart():
    unit, raw = UBM(k=8), torch.randn(1, 32, 2, 3)
    band = np.array([softmax(-0.5 * (np.arange(8) - i) ** 2) for i in range(8)])
    np.testing.assert_allclose(unit.correction.weight[8:16, :, 0, 0].detach(), band, atol=1e-6)
    weights, distances = randomised(unit).correction.weight.detach().numpy().reshape(4, 8, 8), unit(raw).distances
    for edge in range(4):
        corrected = weights[edge] @ raw[0, 8 * edge : 8 * edge + 8, 1, 2].numpy()
        assert distances[0, 5, edge] == pytest.approx(softmax(corrected) @ np.linspace(0, 8, 8), abs=1e-5)


def test_a_point_boundary_has_no_spread():
    edges = PointBoundary()(torch.tensor([1.0, 2, 3, 4]).log().view(1, 4, 1, 1))
    np.testing.assert_allclose(edges.distances[0, 0], [1, 2, 3, 4], atol=1e-6)
    assert not edges.spreads.any() and edges.logits is None
