"""What a model's shortcuts cost in mean sensitivity: python benchmarks/fast_cost.py OUT [--model MODEL] [--cases N]

On simulated volumes that chose nothing, it compares the model's own way with a look at every slice and every token in
float32. With --fast, a model that has no shortcuts of its own is given them.
"""

import argparse
from pathlib import Path

from starter import UNSEEN

from monai_dbt import data, engines, load_detector, metrics
from monai_dbt.detectors import SlicewiseDetector


def every_slice(model: str) -> SlicewiseDetector:
    own = load_detector(model, runtime="eager")
    own.networks[0].backbone.body.skip_air = False
    inference = own.inference.model_copy(update={"step_mm": 0.0, "coarse_mm": 0.0, "bfloat16": False})
    about = own.describe() | {"model": "every slice"}
    return SlicewiseDetector(
        own.networks, own.preparation.model_copy(update={"reduced": False}), inference, about=about
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--cases", type=int, default=UNSEEN["cases"])
    parser.add_argument("--fast", action="store_true")
    args = parser.parse_args()
    dataset = data.simulate_cohort(args.out / "unseen", **UNSEEN | {"cases": args.cases})
    detectors = {"every-slice": every_slice(args.model), "own-way": load_detector(args.model, fast=args.fast)}
    results = {name: engines.predict_cases(each, list(dataset), args.out / name) for name, each in detectors.items()}

    comparison = metrics.compare(dataset, results)
    print(f"{len(dataset)} volumes, {len(dataset.lesions)} masses, centre rule")
    for name, evaluation in comparison.evaluations.items():
        print(f"{name}: mean sensitivity {evaluation.mean_sensitivity:.3f} at {evaluation.fps} per volume")
    change = comparison.differences().set_index("figure").loc["mean_sensitivity"]
    print(f"Change: {change['value']:+.3f} (95% interval {change['low']:+.3f} to {change['high']:+.3f})")


if __name__ == "__main__":
    main()
