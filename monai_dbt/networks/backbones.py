"""Any timm feature extractor as the first part of a detector, and where its weights come from."""

import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import timm
import torch
from torch import Tensor, nn

from monai_dbt.core.errors import InputError, reading, unknown_name
from monai_dbt.core.files import checksum
from monai_dbt.networks.adapters import add_adapters
from monai_dbt.networks.spec import DINOV2_SMALL, STRIDES
from monai_dbt.networks.transformers import PlainTransformer, SimplePyramid, is_plain_transformer

BACKBONE_VARIABLE = "MONAI_DBT_BACKBONE"


class Pin(NamedTuple):
    """One version of ``model.safetensors`` in a timm model's repository on Hugging Face."""

    revision: str
    sha256: str


PINNED = {
    DINOV2_SMALL: Pin(
        "c04b5193082a8d5b0c4856c7937384a48136c5de", "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d"
    )
}


class Backbone(nn.Module):
    """Takes ``(B, 3, H, W)`` images to feature maps at strides 8, 16 and 32, whose widths it lists in ``channels``.

    A plain vision transformer has one stride only, so a simple pyramid makes the three maps from its tokens.

    Args:
        name: a timm model, such as ``resnet50.tv_in1k`` or ``vit_small_patch14_reg4_dinov2.lvd142m``.
        weights: ``imagenet`` for the model's published weights, which are downloaded once from Hugging Face; a local
            file of those weights; or ``random``.
        freeze_stem: do not train what comes before stride 8, such as a ResNet's stem and first stage. In a plain
            transformer, do not train the first third of the blocks.
        freeze_norm: keep the statistics of batch normalisation as they are.
        adapter_rank: freeze the rest as well, and train low-rank adapters of this rank in it.
        skip_air: in evaluation mode, a transformer of the ViT family computes only a sample of the air's tokens.

    Examples:
        >>> backbone = Backbone("test_vit", weights="random", adapter_rank=4)
        >>> [tuple(level.shape[2:]) for level in backbone(torch.zeros(1, 3, 64, 32))]
        [(8, 4), (4, 2), (2, 1)]
    """

    def __init__(
        self,
        name: str,
        weights: str = "imagenet",
        freeze_stem: bool = True,
        freeze_norm: bool = True,
        adapter_rank: int | None = None,
        skip_air: bool = False,
    ):
        super().__init__()
        self.body: Any
        self.pyramid: SimplePyramid | _OwnLevels
        if is_plain_transformer(name):
            self.body = PlainTransformer(_create(name, weights, dynamic_img_size=True), skip_air)
            self.pyramid = SimplePyramid(self.body.channels)
            if freeze_stem:
                self.body.freeze_stem()
        else:
            any_size = {"strict_img_size": False} if name.startswith(("swin_", "swinv2_")) else {}
            self.body = _create(name, weights, features_only=True, **any_size)
            self.pyramid = _OwnLevels(name, self.body)
            if freeze_stem and self.pyramid.indices[0] > 0:
                _freeze_up_to(self.body, self.body.feature_info.module_name(self.pyramid.indices[0] - 1))
        if adapter_rank:
            add_adapters(self.body, adapter_rank)
        self.channels, self.freeze_norm = self.pyramid.channels, freeze_norm
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.pyramid(self.body(images))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if self.freeze_norm and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self


class _OwnLevels(nn.Module):
    """Picks the three strides from the maps of a hierarchical model."""

    def __init__(self, name: str, body: Any):
        super().__init__()
        reductions, channels = body.feature_info.reduction(), body.feature_info.channels()
        last_at = {reduction: index for index, reduction in enumerate(reductions)}
        if not set(STRIDES) <= set(last_at):
            raise InputError(f"Backbone {name!r} has features at strides {reductions}, but {STRIDES} are needed.")
        self.indices = [last_at[stride] for stride in STRIDES]
        self.channels = [channels[index] for index in self.indices]
        self.channels_last = getattr(body, "output_fmt", None) == "NHWC"

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [features[i].permute(0, 3, 1, 2) if self.channels_last else features[i] for i in self.indices]


def _freeze_up_to(body: nn.Module, last: str) -> None:
    named = list(body.named_parameters())
    prefixes = (f"{last}.", f"{last.replace('.', '_')}.")  # timm flattens the names of some models.
    count = max((i + 1 for i, (name, _) in enumerate(named) if name.startswith(prefixes)), default=0)
    for _, parameter in named[:count]:
        parameter.requires_grad_(False)


def pinned_weights(name: str) -> Path:
    """The checked file of a backbone in ``PINNED``: the one that ``MONAI_DBT_BACKBONE`` names, or Hugging Face's."""
    if name not in PINNED:
        raise unknown_name("pinned backbone", name, PINNED)
    revision, sha256 = PINNED[name]
    remedy = (
        f"Download https://huggingface.co/timm/{name}/resolve/{revision}/model.safetensors on any machine, bring it "
        f"here, and set the environment variable {BACKBONE_VARIABLE} to its path."
    )
    if not (file := os.environ.get(BACKBONE_VARIABLE)):
        from huggingface_hub import hf_hub_download

        try:
            file = hf_hub_download(f"timm/{name}", "model.safetensors", revision=revision)
        except Exception as error:
            raise InputError(f"The backbone cannot be fetched ({type(error).__name__}).\n{remedy}") from error
    with reading(file):
        if checksum(Path(file)) != sha256:
            raise InputError(f"{file} is damaged, or is not the backbone {name}: its SHA-256 is wrong.\n{remedy}")
    return Path(file)


def _create(name: str, weights: str, **options: Any) -> Any:
    if ":" in name or not timm.is_model(name):  # A prefix such as hf-hub: would let a model file start a download.
        raise InputError(f"timm has no model {name!r}; timm.list_pretrained() gives the names.")
    if weights not in ("imagenet", "random") and not Path(weights).is_file():
        raise InputError(f"weights must be imagenet, random or a file of {name}'s weights; {weights} is no file.")
    overlay: dict[str, Any] | None = None if weights in ("imagenet", "random") else {"file": weights}
    if weights == "imagenet" and name in PINNED:
        from safetensors.torch import load_file  # timm would choose the format by the file's name.

        with torch.device("meta"):  # Random weights, which would be replaced at once, take a second to draw.
            model = timm.create_model(name, **options)
        model.load_state_dict(load_file(pinned_weights(name)), assign=True)
        return model
    try:
        with torch.device("cpu"):
            return timm.create_model(name, weights != "random", pretrained_cfg_overlay=overlay, **options)
    except Exception as error:
        if weights != "imagenet":
            raise InputError(f"Cannot build the backbone {name!r} with weights {weights}: {_cause(error)}") from error
        raise InputError(
            f"Cannot get the ImageNet weights of {name!r}: {_cause(error)}\n"
            f"Download model.safetensors from https://huggingface.co/timm/{name} and give its path as weights."
        ) from error


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]
