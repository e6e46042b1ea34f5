"""Say what an image file or folder is.

Only headers are read, and nothing is shown that identifies a patient.
"""

import argparse
import json
from pathlib import Path
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="an image file, a series folder or a PACS export")
    parser.add_argument("--json", action="store_true", help="print the facts as JSON")


def run(args: argparse.Namespace) -> int:
    from monai_dbt.io.facts import describe_file

    facts = describe_file(args.file)
    print(json.dumps(facts, indent=2) if args.json else "\n".join(_lines(facts)))
    return 0


def _lines(facts: dict[str, Any]) -> list[str]:
    if "shape" in facts:
        z, y, x = facts["spacing"]
        facts = facts | {
            "shape": "{} slices x {} rows x {} columns".format(*facts["shape"]),
            "spacing": f"{y:g} x {x:g} mm pixels ({facts['pixel_source']}), {z:g} mm slices ({facts['slice_source']})",
            "padding": facts["padding"] and "{:g} to {:g}".format(*facts["padding"]),
        }
    lines = [f"This is {facts['description']}."]
    for name, value in facts.items():
        if name not in ("kind", "description", "pixel_source", "slice_source") and value is not None:
            values = (
                value if isinstance(value, list) else [("yes" if value else "no") if isinstance(value, bool) else value]
            )
            lines += [f"  {name.replace('_', ' '):<17}{item}" for item in values]
    return lines
