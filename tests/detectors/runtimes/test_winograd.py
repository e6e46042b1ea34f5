import pytest
import torch
from torch import nn

from monai_dbt.detectors.runtimes.winograd import WinogradConv2d, with_winograd


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("size", [(1, 1), (4, 8), (5, 3), (6, 11), (15, 2)])
def test_equals_the_direct_convolution(size, bias):
    torch.manual_seed(0)
    direct, features = nn.Conv2d(5, 7, 3, padding=1, bias=bias), torch.randn(2, 5, *size)
    torch.testing.assert_close(WinogradConv2d(direct)(features), direct(features), atol=2e-5, rtol=0)


def test_only_wide_plain_convolutions_are_replaced():
    forms = [{}, {"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}]
    layers = nn.Sequential(*(nn.Conv2d(128, 128, 3, padding=1, **form) for form in forms), nn.Conv2d(8, 8, 3, 1, 1))
    assert [isinstance(layer, WinogradConv2d) for layer in with_winograd(layers)] == [True] + [False] * 5
