import pytest
import torch
from torch import nn

from monai_dbt import InputError
from monai_dbt.detectors.runtimes.quantising import QuantisedConv2d, measure_limits, quantise


@pytest.fixture
def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.Conv2d(16, 4, 1))


def test_limits_are_mean_maxima_of_inputs_that_are_never_negative(layers):
    images = [torch.randn(1, 3, 9, 9), 3 * torch.randn(1, 3, 12, 7)]
    expected = sum(layers[:2](image).max().item() for image in images) / 2
    assert measure_limits(layers, images) == {"2": pytest.approx(expected)}


def test_a_quantised_network_stays_close(layers):
    image = torch.randn(1, 3, 16, 16)
    exact = layers(image)
    quantise(layers, measure_limits(layers, [image]))
    assert 0 < (layers(image) - exact).std() < 0.02 * exact.std()


@pytest.mark.parametrize(("side", "summed"), [(3, (2, 3)), (1, (1, 2, 3))])
def test_rounding_errors_cancel_and_two_products_fit_16_bits(side, summed):
    exact = nn.Conv2d(64, 32, side)
    layer = QuantisedConv2d(exact, 1.0)
    errors = layer.weight - exact.weight / layer.weight_steps
    assert errors.abs().max() < 1 and errors.sum(summed).abs().max() <= 0.501
    assert 2 * 255 * int(layer.weight.abs().max()) < 2**15


def test_a_calibration_of_another_network_is_refused(layers):
    with pytest.raises(InputError, match="layer9"):
        quantise(layers, {"layer9": 1.0})
