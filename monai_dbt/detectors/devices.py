"""The device on which networks train and predict, and the precision that suits it."""

import os

import torch

from monai_dbt.core.errors import InputError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device; by default this process's CUDA device where there is one, else the CPU.

    A CUDA device becomes PyTorch's current one, so that nothing is put on another card.

    Examples:
        >>> choose_device("cpu")
        device(type='cpu')
    """
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.") from None
    if device.type == "cpu":
        return device
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    if device.type != "cuda" or device.index >= torch.cuda.device_count():
        raise InputError(f"There is no device {name}: this machine has {torch.cuda.device_count()} CUDA devices.")
    _require_kernels(device)
    torch.cuda.set_device(device)
    return device


def reduced_precision(device: torch.device, on_cpu: bool = False) -> torch.dtype | None:
    """The type for mixed precision on a device. A CPU has one only with ``on_cpu`` and instructions for bfloat16."""
    if device.type != "cuda":
        return torch.bfloat16 if on_cpu and torch.cpu._is_avx512_bf16_supported() else None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def _require_kernels(device: torch.device) -> None:
    """PyTorch would fail at the first step, with a message about kernel images."""
    built = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    major, minor = torch.cuda.get_device_capability(device)
    if 10 * major + minor < min(built, default=0):
        raise InputError(
            f"This build of PyTorch does not support the {torch.cuda.get_device_name(device)}, whose compute "
            f"capability {major}.{minor} is below {min(built) / 10}. Install a build for CUDA 12.6, or use the CPU."
        )
