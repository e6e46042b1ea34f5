"""A network's training run: its order of work, starting weights, optimiser, schedule and stored model."""

import logging
import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.core.splits import limit_normals, with_lesions
from monai_dbt.detectors.loading import load_detector
from monai_dbt.detectors.slicewise.detector import SlicewiseDetector
from monai_dbt.detectors.slicewise.model import network_tensors, stored_network
from monai_dbt.detectors.store import starter_folder, write_model
from monai_dbt.engines.distributed import join_processes, on_first
from monai_dbt.engines.evaluator import VolumeEvaluator
from monai_dbt.engines.handlers import ModelSelection
from monai_dbt.engines.trainer import try_network
from monai_dbt.engines.workflows.config import BundleConfig, as_path, running_config
from monai_dbt.engines.workflows.forecast import measure_pace
from monai_dbt.engines.workflows.recipes import Recipe
from monai_dbt.engines.workflows.recording import record_model, try_transforms
from monai_dbt.engines.workflows.run import TrainingRun, lineage
from monai_dbt.metrics.evaluation import Evaluation
from monai_dbt.networks.factory import as_detection_network, build_network
from monai_dbt.networks.spec import DINOV2_SMALL

LONG_RUN = 200  # steps and cases together
THRESHOLD_CASES = 16  # Without validation cases, the threshold comes from this many training cases with lesions.

logger = logging.getLogger(__name__)
_training = ContextVar("training", default=False)


def train_network() -> Evaluation:
    """Do the work of the CU-Net bundle's ``training`` with the entries of its config, and return the final score.

    Whatever could fail is tried before the run takes its folder or prepares a volume. ``run_bundle`` runs it.
    """
    with running_config("train.json") as config:
        config.refresh_code()
        if (as_path(config["bundle_root"]) / "models").exists():  # Built before now, it would be the trained one.
            config.rebuild_if_built("network_def")
        recipe, job, device = config["settings"], config["job"], config["torch_device"]
        join_processes(device)
        network = _seeded_network(config, job.seed)
        try_transforms(config)
        try_network(network, config["train#preprocessing"])
        facts, parent = record_model(config), config["parent"]
        if parent is None and recipe.from_starter:
            parent = _load_starter(network, config["weights"])
        summary = recipe.summary(facts.get("name"))
        print(summary, "Device:", device)
        config["validate#inferer"]
        job.settings = [job.settings, parent and parent.describe()["checksums"]]
        job.start(lambda: (config["train#cases"], config["validate#dataset"]))
        _announce(config)
        config["cache"].fill(config["validate#dataset"])
        config["train#trainer"].run()

        selection = config["selection"]
        facts |= lineage(job.trained_on, parent and parent.describe())
        if facts["trained_on"]["single_slices"] and not (parent and parent.preparation.context_mm is not None):
            facts["preparation"] = recipe.preparation.model_dump() | {"context_mm": None}  # It has seen no neighbours.
        facts["seen"] = sorted(job.seen | (parent.seen if parent else set()))
        if not selection.kept["threshold"]:
            facts["threshold"] = _training_threshold(config)
        on_first(store_network, network, recipe, selection, job, facts)
        return job.finish(config["device"], [summary])


def bundle_network(
    bundle_root: PathLike,
    recipe: Recipe | None = None,
    weights: PathLike = "imagenet",
    parent: SlicewiseDetector | None = None,
    trust_code: bool = False,
    **parts: Any,
) -> nn.Module:
    """A bundle's ``network_def``: in training a new network, and for MONAI's other tools the trained one.

    Args:
        recipe: describes the new network. Without it, a bundle that is not trained is an error.
        weights: the backbone's starting weights; see ``Backbone``.
        parent: the model that training starts from, which makes ``weights`` needless.
        trust_code: see ``load_detector``.
        parts: a ``backbone``, ``neck`` or ``head`` of your own; see ``build_network``.

    Examples:
        >>> bundle_network("model").training
        False
    """
    root = as_path(bundle_root)
    if not _training.get():
        if recipe is None or (root / "models" / "model.json").exists():
            return stored_network(root, trust_code)
        warnings.warn(f"network_def is not trained: bundle_root, {root.resolve()}, holds no model.", stacklevel=2)
    assert recipe is not None
    return build_network(recipe.network, "random" if parent else str(weights), **parts)


