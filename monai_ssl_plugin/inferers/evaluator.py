"""Predicting a data set's cases, on any number of ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer
from torch.utils.data import DataLoader, Dataset

from monai_ssl_plugin import distributed
from monai_ssl_plugin.cases.checks import describe
from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.errors import InputError, refuse
from monai_ssl_plugin.progress import progress


class _Attempts(Dataset):
    """Gives a bad case's error as its item, so that the other cases go on."""

    def __init__(self, dataset: CaseDataset) -> None:
        self.dataset = dataset

    def __getitem__(self, index: int) -> tuple[int, dict[str, Any] | str]:
        try:
            return index, self.dataset[index]
        except InputError as error:
            return index, str(error)

    def collate(self, attempts: Sequence[tuple[int, Any]]) -> dict[str, Any]:
        good = {index: item for index, item in attempts if not isinstance(item, str)}
        failed = {index: item for index, item in attempts if index not in good}
        return {**(self.dataset.collate(list(good.values())) if good else {}), "indices": list(good), "failed": failed}


def _prepare(batch: dict[str, Any], device: torch.device, non_blocking: bool = False) -> tuple[torch.Tensor, None]:
    return batch["image"].to(device, non_blocking=non_blocking), None


class CaseEvaluator(SupervisedEvaluator):
    """MONAI's evaluator, keeping one prediction for each case. Ranks share the cases, and none is predicted twice."""

    def __init__(
        self,
        dataset: CaseDataset,
        network: torch.nn.Module,
        inferer: Inferer,
        device: torch.device,
        batch_size: int = 1,
        num_workers: int = 0,
        val_handlers: Sequence | None = None,
    ) -> None:
        self.dataset, self.batch_size, self.num_workers = dataset, batch_size, num_workers
        self._outcomes: dict[int, np.ndarray | str] = {}
        super().__init__(
            device, [], network, prepare_batch=_prepare, inferer=inferer, val_handlers=val_handlers, decollate=False
        )

    def attempt(self, indices: Sequence[int] | None = None) -> tuple[dict[int, np.ndarray], dict[str, str]]:
        """The predictions by case index, in order, and the cause for each case id that failed."""
        indices = range(len(self.dataset)) if indices is None else indices
        # Whole batches are dealt out, so that results don't depend on the count of ranks.
        batches = [list(indices[start : start + self.batch_size]) for start in range(0, len(indices), self.batch_size)]
        batches = batches[distributed.rank() :: distributed.world_size()]
        self._outcomes = {}
        if batches:
            attempts = _Attempts(self.dataset)
            self.data_loader = DataLoader(
                attempts,
                batch_sampler=batches,
                num_workers=min(self.num_workers, len(batches) // 4),
                collate_fn=attempts.collate,
                generator=torch.Generator(),  # or the loader would draw from training's random state
            )
            self.state.epoch_length = len(batches)
            with progress(None, "Predicting", len(batches)) as self._bar:
                self.run()
        outcomes = sorted(item for part in distributed.gather(self._outcomes) for item in part.items())
        failures = {self.dataset.cases[index].id: outcome for index, outcome in outcomes if isinstance(outcome, str)}
        return {index: outcome for index, outcome in outcomes if not isinstance(outcome, str)}, failures

    def predict(self, indices: Sequence[int] | None = None) -> dict[int, np.ndarray]:
        """As ``attempt``, but a case that fails is an error."""
        predictions, failures = self.attempt(indices)
        refuse(describe(failures))
        return predictions

    def _iteration(self, engine: Engine, batchdata: dict[str, Any]) -> dict:
        self._bar.update()
        self._outcomes |= batchdata["failed"]
        if not batchdata["indices"]:
            return {}
        output = super()._iteration(self, batchdata)
        self._outcomes |= {i: row.cpu().numpy() for i, row in zip(batchdata["indices"], output["pred"], strict=True)}
        return output
