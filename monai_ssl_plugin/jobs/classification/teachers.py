"""The stage of ``auto`` before the first epoch: teachers learn from the labeled cases, and label the others."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from torch import nn

from monai_ssl_plugin import distributed
from monai_ssl_plugin.data.loader import epoch_loader
from monai_ssl_plugin.data.targets import TargetDataset, case_weights, cohort_sampler
from monai_ssl_plugin.data.two_stream import TwoStreamSampler
from monai_ssl_plugin.geometry.tensors import sent
from monai_ssl_plugin.handlers import BestModel, CosineSchedule, DivergenceGuard, EMATeacher, EpochSeeder, History
from monai_ssl_plugin.inferers.classifier import FeatureInferer
from monai_ssl_plugin.inferers.ensemble import EnsembleInferer, with_views
from monai_ssl_plugin.inferers.evaluator import CaseEvaluator
from monai_ssl_plugin.inferers.precision import place
from monai_ssl_plugin.inferers.replay import ReplayInferer
from monai_ssl_plugin.methods.pool_labels import match_shares
from monai_ssl_plugin.methods.stsc import STSCLoss, STSCStep
from monai_ssl_plugin.networks.classifiers import image_classifier
from monai_ssl_plugin.networks.ensemble import NetworkEnsemble
from monai_ssl_plugin.networks.fine_tuning import convnet_groups
from monai_ssl_plugin.networks.weights import load_tensors, save_tensors
from monai_ssl_plugin.progress import log

POOL_LABELS = "state/pool_labels.pt"


class PoolTeachers:
    """Put it before the handlers that start an epoch. It does nothing unless the run distills and has a pool.

    Args:
        run: the experiment.
        network, optimizer: the student's, still untrained. The first teacher is a copy of them.
        dataset, sampler: the student's. The sampler is told which unlabeled cases to draw, and how often.
        view: augments a teacher's training batch.
        inferer: gives a network's probabilities.
        best: is offered the first teacher, so that a pool that does harm leaves a supervised model.
        score: takes the teachers' ensemble as ``network``, and its ``inferer``, if ``score_teachers`` asks for that.
    """

    def __init__(
        self,
        run: Any,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        dataset: TargetDataset,
        sampler: TwoStreamSampler,
        view: Callable,
        class_weights: torch.Tensor,
        inferer: Any,
        best: BestModel,
        score: Callable[..., None],
    ) -> None:
        self.run, self.options, self.plan = run, run.options, run.plan
        self.student, self.dataset, self.sampler, self.view = (network, optimizer), dataset, sampler, view
        self.class_weights, self.inferer, self.best, self.score = class_weights, inferer, best, score
        self.cases = run.cases.labeled() + run.unlabeled
        self.truth = torch.from_numpy(self.plan.truth(self.cases)).float()
        self.is_active = bool(self.options.distill and run.unlabeled)
        self.labels: torch.Tensor | None = None
        """A row for each training case, on the device. That of a case which no teacher read is 0."""

    def __call__(self, case_ids: torch.Tensor) -> torch.Tensor:
        assert self.labels is not None
        return self.labels[case_ids]

    def attach(self, engine: Engine) -> None:
        if self.is_active:
            engine.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)

    def _start_epoch(self, engine: Any) -> None:
        if self.labels is not None:
            return
        path: Path = self.options.output_dir / POOL_LABELS
        if engine.state.epoch == 1:
            state = self._teach(isinstance(engine.inferer, ReplayInferer))
            distributed.on_first_rank(lambda: save_tensors(path, state))
        else:
            state = load_tensors(path)
        self.labels = sent(state["labels"], self.options.device)
        weights = case_weights(state["labels"], self.class_weights, self.plan.multi_label)
        self.sampler.weigh((state["read"] * (weights if self.options.draw_by_class else 1)).numpy())

    def _teach(self, replay: bool) -> dict[str, torch.Tensor]:
        pupils = [deepcopy(self.student), self._second()]
        teachers = [self._train(number, *pupils.pop(0), replay) for number in (1, 2)]
        self._offer(teachers[0])
        ensemble = NetworkEnsemble(teachers)
        if self.options.score_teachers:
            self.score(network=ensemble, inferer=EnsembleInferer(self.inferer, _mean))
        return self._label(ensemble)

    def _second(self) -> tuple[nn.Module, torch.optim.Optimizer]:
        """A ConvNet errs on other cases than a ViT does. Without weights for one, other batches must do."""
        options, plan = self.options, self.plan
        weights = options.second_teacher_weights or options.pretrained is True
        if not (options.second_teacher and weights and len(plan.shape) == 2):
            return deepcopy(self.student)
        network = image_classifier(
            options.second_teacher,
            plan.shape,
            plan.in_channels,
            len(plan.classes),
            weights,
            0,
            key="second_teacher_weights",
        )
        groups = convnet_groups(place(network, options.device), options.second_teacher_rate)
        return network, torch.optim.AdamW(groups, weight_decay=options.weight_decay, fused=True)

    def _train(self, number: int, network: nn.Module, optimizer: torch.optim.Optimizer, replay: bool) -> nn.Module:
        options, multi_label = self.options, self.plan.multi_label
        steps = max(1, round(options.teacher_share * options.epochs * options.steps_per_epoch))
        seed = int(np.random.SeedSequence([options.seed, number]).generate_state(1)[0])
        log.info(f"Teacher {number} of 2 takes {steps} steps on the labeled cases.")
        chances = case_weights(self.truth, self.class_weights, multi_label) if options.draw_by_class else None
        sampler = cohort_sampler(self.cases, options.batch_size, steps, seed=seed, chances=chances)
        average, parallel = EMATeacher(network, options.ema_decay), distributed.parallel(network.train())
        prepare = STSCStep(average.network, self.view, self.view, {})
        loss = STSCLoss({}, self.class_weights.to(options.device), multi_label, drawn=options.draw_by_class)
        infer: Any = ReplayInferer(FeatureInferer(options.amp)) if replay else FeatureInferer(options.amp)

        def step(_: Engine, batch: dict[str, Any]) -> dict[str, torch.Tensor]:
            images, targets = prepare(batch, options.device, non_blocking=True)
            optimizer.zero_grad()
            value = loss(infer(images, parallel), targets)
            value.backward()
            optimizer.step()
            return {"loss": value.detach()}

        engine = Engine(step)
        engine.logger.disabled = True
        average.follow(optimizer)
        handlers: list[Any] = [DivergenceGuard(network), CosineSchedule(optimizer), EpochSeeder(seed), History()]
        for handler in handlers:
            handler.attach(engine)
        engine.run(epoch_loader(self.dataset, sampler, device=options.device))
        return average.network

    def _offer(self, teacher: nn.Module) -> None:
        rival = self.run.best_model(self.run.evaluator(teacher, with_views(self.inferer, 1)))
        rival(Engine(lambda *_: None))
        if (score := rival.best["score"]) is not None:
            log.info(f"Teacher 1: {rival.name} {score:.4g}")
            self.best.load_state_dict(rival.state_dict() | {"score": score - self.options.teacher_margin})

    def _label(self, ensemble: nn.Module) -> dict[str, torch.Tensor]:
        options, task = self.options, self.run.task
        read = torch.tensor([case.labeled for case in self.cases])
        # Of a large pool, no more are read than the student will draw.
        draws = options.epochs * options.steps_per_epoch * options.unlabeled_per_batch * distributed.world_size()
        pool = np.sort(np.random.default_rng(options.seed).permutation(np.flatnonzero(~read))[:draws]).tolist()
        log.info(f"The teachers label {len(pool)} unlabeled cases.")
        inferer = EnsembleInferer(with_views(self.inferer, options.teacher_views if self.plan.flips else 1), _mean)
        evaluator = CaseEvaluator(
            task.dataset(self.cases), ensemble, inferer, options.device, task.batch_size, options.num_workers
        )
        guesses, labels = torch.from_numpy(np.array(list(evaluator.predict(pool).values()))), self.truth.clone()
        labels[pool] = match_shares(guesses, labels[read].mean(0), self.plan.multi_label, options.temperature)
        read[pool] = True
        return {"labels": labels, "read": read}


def _mean(predictions: Any) -> np.ndarray:
    return np.mean(predictions, axis=0)