def parent_model(init_from: PathLike | None, trust_code: bool = False) -> SlicewiseDetector | None:
    """The trained network that a run starts from, if ``init_from`` names one.

    Examples:
        >>> parent_model("model").describe()["model"]
        'cunet (lcnet_035)'
    """
    if init_from is None:
        return None
    parent = load_detector(as_path(init_from), "cpu", trust_code, runtime="eager")
    if not isinstance(parent, SlicewiseDetector):
        raise InputError(f"{init_from} holds no network.")
    return parent


def training_network(
    network_def: nn.Module,
    loss: Any = None,
    parent: SlicewiseDetector | None = None,
    device: torch.device | str = "cpu",
) -> nn.Module:
    """The network as it is trained: with its loss, with the weights of ``parent``, and on its device.

    Examples:
        >>> from monai_dbt.losses import CUNetLoss
        >>> network = build_network(backbone="lcnet_035", weights="random")
        >>> training_network(network, CUNetLoss(box=2.0)).criterion.box
        2.0
    """
    network = as_detection_network(network_def)
    if parent is not None:
        given = network_tensors(parent.networks[0])
        shapes = [{name: each.shape for name, each in tensors.items()} for tensors in (given, network_tensors(network))]
        if differing := sorted(shapes[0].items() ^ shapes[1].items()):
            raise InputError(
                f"init_from holds another network than this run's: it is {parent.describe()['model']}, and they differ "
                f"in {differing[0][0]}. Leave out architecture, backbone and bins, or give the same overlay."
            )
        network.load_state_dict(given, strict=False)
    if loss is not None:
        if not hasattr(network, "criterion"):
            raise InputError(f"{type(network).__name__} computes its own loss, so the config's would not be used.")
        del network.criterion  # A plain function can then take a module's place.
        network.criterion = loss
    return network.to(device, memory_format=torch.channels_last)


