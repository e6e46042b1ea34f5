"""Plain vision transformers, whose tokens have one size, as the source of a feature pyramid."""

from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_dbt.networks.spec import STRIDES

PATCH = STRIDES[1]  # The pixels of the canvas that become one token, whatever the transformer's own patch size.
WIDTH = 128  # The channels of the simple pyramid.
_FEW_TOKENS = 400  # For so few, a CPU trains faster without fused attention than with it.


def is_plain_transformer(name: str) -> bool:
    """Whether a timm model belongs to the families of ViT, DeiT and EVA."""
    return timm.models.is_model_in_modules(name.partition(".")[0], ["vision_transformer", "deit", "eva"])


class PlainTransformer(nn.Module):
    """A timm vision transformer that gives one map at stride 16 for an image of any size.

    The map joins the normalised tokens at a half, at three quarters and at the end of the depth. The image is resized
    so that 16 pixels fill one patch, so a patch of 14 needs nothing from the rest of the network.
    """

    def __init__(self, model: Any):
        super().__init__()
        depth = len(model.blocks)
        self.model, self.indices = model, sorted({max(depth * quarters // 4 - 1, 0) for quarters in (2, 3, 4)})
        self.channels = len(self.indices) * model.embed_dim
        model.prune_intermediate_layers(self.indices, prune_norm=True)
        self._attentions = [each for each in model.modules() if getattr(each, "fused_attn", False)]

    def freeze_stem(self) -> None:
        """Train only the last two thirds of the blocks."""
        self.model.requires_grad_(False)
        self.model.blocks[len(self.model.blocks) // 3 :].requires_grad_(True)

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = images.shape[2] // PATCH, images.shape[3] // PATCH
        patch = self.model.patch_embed.patch_size
        if tuple(patch) != (PATCH, PATCH):
            images = F.interpolate(images, (rows * patch[0], columns * patch[1]), mode="bilinear")
        for attention in self._attentions:
            attention.fused_attn = not (self.training and images.is_cpu and rows * columns <= _FEW_TOKENS)
        blocks = self.model.forward_intermediates(images, self.indices, output_fmt="NLC", intermediates_only=True)
        tokens = torch.cat([F.layer_norm(each, (self.model.embed_dim,)) for each in blocks], -1)
        return tokens.reshape(-1, rows, columns, self.channels).permute(0, 3, 1, 2)


class SimplePyramid(nn.Module):
    """ViTDet's way (Li et al. 2022) from one map at stride 16 to three at strides 8, 16 and 32."""

    def __init__(self, in_channels: int):
        super().__init__()
        self.join, self.finer = nn.Conv2d(in_channels, WIDTH, 1), nn.ConvTranspose2d(WIDTH, WIDTH // 2, 2, stride=2)
        self.channels = [WIDTH // 2, WIDTH, WIDTH]

    def forward(self, features: Tensor) -> list[Tensor]:
        middle = F.gelu(self.join(features))
        return [self.finer(middle), middle, F.max_pool2d(middle, 2)]
