"""Where networks run."""

import os

import torch

from monai_dbt.core.errors import InputError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device; by default this process's CUDA device where there is one, else the CPU."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.") from None
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    if device.type != "cpu" and (device.type != "cuda" or device.index >= torch.cuda.device_count()):
        raise InputError(f"There is no device {name}: this machine has {torch.cuda.device_count()} CUDA devices.")
    return device


def reduced_precision(device: torch.device) -> torch.dtype | None:
    """The type for mixed precision on a device; None on the CPU."""
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
