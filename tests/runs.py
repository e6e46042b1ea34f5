"""Overrides and commands for training runs that take seconds."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
SMALL_NETWORK = {"backbone": "lcnet_035", "channels": 16, "tower_depth": 1, "freeze_stem": False, "freeze_norm": False}
TINY = {
    "recipe": "compact",
    "weights": "random",
    "device": "cpu",
    "max_epochs": 2,
    "epoch_length": 3,
    "batch_size": 2,
    **{f"settings#{name}": value for name, value in SMALL_NETWORK.items()},
    "settings#bfloat16": False,
    "settings#crop": 64,
    "settings#pixel_mm": 1.0,
    "settings#val_interval": 1,
}


def options(overrides):
    return [str(word) for name, value in overrides.items() for word in (f"--{name}", value)]


def bundle_command(run_id, config, overrides, bundle="cunet"):
    config_file = ROOT / "bundles" / bundle / "configs" / f"{config}.json"
    return [sys.executable, "-m", "monai.bundle", "run", run_id, "--config_file", str(config_file), *options(overrides)]


def run_process(command, **kwargs):
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600, check=False, **kwargs)
