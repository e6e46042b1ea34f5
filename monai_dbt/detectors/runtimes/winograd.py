"""3 x 3 convolutions with a quarter of the multiplications (Lavin and Gray, 2016), for converted networks."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CHANNELS = range(128, 257)  # With fewer, the transforms eat the gain; with more, fetching the larger weights does.

# F(4, 3) at the points 0, 1, -1, 2, -2 and infinity.
_DATA = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_KERNEL = [[n / 24 for n in row] for row in [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]]
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


class WinogradConv2d(nn.Module):
    """A fixed 3 x 3 convolution of stride and padding 1, equal to the direct one but for rounding.

    Each 6 x 6 tile ``d`` gives 4 x 4 outputs ``A [sum over channels of (G g G^T) * (B d B^T)] A^T``: 36 products in
    place of 144. The sum is a 1 x 1 convolution in 36 groups, which OpenVINO runs near the processor's peak.
    """

    def __init__(self, convolution: nn.Conv2d):
        super().__init__()
        self.inputs, self.outputs, self.bias = convolution.in_channels, convolution.out_channels, convolution.bias
        weight = _on_both_axes(_KERNEL) @ convolution.weight.detach().reshape(-1, 9).T
        self.weight = nn.Buffer(weight.reshape(-1, self.inputs, 1, 1))
        self.spread, self.collect = nn.Buffer(_on_both_axes(_DATA)), nn.Buffer(_on_both_axes(_OUTPUT))

    def forward(self, features: Tensor) -> Tensor:
        batch, _, rows, columns = features.shape
        down, across = (rows + 3) // 4, (columns + 3) // 4
        padded = F.pad(features.permute(0, 2, 3, 1), (0, 0, 1, 4, 1, 4)).reshape(batch, -1, self.inputs)
        row, column = (4 * torch.arange(count)[:, None] + torch.arange(6) for count in (down, across))
        tiles = padded.index_select(1, (row[:, None, :, None] * (columns + 5) + column[:, None]).flatten())

        tiles = (self.spread @ tiles.reshape(-1, 36, self.inputs)).reshape(1, -1, 1, 36 * self.inputs)
        tiles = F.conv2d(tiles.permute(0, 3, 1, 2), self.weight, groups=36).permute(0, 2, 3, 1)
        tiles = (self.collect @ tiles.reshape(-1, 36, self.outputs)).reshape(batch, -1, self.outputs)

        row, column = torch.arange(rows)[:, None], torch.arange(columns)
        places = 16 * (row // 4 * across + column // 4) + row % 4 * 4 + column % 4
        result = tiles.index_select(1, places.flatten()).reshape(batch, rows, columns, self.outputs)
        return (result if self.bias is None else result + self.bias).permute(0, 3, 1, 2)


def with_winograd(network: nn.Module) -> nn.Module:
    """A copy in which every plain convolution that gains by it is replaced."""
    network = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
    for name, layer in list(network.named_modules()):
        if type(layer) is nn.Conv2d and layer.in_channels in CHANNELS and layer.out_channels in CHANNELS:
            form = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups, layer.padding_mode)
            if form == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros"):
                network.set_submodule(name, WinogradConv2d(layer))
    return network


def _on_both_axes(matrix: list[list[int]] | list[list[float]]) -> Tensor:
    one = torch.tensor(matrix, dtype=torch.float32)
    return torch.kron(one, one)