def initial_network(
    recipe: Recipe,
    weights: PathLike = "imagenet",
    init_from: PathLike | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> nn.Module:
    """A recipe's network before training: all of the model ``init_from``, or a seeded one on a backbone's ``weights``.

    Examples:
        >>> from monai_dbt.engines import make_recipe
        >>> initial_network(make_recipe("compact", backbone="lcnet_035"), weights="random").training
        True
    """
    parent = parent_model(init_from)
    torch.manual_seed(seed)
    return training_network(build_network(recipe.network, "random" if parent else str(weights)), None, parent, device)


def make_optimizer(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """SGD with momentum 0.9, or AdamW, with the backbone in a group of its own.

    Examples:
        >>> from monai_dbt.engines import make_recipe
        >>> type(make_optimizer(nn.Linear(1, 1), make_recipe("paper"))).__name__
        'SGD'
    """
    trained = {name: each for name, each in network.named_parameters() if each.requires_grad}
    backbone = [trained.pop(name) for name in list(trained) if name.startswith("backbone.")]
    groups: list[dict[str, Any]] = [
        {"params": list(trained.values())},
        {"params": backbone, "lr": recipe.learning_rate * recipe.backbone_rate},
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, recipe.learning_rate, momentum=0.9, weight_decay=recipe.weight_decay)
    return torch.optim.AdamW(groups, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)


def make_scheduler(optimizer: torch.optim.Optimizer, recipe: Recipe, steps_per_epoch: int) -> LambdaLR:
    """A schedule to step after every batch.

    ``step`` is MMDetection's for FCOS: a third of the rate while warming up, and a tenth from two thirds of the
    epochs on (after 30 of 45). ``cosine`` rises in a line while warming up and falls to zero by the end.

    Examples:
        >>> from monai_dbt.engines import make_recipe
        >>> recipe = make_recipe("paper", learning_rate=3.0)
        >>> make_scheduler(make_optimizer(nn.Linear(1, 1), recipe), recipe, 100).get_last_lr()
        [1.0, 1.0]
    """
    total = steps_per_epoch * recipe.max_epochs
    drop = steps_per_epoch * math.ceil(2 * recipe.max_epochs / 3)

    def share(step: int) -> float:
        if recipe.schedule == "step":
            return (1 / 3 if step < recipe.warmup_steps else 1) * (0.1 if step >= drop else 1)
        return (
            min((step + 1) / (min(recipe.warmup_steps, total // 4) + 1), 1) * (1 + math.cos(math.pi * step / total)) / 2
        )

    return LambdaLR(optimizer, share)


def store_network(
    network: nn.Module,
    recipe: Recipe,
    selection: ModelSelection,
    run: TrainingRun,
    facts: Mapping[str, Any] | None = None,
) -> None:
    """Write a finished run's model, with its operating threshold, how it was trained, and any further ``facts``."""
    tensors = network_tensors(network)
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(
            "The last step made weights that are not finite, so no model was written. Lower learning_rate."
        )
    training = recipe.model_dump(mode="json", exclude={"network", "preparation", "inference"})
    about = {
        "threshold": selection.kept["threshold"],
        "trained_on": run.trained_on,
        "training": training | {"seed": run.seed, "kept_epoch": selection.kept["epoch"]},
    }
    write_model(run.models_dir, recipe.description() | about | dict(facts or {}), tensors)


def calibrate_model(*_: Any) -> None:
    """Does nothing. The training config inside every bundle of format version 1 calls it.

    Examples:
        >>> calibrate_model("model")
    """


def _announce(config: BundleConfig) -> None:
    """Say how long a long run will take. Its trial would be much of a short one."""
    recipe, cases, validation = config["settings"], config["train#cases"], config["validate#dataset"]
    steps = recipe.max_epochs * recipe.steps(int((~cases.lesions["ignore"]).sum()))
    if steps + len(cases) + len(scored := config["job"].splits.scored) < LONG_RUN:
        return
    validated = len(validation) * -(-recipe.max_epochs // recipe.val_interval) or min(2 * THRESHOLD_CASES, len(cases))
    with suppress(InputError, torch.OutOfMemoryError):  # The run itself then names the case or the remedy.
        pace = measure_pace(
            config["validate#inferer"], config["train#preprocessing"], recipe.batch_size, next(iter(cases))
        )
        logger.info(pace.forecast(len(config["cache"].missing([*cases, *validation])), steps, validated, len(scored)))


def _seeded_network(config: BundleConfig, seed: int) -> nn.Module:
    config["parent"]  # Building it draws random numbers.
    torch.manual_seed(seed)
    token = _training.set(True)
    try:
        config["network_def"], config["loss"]
        if config["network_def"] not in (network := config["network"], getattr(network, "body", None)):
            raise InputError("A model records network_def, so replace that entry and not network.")
        return network
    finally:
        _training.reset(token)


def _load_starter(network: nn.Module, weights: PathLike) -> SlicewiseDetector | None:
    """Give a network on the starter's backbone every tensor of the starter that fits it, and return the starter."""
    on_dinov2 = getattr(getattr(network, "spec", None), "backbone", None) == DINOV2_SMALL and weights == "imagenet"
    starter = parent_model(starter_folder()) if on_dinov2 else None
    own, given = network_tensors(network), network_tensors(starter.networks[0]) if starter else {}
    fitting = {name: each for name, each in given.items() if name in own and own[name].shape == each.shape}
    if not fitting or any(name.startswith("backbone.") for name in given.keys() - fitting.keys()):
        logger.warning("This run has its own backbone or weights, so it does not start from the starter.")
        return None
    new = sorted({name.partition(".")[0] for name in own.keys() - fitting.keys()})
    logger.info(f"Training starts from the starter{', with new layers in: ' * bool(new)}{', '.join(new)}.")
    network.load_state_dict(fitting, strict=False)
    return starter


def _training_threshold(config: BundleConfig) -> dict[str, Any] | None:
    """The cases that are scored choose nothing, so a run without others takes some of those that it trained on."""
    cases, job = config["train#cases"], config["job"]
    diseased, names = with_lesions(cases), cases.cases["case"]
    some = names[diseased].sample(frac=1, random_state=0)[:THRESHOLD_CASES]
    chosen = limit_normals(cases.select([*some, *names[~diseased]]), 1)
    evaluator = VolumeEvaluator(config["validate#inferer"], chosen, job.rule)
    evaluator.run()
    return evaluator.threshold and evaluator.threshold | {"split": "train"}
