"""Remembering what a run's data is like, and saying which new cases are unlike it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_ssl_plugin.cases.case import MODALITIES, Case, Cohort
from monai_ssl_plugin.data.sampling import evenly
from monai_ssl_plugin.inferers.ensemble import with_views
from monai_ssl_plugin.inferers.evaluator import CaseEvaluator
from monai_ssl_plugin.inferers.traits import Traits, intensities, tapped
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.metrics.typical import MIN_CASES, Spread, fit_typical, unlikeness
from monai_ssl_plugin.networks.weights import load_tensors, save_tensors
from monai_ssl_plugin.shipped import TYPICAL

UNUSUAL = "unusual"
# The cases that are looked at, and the voxels after which the least count of cases will do.
SAMPLED_BATCHES, SAMPLED_VOXELS = 24, 2e8


@dataclass
class Described:
    prediction: np.ndarray
    traits: Traits


def describe_batch(
    task: Task, network: torch.nn.Module, cases: Sequence[Case], images: torch.Tensor, predict: Callable[[], list]
) -> list[Described]:
    """Predict a batch, and keep what the network saw on the way."""
    with tapped(task.feature_layers(network), len(cases)) as features:
        predictions = predict()
    parts = [(name, "features", rows) for name, rows in features.items()]
    parts += [(name, "intensities", intensities(own)) for name, own in task.image_parts(images).items()]
    arrays = [
        (name, f"{name} {kind}" if name in MODALITIES else kind, rows.cpu().numpy()) for name, kind, rows in parts
    ]
    described = []
    for k, (case, prediction) in enumerate(zip(cases, predictions, strict=True)):
        traits = {key: rows[k] for name, key, rows in arrays if name not in MODALITIES or name in case.images}
        if findings := task.findings(case, prediction):
            traits["findings"] = np.array(findings)
        described.append(Described(prediction, traits))
    return described


@dataclass
class Typical:
    """Empty for a run that had too few cases, or that is from before release 0.3."""

    spreads: dict[str, Spread]

    @classmethod
    def of(cls, task: Task, cohort: Cohort, network: torch.nn.Module, inferer: Any) -> Typical:
        """From val, then unlabeled, then labeled cases: on those it was trained on, a network is too sure of itself."""
        wanted, cases, voxels = SAMPLED_BATCHES * task.batch_size, list[Case](), 0
        for group in (cohort.labeled("val"), cohort.unlabeled(), cohort.labeled()):
            for case in evenly(group, wanted - len(cases)):
                if voxels < SAMPLED_VOXELS or len(cases) < MIN_CASES or task.batch_size > 1:
                    cases.append(case)
                    voxels += int(np.prod(case.header.shape))
        options, traits = task.options, list[Traits]()
        if len(cases) >= MIN_CASES:
            quick = inferer if task.batch_size > 1 else with_views(inferer, 1)
            evaluator = CaseEvaluator(
                task.dataset(cases), network, quick, options.device, task.batch_size, options.num_workers
            )
            evaluator.stream(
                lambda outcomes: traits.extend(o.traits for o in outcomes.values() if not isinstance(o, str)),
                partial(describe_batch, task, network),
            )
        return cls(fit_typical(traits))

    @classmethod
    def read(cls, run: Path) -> Typical:
        stored = load_tensors(run / TYPICAL) if (run / TYPICAL).exists() else {}
        return cls({name: {key: value.numpy() for key, value in spread.items()} for name, spread in stored.items()})

    def write(self, run: Path) -> None:
        stored = {name: {k: torch.tensor(v).float() for k, v in own.items()} for name, own in self.spreads.items()}
        save_tensors(run / TYPICAL, stored)

    def objection(self, traits: Traits, above: float) -> str:
        """The kinds of trait in which a case is unlike the training data, as the column ``unusual`` has them."""
        return "|".join(name for name, distance in unlikeness(self.spreads, traits).items() if distance > above)
