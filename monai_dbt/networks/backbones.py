"""Any timm feature extractor as the first part of a detector."""

from pathlib import Path
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

from monai_dbt.core.errors import InputError
from monai_dbt.networks.spec import STRIDES


class Backbone(nn.Module):
    """``(B, 3, H, W)`` images to feature maps at strides 8, 16 and 32, with ``channels`` channels.

    Args:
        name: a timm model, such as ``resnet50.tv_in1k``.
        weights: ``imagenet`` (downloaded once from Hugging Face), a local file of that model's weights, or ``random``.
        freeze_stem: do not train what comes before stride 8: a ResNet's stem and first stage.
        freeze_norm: keep the statistics of batch normalisation as they are.
    """

    def __init__(self, name: str, weights: str = "imagenet", freeze_stem: bool = True, freeze_norm: bool = True):
        super().__init__()
        self.body = _create(name, weights)
        reductions, channels = self.body.feature_info.reduction(), self.body.feature_info.channels()
        last_at = {reduction: index for index, reduction in enumerate(reductions)}
        if not set(STRIDES) <= set(last_at):
            raise InputError(f"Backbone {name!r} has features at strides {reductions}, but {STRIDES} are needed.")
        self.indices = [last_at[stride] for stride in STRIDES]
        self.channels = [channels[index] for index in self.indices]
        self.channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        self.freeze_norm = freeze_norm
        if freeze_stem and self.indices[0] > 0:
            self._freeze_up_to(self.body.feature_info.module_name(self.indices[0] - 1))
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.body(images)
        return [features[i].permute(0, 3, 1, 2) if self.channels_last else features[i] for i in self.indices]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if self.freeze_norm and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def _freeze_up_to(self, last: str) -> None:
        named = list(self.body.named_parameters())
        prefixes = (f"{last}.", f"{last.replace('.', '_')}.")  # timm flattens the names of some models.
        count = max((i + 1 for i, (name, _) in enumerate(named) if name.startswith(prefixes)), default=0)
        for _, parameter in named[:count]:
            parameter.requires_grad_(False)


def _create(name: str, weights: str) -> Any:
    if ":" in name or not timm.is_model(name):  # A prefix such as hf-hub: would let a model file start a download.
        raise InputError(f"timm has no model {name!r}; timm.list_pretrained() gives the names.")
    if weights not in ("imagenet", "random") and not Path(weights).is_file():
        raise InputError(f"--weights must be imagenet, random or a file of {name}'s weights; {weights} is no file.")
    overlay = None if weights in ("imagenet", "random") else {"file": weights}
    try:
        with torch.device("cpu"):
            return timm.create_model(name, weights != "random", pretrained_cfg_overlay=overlay, features_only=True)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        if weights != "imagenet":
            raise InputError(f"Cannot build the backbone {name!r} with weights {weights}: {cause}") from error
        raise InputError(
            f"Cannot get the ImageNet weights of {name!r}: {cause}\n"
            f"Download model.safetensors from https://huggingface.co/timm/{name} and pass it as --weights FILE."
        ) from error
