"""STSC's picture of how the student's and the teacher's relation matrices develop."""

from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.networks import eval_mode

from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.data.sampling import evenly
from monai_ssl_plugin.handlers.teacher import EMATeacher
from monai_ssl_plugin.inferers.classifier import FeatureInferer
from monai_ssl_plugin.losses.relation import relation_matrix
from monai_ssl_plugin.report.classes import relation_section
from monai_ssl_plugin.report.page import Section

CASES_PER_CLASS = 4
MAX_CASES = 32


class RelationSnapshots:
    """After each epoch, keeps both networks' relation matrices for the same few labeled cases, ordered by class."""

    def __init__(self, teacher: EMATeacher, images: CaseDataset) -> None:
        self.teacher, self.images = teacher, images
        by_class: dict[tuple[str, ...], list[int]] = {}
        for index, case in enumerate(images.cases):
            if case.labeled:
                by_class.setdefault(case.labels, []).append(index)
        self.chosen = evenly([i for labels in sorted(by_class) for i in by_class[labels][:CASES_PER_CLASS]], MAX_CASES)
        self.snapshots: list[torch.Tensor] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self)

    def __call__(self, engine: Engine) -> None:
        batch = torch.stack([self.images[index]["image"] for index in self.chosen]).to(engine.state.device).float()  # type: ignore[attr-defined]
        networks = self.teacher.student, self.teacher.network
        with eval_mode(*networks):
            self.snapshots.append(
                torch.stack([relation_matrix(FeatureInferer()(batch, net)[1]) for net in networks]).cpu()
            )

    def sections(self) -> list[Section]:
        shown = sorted({0, *evenly(range(len(self.snapshots)), 3), len(self.snapshots) - 1})
        return [relation_section({epoch + 1: self.snapshots[epoch].numpy() for epoch in shown})]

    def state_dict(self) -> dict[str, Any]:
        return {"snapshots": self.snapshots}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.snapshots = state["snapshots"]
