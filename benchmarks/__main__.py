"""``python -m benchmarks [NAME ...]`` prints Markdown tables."""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks import interfaces, parts, pictures, segmentation, training
from benchmarks.timing import Contest, Setting, measure, measure_in_turns

TARGETS: dict[Callable[[Setting], Contest], float] = {
    parts.patches: 10,
    parts.patches_at_our_rates: 10,
    parts.read_and_resample: 3,
    parts.read_and_resample_uncompressed: 3,
    parts.cube_symmetry: 2,
    parts.non_maximum_suppression: 20,
    parts.anchor_targets: 5,
    parts.whole_scan: 2,
    training.detection_epoch: 2.5,
    pictures.classification_epoch: 2,
    pictures.classification_prediction: 2,
    pictures.grading_epoch: 2,
    pictures.grading_prediction: 2,
    segmentation.segmentation_epoch: 2,
    segmentation.segmentation_scan: 2,
    training.mgiml_step: 3,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the benchmarks whose name has one of these in it")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--amp", action="store_true", help="bf16 on both sides")
    parser.add_argument("--inputs", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--seconds", type=float, default=6, help="to spend on timing each side")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| work | input | ours, s | stock, s | ratio | target | ours, MB | stock, MB |\n" + "|---" * 8 + "|")
    for work in (*TARGETS, interfaces.transforms_and_losses, interfaces.predictors, interfaces.commands):
        if arguments.names and not any(name in work.__name__ for name in arguments.names):
            continue
        for size in ["small"] if work in (interfaces.predictors, interfaces.commands) else arguments.inputs:
            with tempfile.TemporaryDirectory() as folder:
                torch.manual_seed(0)
                made = work(Setting(size == "large", arguments.device, arguments.amp, Path(folder)))
                if not isinstance(made, Contest):
                    for name, call in made:
                        print(
                            f"| {name} | {size} | {measure(call, arguments.device, 0.5).seconds:.3g} |" + " |" * 5,
                            flush=True,
                        )
                    continue
                ours, stock = measure_in_turns([made.ours, made.stock], arguments.device, arguments.seconds)
                made.check(ours.result, stock.result)
                figures = (
                    f"{ours.seconds:.3g} | {stock.seconds:.3g} | {stock.seconds / ours.seconds:.1f}x | {TARGETS[work]}x"
                )
                memory = f"{ours.megabytes:.0f} | {stock.megabytes:.0f}"
                print(f"| {work.__name__.replace('_', ' ')} | {size} | {figures} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
