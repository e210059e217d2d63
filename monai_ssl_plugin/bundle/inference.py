"""Predicting new cases with a trained bundle."""

from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser

from monai_ssl_plugin import distributed
from monai_ssl_plugin.bundle.read_options import read_options
from monai_ssl_plugin.bundle.run_folder import check_format
from monai_ssl_plugin.cases.checks import describe, inspect_cases, repeated_ids
from monai_ssl_plugin.cases.layouts import read_cases
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.errors import InputError, ProblemsError, refuse
from monai_ssl_plugin.files import write_csv
from monai_ssl_plugin.inferers.evaluator import CaseEvaluator
from monai_ssl_plugin.inferers.precision import place
from monai_ssl_plugin.networks.weights import load_tensors
from monai_ssl_plugin.options import Options
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.tasks import TASKS, Task


def trained(key: str, bundle_root: Path | str) -> Any:
    """The plan or the network that training wrote into a run's inference config."""
    root = Path(bundle_root)
    if not (root / "models/model.pt").exists():
        raise InputError(f"{root} holds no trained model. Give a finished run: --bundle_root RUN")
    check_format(ConfigParser.load_config_file(root / "configs/metadata.json")["format_version"], root)
    return ConfigParser(ConfigParser.load_config_file(root / "configs/inference.json")).get_parsed_content(key)


def trained_task(job: str, plan: dict[str, Any] | None = None) -> Task:
    """The task, with the running config's options. Without a ``plan``, it has that of ``bundle_root``."""
    options = read_options(Options)
    stored = trained("plan", options.bundle_root)
    return TASKS[job](plan or stored, options)


def load_weights(network: torch.nn.Module, options: Options) -> torch.nn.Module:
    try:
        network.load_state_dict(load_tensors(options.bundle_root / "models/model.pt"))
    except RuntimeError as error:
        raise InputError(f"the weights in {options.bundle_root} don't fit this config's network_def") from error
    return place(network, options.device).eval()


class NewCases:
    """The cases to predict. One that fails its checks is set aside, and listed at the end."""

    def __init__(self, task: Task) -> None:
        self.task, options = task, task.options
        data = options.dataset_dir or options.bundle_root / "eval/generated_data"
        if options.dataset_dir is None:
            if not data.exists():
                raise InputError("give the images to predict: --dataset_dir DATA")
            log.warning("No dataset_dir was given, so this is the run's small generated set.")
        source = Source(data, task.job, labels=False)
        cases = read_cases(source)
        refuse(source.problems + repeated_ids(cases))
        self.failures = inspect_cases(cases, task.job)
        self.dataset = task.dataset([case for case in cases if case.id not in self.failures])

    def predict(self, evaluator: CaseEvaluator) -> None:
        predictions, failures = evaluator.attempt()
        failures, folder = self.failures | failures, self.task.options.output_dir
        if distributed.rank() == 0:
            cases = [evaluator.dataset.cases[index] for index in predictions]
            if cases:
                self.task.write_predictions(folder / "predictions.csv", cases, list(predictions.values()))
                log.info(f"Predictions for {len(cases)} cases: {(folder / 'predictions.csv').resolve()}")
            if failures:
                write_csv(folder / "failures.csv", ["id", "cause"], failures.items())
            else:
                (folder / "failures.csv").unlink(missing_ok=True)
        distributed.stop()
        if failures:
            raise InputError(
                f"not every case was predicted (see {folder / 'failures.csv'}). {ProblemsError(describe(failures))}"
            )
