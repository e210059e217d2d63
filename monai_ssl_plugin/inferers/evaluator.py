"""Predicting a data set's cases, on any number of ranks."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer

from monai_ssl_plugin import distributed
from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.checks import describe
from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.errors import as_cause, refuse
from monai_ssl_plugin.progress import progress

type Outcomes = dict[int, Any]
"""By case index: its prediction, or a text that says why it has none."""
type Observer = Callable[[list[Case], torch.Tensor, Callable[[], list[np.ndarray]]], list[Any]]
"""Gets a batch's cases, their images and the call that predicts them, and gives their outcomes."""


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

    def stream(self, take: Callable[[Outcomes], None], observer: Observer | None = None) -> None:
        """Hand each batch's outcomes to the first rank as they come. Whatever stops one case stops no other."""

        def hand_over(own: Outcomes) -> None:
            for outcomes in distributed.gather(own):
                if distributed.rank() == 0:
                    take(outcomes)

        self._run_on(range(len(self.dataset)), hand_over, observer)

    def _run_on(
        self, indices: Sequence[int], take: Callable[[Outcomes], None], observer: Observer | None = None
    ) -> None:
        # Whole batches are dealt out, so that results don't depend on the count of ranks. A last one may be empty.
        stride = self.batch_size * distributed.world_size()
        starts = [start + self.batch_size * distributed.rank() for start in range(0, len(indices), stride)]
        batches = [indices[start : start + self.batch_size] for start in starts]
        if not batches:
            return
        self._take, self._observer, self.state.epoch_length = take, observer, len(batches)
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

    def _predict(self, batch: dict[str, Any]) -> list[np.ndarray]:
        rows = super()._iteration(self, batch)["pred"]
        # One copy from the device for a whole batch, where the rows are alike.
        return [row.cpu().numpy() for row in (rows.cpu() if isinstance(rows, torch.Tensor) else rows)]

    def _forward(self, items: dict[int, Any]) -> Outcomes:
        if not items:
            return {}
        try:
            batch, cases = self.dataset.collate(list(items.values())), [self.dataset.cases[index] for index in items]
            predict = partial(self._predict, batch)
            return dict(
                zip(items, self._observer(cases, batch["image"], predict) if self._observer else predict(), strict=True)
            )
        except Exception as error:
            if len(items) == 1:
                return dict.fromkeys(items, as_cause(error))
        return {index: self._forward({index: item})[index] for index, item in items.items()}
