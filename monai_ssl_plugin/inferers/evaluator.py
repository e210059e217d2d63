"""Predicting a data set's cases, on any number of ranks."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer

from monai_ssl_plugin import distributed
from monai_ssl_plugin.cases.checks import describe
from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.errors import as_cause, refuse
from monai_ssl_plugin.progress import progress

type Outcomes = dict[int, np.ndarray | str]
"""By case index: its prediction, or why it has none."""


def _prepare(batch: dict[str, Any], device: torch.device, non_blocking: bool = False) -> tuple[torch.Tensor, None]:
    return batch["image"].to(device, non_blocking=non_blocking), None


class CaseEvaluator(SupervisedEvaluator):
    """MONAI's evaluator, giving one prediction for each case. Ranks share the cases, and none is predicted twice.

    Args:
        num_workers: threads that load cases ahead. Unlike processes, they cost nothing to start.
    """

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
        super().__init__(
            device, [], network, prepare_batch=_prepare, inferer=inferer, val_handlers=val_handlers, decollate=False
        )

    def predict(self, indices: Sequence[int] | None = None) -> dict[int, np.ndarray]:
        """The predictions by case index, in order. A case that fails is an error."""
        own: Outcomes = {}
        self._run_on(range(len(self.dataset)) if indices is None else indices, own.update)
        outcomes = sorted(item for part in distributed.gather(own) for item in part.items())
        refuse(describe({self.dataset.cases[index].id: cause for index, cause in outcomes if isinstance(cause, str)}))
        return {index: outcome for index, outcome in outcomes if not isinstance(outcome, str)}

    def stream(self, take: Callable[[Outcomes], None]) -> None:
        """Hand each batch's outcomes to the first rank as they come. Whatever stops one case stops no other."""

        def hand_over(own: Outcomes) -> None:
            for outcomes in distributed.gather(own):
                if distributed.rank() == 0:
                    take(outcomes)

        self._run_on(range(len(self.dataset)), hand_over)

    def _run_on(self, indices: Sequence[int], take: Callable[[Outcomes], None]) -> None:
        # Whole batches are dealt out, so that results don't depend on the count of ranks. A last one may be empty.
        stride = self.batch_size * distributed.world_size()
        starts = [start + self.batch_size * distributed.rank() for start in range(0, len(indices), stride)]
        batches = [indices[start : start + self.batch_size] for start in starts]
        if not batches:
            return
        self._take, self.state.epoch_length = take, len(batches)
        with ThreadPoolExecutor(self.num_workers or 1) as pool, progress(None, "Predicting", len(batches)) as self._bar:
            self.data_loader = self._ahead(pool, batches) if self.num_workers else map(self._load, batches)  # type: ignore[assignment]
            self.run()

    def _ahead(self, pool: Executor, batches: Sequence[Sequence[int]]) -> Iterator[dict[int, Any]]:
        loading: deque[Future] = deque()
        for batch in batches:
            loading.append(pool.submit(self._load, batch))
            if len(loading) > self.num_workers:
                yield loading.popleft().result()
        yield from (future.result() for future in loading)

    def _load(self, batch: Sequence[int]) -> dict[int, Any]:
        items: dict[int, Any] = {}
        for index in batch:
            try:
                items[index] = self.dataset[index]
            except Exception as error:
                items[index] = as_cause(error)
        return items

    def _iteration(self, engine: Engine, batchdata: dict[Any, Any]) -> dict:
        loaded = {index: item for index, item in batchdata.items() if not isinstance(item, str)}
        self.state.output = {}
        self._take(batchdata | self._forward(loaded))
        self._bar.update()
        return self.state.output

    def _forward(self, items: dict[int, Any]) -> Outcomes:
        if not items:
            return {}
        try:
            output = super()._iteration(self, self.dataset.collate(list(items.values())))
            return {index: row.cpu().numpy() for index, row in zip(items, output["pred"], strict=True)}
        except Exception as error:
            if len(items) == 1:
                return dict.fromkeys(items, as_cause(error))
        return {index: self._forward({index: item})[index] for index, item in items.items()}
