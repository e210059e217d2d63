"""The ``monai-ssl`` command line."""

import argparse
import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from monai_ssl_plugin.errors import InputError

NAME_HELP = "a bundle's name, its first word (such as focalmix), or its job"
JOBS_HELP = "runs at a time, which share the cores (default: %(default)s)"
TRAINING_KEYS = "Any other --KEY VALUE is a key of the bundle's train.yaml, such as --size or --frame."


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="monai-ssl",
        description="Semi-supervised learning for MONAI. Train and predict with `python -m monai.bundle run`.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)

    add = command("bundle", "print an installed bundle's folder, or copy it").add_argument
    add("name", metavar="NAME", help=NAME_HELP)
    add("dest", metavar="DEST", nargs="?", type=Path, help="a new or empty folder for the copy")

    add = command("generate", "write a small made-up data set, to try things on").add_argument
    add("name", metavar="NAME", help=NAME_HELP)
    add("dest", metavar="DEST", type=Path, help="a new or empty folder")

    add = command("check", "list a data set's problems, print its counts and plan, draw it", TRAINING_KEYS).add_argument
    add("data", metavar="DATA", type=Path)
    add("--bundle", metavar="NAME", help="by default, the one that the data's layout suggests")
    add("--output", type=Path, default=Path("check.html"), help="the page of overlays (default: %(default)s)")

    add = command("label-first", "with no label at all, say which cases to label first").add_argument
    add("data", metavar="DATA", type=Path)
    add("--output", type=Path, default=Path("label_first.csv"), help="default: %(default)s")
    add("--pretrained", default="true", help="compare 2D pictures by DINOv2: true (default), false, or its weights")

    add = command("score", "score detections as LUNA16 does, and print JSON").add_argument
    add("predictions", metavar="PREDICTIONS", type=Path)
    add("--annotations", required=True, type=Path)
    add("--excluded", type=Path, help="findings that count neither way")
    add("--scans", type=Path, help="the scans to score, one id per line (default: those in either table)")

    add = command("compare", "did the unlabeled data help? Train a baseline and methods", TRAINING_KEYS).add_argument
    add("name", metavar="NAME", help=NAME_HELP)
    add("data", metavar="DATA", type=Path)
    add("out", metavar="OUT", type=Path, help="the same command on the same folder resumes")
    add("--methods", nargs="*", default=["auto"], metavar="METHOD", help="default: auto")
    add("--seeds", type=int, default=3, help="default: %(default)s")
    add("--other-seeds", type=int, metavar="N", help="fewer seeds for all but the baseline and auto")
    add("--all-labeled", type=Path, metavar="DATA", help="the same data with no label withheld, for the upper bound")
    add("--ablation", action="append", default=[], metavar="KEY=VALUE,...", help="one more row; may be repeated")
    add("--labeled-fractions", nargs="+", type=float, default=[], metavar="F", help="plot against the labeled count")
    add("--unlabeled-fractions", nargs="+", type=float, default=[], metavar="F", help="plot against the pool's size")
    add("--jobs", type=int, default=1, help=JOBS_HELP)

    add = command(
        "cross-validate", "train every fold, score them, and leave their ensemble", TRAINING_KEYS
    ).add_argument
    add("name", metavar="NAME", help=NAME_HELP)
    add("data", metavar="DATA", type=Path)
    add("out", metavar="OUT", type=Path, help="the same command on the same folder resumes")
    add("--jobs", type=int, default=1, help=JOBS_HELP)

    add = command("pack", "write a run as a model-zoo archive that holds nothing about any patient").add_argument
    add("run", metavar="RUN", type=Path)
    add("zip", metavar="ZIP", type=Path)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    words = [part for word in rest for part in (word.split("=", 1) if word.startswith("--") else [word])]
    is_pairs = len(words) % 2 == 0 and all(word.startswith("--") for word in words[::2])
    if words and not (is_pairs and arguments.command in ("check", "compare", "cross-validate")):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.overrides = {key[2:]: value for key, value in zip(words[::2], words[1::2], strict=True)}
    logging.basicConfig(format="%(message)s")
    logging.getLogger("monai_ssl_plugin").setLevel(logging.INFO)
    try:
        return import_module(f"monai_ssl_plugin.commands.{arguments.command.replace('-', '_')}").main(arguments) or 0
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
