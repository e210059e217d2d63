"""``monai-ssl compare``: which runs answer the question."""

from argparse import Namespace
from urllib.parse import quote

from monai_ssl_plugin.commands.trainings import refuse_own_keys, train_all
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.registry import find_job
from monai_ssl_plugin.report.comparison import BASELINE, UPPER_BOUND, Recipe, write_comparison
from monai_ssl_plugin.run.record import begun_record
from monai_ssl_plugin.run.splits import SPLITS_FILE


def main(arguments: Namespace) -> None:
    if min(arguments.seeds, 1 if arguments.other_seeds is None else arguments.other_seeds) < 1:
        raise InputError("--seeds and --other-seeds must be at least 1")
    refuse_own_keys(arguments, "method", "seed")
    recipes = list_recipes(arguments)
    # Every seed has the same split, so that runs can be paired by patient.
    common = {
        "dataset_dir": str(arguments.data.resolve()),
        "split_seed": "0",
        "cache_dir": str(arguments.out.resolve() / "cache"),
    }
    job = find_job(arguments.name)
    if "score_teachers" in job.training_options.model_fields:
        common["score_teachers"] = "true"
    runs = {
        folder: common | arguments.overrides | recipe.keys | {"seed": str(seed)}
        for seed in range(arguments.seeds)
        for recipe in recipes
        for folder in recipe.runs[seed : seed + 1]
    }
    # A run that joins later gets the splits of those that are there, however a later release draws them.
    first = recipes[0].runs[0]
    joining = {"splits_from": str(first / SPLITS_FILE)} if begun_record(first) else {}
    train_all(job, runs, arguments.out, arguments.jobs, joining)
    print(write_comparison(arguments.out, recipes))
    print(f"Report: {(arguments.out / 'report.html').resolve()}")


def list_recipes(arguments: Namespace) -> list[Recipe]:
    """The baseline first."""
    recipes: dict[str, Recipe] = {}

    def add(name: str, keys: dict[str, str], curve: str | None = None) -> None:
        seeds = (
            arguments.seeds
            if name in (BASELINE, "auto")
            else min(arguments.other_seeds or arguments.seeds, arguments.seeds)
        )
        runs = [arguments.out / quote(name.replace(" ", "_"), "=,") / f"seed{seed}" for seed in range(seeds)]
        recipes[name] = Recipe(name, keys, runs, curve)

    methods = list(dict.fromkeys([BASELINE, *arguments.methods]))
    for method in methods:
        add(method, {"method": method})
    for ablation in arguments.ablation:
        pairs = [part.partition("=") for part in ablation.split(",")]
        if not all(key and value for key, _, value in pairs):
            raise InputError(
                f"--ablation takes KEY=VALUE,KEY=VALUE, such as method=paper,image_mixup=false, got '{ablation}'"
            )
        add(ablation, {"method": "auto"} | {key: value for key, _, value in pairs})
    if arguments.all_labeled:
        add(UPPER_BOUND, {"method": BASELINE, "dataset_dir": str(arguments.all_labeled.resolve())})
    elif arguments.overrides.get("labeled_fraction", "1") not in ("1", "1.0"):
        add(UPPER_BOUND, {"method": BASELINE, "labeled_fraction": "1"})
    for kind, fractions in (("labeled", arguments.labeled_fractions), ("unlabeled", arguments.unlabeled_fractions)):
        for method in methods[kind == "unlabeled" :]:
            for fraction in fractions:
                add(
                    f"{method},{kind}_fraction={fraction:g}",
                    {"method": method, f"{kind}_fraction": str(fraction)},
                    kind,
                )
    return list(recipes.values())
