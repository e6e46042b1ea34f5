"""8-bit arithmetic for a backbone's convolutions: the ranges of their inputs, and the layers that round to them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_dbt.core.errors import InputError


class QuantisedConv2d(nn.Module):
    """A convolution whose input is rounded to 256 steps from 0 to ``limit``, and its weights to 127 in each channel.

    Weights leave one bit unused, because processors without VNNI add two products in 16 bits, which would saturate.
    In torch it only imitates the rounding; OpenVINO turns it into integer arithmetic.
    """

    def __init__(self, convolution: nn.Conv2d, limit: float):
        super().__init__()
        self.step, self.bias = limit / 255, convolution.bias
        self.form = {name: getattr(convolution, name) for name in ("stride", "padding", "dilation")}
        steps = convolution.weight.detach().abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / 63
        self.weight = nn.Buffer(_rounded(convolution.weight.detach() / steps).to(torch.int8))
        self.weight_steps = nn.Buffer(steps)

    def forward(self, features: Tensor) -> Tensor:
        features = torch.fake_quantize_per_tensor_affine(features, self.step, 0, 0, 255)
        return F.conv2d(features, self.weight.float() * self.weight_steps, self.bias, **self.form)


def measure_limits(backbone: nn.Module, images: Iterable[Tensor]) -> dict[str, float]:
    """The mean over ``images`` of the largest input, for each convolution whose input is never negative."""
    ranges: dict[str, list[Tensor]] = defaultdict(list)

    def record(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        ranges[name].append(torch.stack(inputs[0].aminmax()))

    hooks = [layer.register_forward_pre_hook(partial(record, name)) for name, layer in _convolutions(backbone).items()]
    try:
        with torch.inference_mode():
            for image in images:
                backbone(image)
                if all(each[0][0] < 0 for each in ranges.values()):  # No layer can qualify any more.
                    break
    finally:
        for hook in hooks:
            hook.remove()
    seen = {name: torch.stack(each).T for name, each in ranges.items()}
    return {name: float(high.mean()) for name, (low, high) in seen.items() if low.min() >= 0 and high.max() > 0}


def quantise(backbone: nn.Module, limits: Mapping[str, float]) -> None:
    """Replace, in place, the convolutions that ``measure_limits`` named."""
    layers = _convolutions(backbone)
    for name, limit in limits.items():
        if name not in layers:
            raise InputError(f"The model's calibration names {name!r:.80}, which it lacks. Run monai-dbt calibrate.")
        backbone.set_submodule(name, QuantisedConv2d(layers[name], limit))


def _rounded(weights: Tensor) -> Tensor:
    """Whole numbers whose errors cancel within each kernel, or each filter of 1 x 1 kernels (SQuant, Guo et al. 2022).

    Neighbouring inputs are alike and positive, so it is the sum of the errors that shows in the output.
    """
    exact = weights.flatten(2 if weights[0, 0].numel() > 1 else 1)
    errors = exact - exact.round()
    lacking = errors.sum(-1, keepdim=True).round()
    turn = (-errors * lacking.sign()).argsort(-1).argsort(-1)
    return (exact.round() + lacking.sign() * (turn < lacking.abs())).reshape(weights.shape)


def _convolutions(backbone: nn.Module) -> dict[str, nn.Conv2d]:
    """The plain ones, but for the first, which sees the image, and for adapters, which conversion merges."""
    plain = {name: layer for name, layer in backbone.named_modules() if type(layer) is nn.Conv2d}
    return {
        name: layer
        for name, layer in plain.items()
        if layer.groups == 1 and layer.in_channels > 3 and layer.padding_mode == "zeros" and ".adapter." not in name
    }
