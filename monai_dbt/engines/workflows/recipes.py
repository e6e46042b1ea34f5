"""Named sets of training settings."""

import math
from typing import Any, Literal

from pydantic import Field

from monai_dbt.core.errors import unknown_name
from monai_dbt.core.settings import Settings
from monai_dbt.core.volume import WINDOW_RULE
from monai_dbt.data.preparation import Preparation
from monai_dbt.networks.spec import DINOV2_SMALL, NetworkSpec
from monai_dbt.transforms.candidates import Inference


class Recipe(Settings):
    """A model's settings and how it is trained. The defaults, here and in the three parts, are the paper's.

    Examples:
        >>> make_recipe("paper").summary()
        'Recipe paper: cunet (resnet50.tv_in1k), 45 epochs.'
    """

    name: str
    network: NetworkSpec
    preparation: Preparation
    inference: Inference

    from_starter: bool = False  #: start from the model that ships, unless the run has another backbone or other weights

    crop: int | None = Field(None, ge=32, le=2048, multiple_of=32)  #: the side of a sample; None takes whole slices
    zoom: float = Field(1.0, ge=1, le=4)
    degrees: float = Field(0.0, ge=0, le=180)
    transpose: bool = False
    tone: float = Field(0.0, ge=0, lt=1)  #: the most that contrast and brightness change, in tissue deviations
    negatives: float = Field(0.0, ge=0, lt=1)  #: the share of samples from any slice of any case
    off_centre: bool = False
    normals: float = Field(0.0, ge=0)  #: normal cases used in training for each case with lesions

    optimizer: Literal["sgd", "adamw"] = "sgd"
    learning_rate: float = Field(1e-3, gt=0)
    backbone_rate: float = Field(1.0, ge=0)  #: the backbone's share of the learning rate
    weight_decay: float = Field(1e-4, ge=0)
    schedule: Literal["step", "cosine"] = "step"  #: ``step`` falls to a tenth after two thirds of the epochs
    warmup_steps: int = Field(500, ge=0)
    clip_norm: float = Field(35.0, gt=0)
    batch_size: int = Field(4, ge=1)
    epoch_length: int | None = Field(None, ge=1)  #: in steps; None shows each lesion once
    max_epochs: int = Field(45, ge=1)
    val_interval: int = Field(1, ge=1)
    patience: int | None = Field(10, ge=1)  #: validations without gain before stopping; None keeps the last epoch

    def summary(self, model: str | None = None) -> str:
        """One sentence for logs and reports. ``model`` names a network that is not the recipe's own."""
        model = model or f"{self.network.architecture} ({self.network.backbone})"
        return f"Recipe {self.name}: {model}, {self.max_epochs} epoch{'s' * (self.max_epochs > 1)}."

    def description(self) -> dict[str, Any]:
        """The part of ``model.json`` that says what the network is and how it is run."""
        return {"detector": "network", "window": WINDOW_RULE, **self.model_dump(mode="json", include=set(_PARTS))}

    def least_steps(self) -> float:
        """The steps before which patience does not count: a warm-up, or the whole of a cosine schedule."""
        return math.inf if self.schedule == "cosine" else self.warmup_steps

    def steps(self, lesions: int) -> int:
        """The steps of one epoch."""
        return self.epoch_length or -(-lesions // self.batch_size)


_IMPROVED = {
    "reduced": True,
    "bfloat16": True,
    "group_norm": False,
    "top_down": True,
    "centre_radius": 1.5,
    "context_mm": 4.0,
    "merge": "fusion",
    "flips": True,
    "peak_share": 0.85,
    "zoom": 1.5,
    "degrees": 30.0,
    "transpose": True,
    "tone": 0.25,
    "negatives": 0.35,
    "off_centre": True,
    "normals": 2.0,
    "optimizer": "adamw",
    "weight_decay": 0.05,
    "schedule": "cosine",
    "clip_norm": 5.0,
    "backbone_rate": 0.3,
}
_STARTER = (
    _IMPROVED
    | {"backbone": DINOV2_SMALL, "adapter_rank": 16, "channels": 64, "tower_depth": 1}
    | {"size": (896, 736), "pixel_mm": 0.35, "context_mm": None}
    | {"step_mm": 2.0, "coarse_mm": 4.5, "skip_air": True}
    | {"crop": 224, "degrees": 180.0, "batch_size": 4, "clip_norm": 1.0, "patience": None}
)
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {"separate_peaks": False, "density_on_maps": True, "density_per_positive": True, "reduced": True},
    "default": _STARTER
    | {"from_starter": True, "learning_rate": 5e-4, "backbone_rate": 0.6, "warmup_steps": 40}
    | {"max_epochs": 20, "val_interval": 20},
    "compact": _IMPROVED
    | {"backbone": "convnext_atto.d2_in1k", "channels": 64, "tower_depth": 2}
    | {"size": (768, 640), "pixel_mm": 0.4, "crop": 192, "batch_size": 4, "step_mm": 2.0}
    | {"learning_rate": 7e-4, "backbone_rate": 0.2, "warmup_steps": 60}
    | {"epoch_length": 150, "max_epochs": 10, "val_interval": 10, "patience": None},
    "starter": _STARTER
    | {"negatives": 0.6, "learning_rate": 8e-4, "backbone_rate": 0.6, "warmup_steps": 100}
    | {"epoch_length": 100, "max_epochs": 18, "val_interval": 18},
}
_PARTS: dict[str, type[Settings]] = {"network": NetworkSpec, "preparation": Preparation, "inference": Inference}


def make_recipe(name: str | None = None, demonstration: bool = False, parent: Any = None, **changes: Any) -> Recipe:
    """A recipe with any of its values, or those of its three parts, changed.

    A change to None leaves the recipe's value; the text ``"none"`` sets it to None. Without a name the recipe is
    ``default``, or ``compact`` for the ``demonstration`` of a stored bundle of format version 1. The network of
    ``parent``, a detector that training starts from, takes the place of the recipe's. Without a name, so does the way
    in which it prepares volumes.

    Examples:
        >>> make_recipe("compact", architecture="fcos", max_epochs=2).network.architecture
        'fcos'
    """
    inherited = dict(getattr(parent and parent.networks[0], "spec", {}))
    if parent and not name:
        inherited |= parent.preparation.model_dump(exclude={"robust", "reduced"})
    name = name or ("compact" if demonstration else "default")
    if name not in RECIPES:
        raise unknown_name("recipe", name, RECIPES)
    values = RECIPES[name] | inherited | {k: None if v == "none" else v for k, v in changes.items() if v is not None}
    known = set(Recipe.model_fields).union(*(part.model_fields for part in _PARTS.values())) - {"name", *_PARTS}
    if stray := sorted(set(values) - known):
        raise unknown_name("setting", stray[0], known)
    parts = {
        key: model.checked({field: values.pop(field) for field in model.model_fields if field in values})
        for key, model in _PARTS.items()
    }
    return Recipe.checked({"name": name, **parts, **values})
