"""Low-rank adapters (Hu et al. 2021): a few trained numbers that steer a frozen network."""

import copy
import math

import torch
from torch import Tensor, nn

Layer = nn.Linear | nn.Conv2d


class LowRankAdapter(nn.Module):
    """Adds ``up(down(x))`` to the output of one layer. ``up`` starts at zero, so the layer starts unchanged."""

    def __init__(self, layer: Layer, rank: int):
        super().__init__()
        self.down: Layer
        self.up: Layer
        if isinstance(layer, nn.Linear):
            self.down = nn.Linear(layer.in_features, rank, bias=False)
            self.up = nn.Linear(rank, layer.out_features, bias=False)
        else:
            names = ("kernel_size", "stride", "padding", "dilation", "padding_mode")
            self.down = nn.Conv2d(layer.in_channels, rank, bias=False, **{name: getattr(layer, name) for name in names})
            self.up = nn.Conv2d(rank, layer.out_channels, 1, bias=False)
        nn.init.normal_(self.down.weight, std=1 / math.sqrt(3 * self.down.weight[0].numel()))
        nn.init.zeros_(self.up.weight)
        self.to(layer.weight)
        self.hook = layer.register_forward_hook(_adapt)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.up(self.down(inputs))


def _adapt(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output + layer.get_submodule("adapter")(inputs[0])


def add_adapters(network: nn.Module, rank: int) -> None:
    """Freeze a network, and give an adapter to each linear layer and ungrouped convolution that was trainable.

    Args:
        network: any module, which is changed in place. Layers that are already frozen get no adapter.
        rank: the number of channels between the two halves of an adapter.

    Examples:
        >>> import torch
        >>> layer = torch.nn.Linear(100, 100)
        >>> add_adapters(layer, rank=4)
        >>> sum(each.numel() for each in layer.parameters() if each.requires_grad)
        800
    """
    layers = [each for each in network.modules() if isinstance(each, Layer) and _adaptable(each)]
    network.requires_grad_(False)
    for layer in layers:
        layer.adapter = LowRankAdapter(layer, rank)


def _adaptable(layer: Layer) -> bool:
    """A subclass that pads or standardises in its own ``forward`` could not take the adapter into its weights."""
    plain = type(layer).forward in (nn.Linear.forward, nn.Conv2d.forward)
    return plain and layer.weight.requires_grad and getattr(layer, "groups", 1) == 1


@torch.no_grad()
def merge_adapters(network: nn.Module) -> None:
    """Add each adapter into its layer's weights and remove it. The output stays the same, and comes sooner.

    Examples:
        >>> import torch
        >>> layer = torch.nn.Linear(100, 100)
        >>> add_adapters(layer, rank=4)
        >>> merge_adapters(layer)
        >>> list(layer.state_dict())
        ['weight', 'bias']
    """
    for layer in list(network.modules()):
        if isinstance(layer, Layer) and isinstance(adapter := getattr(layer, "adapter", None), LowRankAdapter):
            change = (adapter.up.weight.flatten(1) @ adapter.down.weight.flatten(1)).view(layer.weight.shape)
            layer.weight = nn.Parameter(layer.weight + change, layer.weight.requires_grad)
            adapter.hook.remove()
            del layer.adapter


def merged_view[Network: nn.Module](network: Network) -> Network:
    """The network with its adapters merged. It stays as it is, and shares all weights that had no adapter."""
    if not any(isinstance(each, LowRankAdapter) for each in network.modules()):
        return network
    merge_adapters(view := copy.deepcopy(network, {id(each): each for each in network.parameters()}))
    return view
