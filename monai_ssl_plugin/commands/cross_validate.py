"""``monai-ssl cross-validate``."""

from argparse import Namespace

from monai_ssl_plugin.bundle.trained_run import load_model
from monai_ssl_plugin.commands.trainings import refuse_own_keys, train_all
from monai_ssl_plugin.jobs.registry import find_job
from monai_ssl_plugin.run.cross_validation import CrossValidation
from monai_ssl_plugin.run.folder import RunFolder


def main(arguments: Namespace) -> None:
    refuse_own_keys(arguments, "fold", "splits_from", "plan_from")
    job, out = find_job(arguments.name), arguments.out.resolve()
    keys = {"dataset_dir": str(arguments.data.resolve()), "cache_dir": str(out / "cache")} | arguments.overrides
    validation = CrossValidation(job, keys | {"output_dir": out})
    with RunFolder(out):
        runs = {folder: keys | own for folder, own in validation.prepare().items()}
        train_all(job, runs, out, arguments.jobs)
        machine = validation.options.model_dump(include={"device", "amp", "num_workers", "cache_dir"})
        validation.finish(lambda folder: load_model(folder, is_scored=True, **machine))
