"""One training step of MGIML (Wang et al., IEEE TMI 2024), and of its baselines."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from ignite.engine import Engine
from torch import nn

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.methods.grading_batch import GradingBatch, path_grader
from monai_ssl_plugin.networks.graders import FusedGrader
from monai_ssl_plugin.networks.rotation import RGHomogenize, confidence_weights

# Each path's logits, targets and loss weights, by name, and the extra loss terms.
Paths = dict[str, tuple[torch.Tensor, torch.Tensor, torch.Tensor]]
Outputs = tuple[Paths, dict[str, torch.Tensor]]
BRANCHES = ("radiology", "pathology")
TEACHING_TEMPERATURE = 2.0


class PlainPaths(nn.Module):
    """A training pass for any network: each case as it comes or, with ``separately``, each modality alone."""

    def __init__(self, network: nn.Module, separately: bool = False) -> None:
        super().__init__()
        self.network, self.separately = network, separately

    def forward(self, patients: torch.Tensor, batch: GradingBatch) -> Outputs:
        grade = path_grader(self.network, patients, batch)
        if not self.separately:
            return {"grade": (grade(batch.rows(), batch.shown), *batch.truth())}, {}
        paths, alone = {}, torch.eye(2, dtype=torch.bool, device=patients.device)
        for side, name in enumerate(BRANCHES):
            labels, weights = batch.truth(side)
            if len(labels):
                paths[name] = grade(batch.rows(side), alone[side].expand(len(labels), 2)), labels, weights
        return paths, {}


class MGIMLPaths(nn.Module):
    """MGIML's training pass. A complete case trains the path with both real features, and both one-sided branches.

    Args:
        rotate: RG-Homogenize's direction scheme, as ``(features, branch) -> features``.
    """

    def __init__(self, network: FusedGrader, rotate: Callable | None = None) -> None:
        super().__init__()
        self.network, self.rotate = network, rotate

    def forward(self, patients: torch.Tensor, batch: GradingBatch) -> Outputs:
        network, truths = self.network, [batch.truth(0), batch.truth(1), batch.truth(0, 1)]
        # The complete cases are the last with radiology, and the first with pathology.
        complete = slice(batch.counts[0], None), slice(batch.counts[1])
        # 1. Each modality's own encoder.
        radiology, pathology = features = network.encode(batch.bags(patients), dense=True)
        # 2. MH-Complete: each modality's memory learns, and stands in for that modality.
        recalled, terms = [torch.zeros_like(side) for side in features], {}
        if network.complete is not None:
            labels = [batch.labels[batch.rows(side)] for side in range(2)]
            recalled, terms["cmb"], terms["fmc"] = network.complete.learn_sides(features, labels, complete)
        # 3. The shared encoder takes all three paths in one batch, so that they share its statistics as in prediction.
        inputs = [
            torch.cat([radiology, recalled[0]], 1),
            torch.cat([recalled[1], pathology], 1),
            torch.cat([radiology[complete[0]], pathology[complete[1]]], 1),
        ]
        shared = network.shared(torch.cat(inputs)).split([len(path) for path in inputs])
        # 4. RG-Homogenize will rotate the gradients of the two one-sided branches here.
        paths = {}
        for d, name in enumerate((*BRANCHES, "both")):
            if len(shared[d]):
                rotated = self.rotate(shared[d], d) if self.rotate and name in BRANCHES else shared[d]
                paths[name] = network.classify(rotated), *truths[d]
        return paths, terms


def teaching_loss(radiology: torch.Tensor, pathology: torch.Tensor, both: torch.Tensor) -> torch.Tensor:
    """The softened KL divergence from the mean of a complete case's three logits to each of its one-sided ones."""
    sides = torch.stack([radiology[-len(both) :], pathology[: len(both)]]) / TEACHING_TEMPERATURE
    lesson = ((sides.sum(0) + both / TEACHING_TEMPERATURE) / 3).detach().log_softmax(-1)
    divergence = F.kl_div(sides.log_softmax(-1), lesson.expand_as(sides), reduction="sum", log_target=True)
    return divergence * TEACHING_TEMPERATURE**2 / len(both)


class GradingMethod:
    """Puts a method together around a network: ``paths`` for the trainer to call, and itself as loss and handler.

    Args:
        paths: ``mgiml``, ``separate`` or ``plain``.
        direction, magnitude: RG-Homogenize's two schemes.
        teaching_weight: of the loss by which a complete case's three paths together teach its one-sided ones.
    """

    def __init__(
        self,
        network: nn.Module,
        class_weights: torch.Tensor,
        paths: str = "mgiml",
        direction: bool = True,
        magnitude: bool = True,
        cmb_weight: float = 0.5,
        fmc_weight: float = 0.1,
        rotation_lr: float = 0.05,
        rotation_interval: int = 1,
        rotation_degrees: float = 45.0,
        teaching_weight: float = 0.0,
    ) -> None:
        self.class_weights, self.magnitude = class_weights, magnitude
        self.weights = {"cmb": cmb_weight, "fmc": fmc_weight, "teaching": teaching_weight}
        self.rotation: RGHomogenize | None = None
        self.paths: nn.Module = PlainPaths(network, paths == "separate")
        if paths == "mgiml":
            if not isinstance(network, FusedGrader):
                raise InputError("MGIML needs an MGIMLGrader. Train another network with --method modality_dropout")
            if direction:
                shared = [parameter for parameter in network.shared.parameters() if parameter.requires_grad]
                self.rotation = RGHomogenize(
                    network.channels, network.tokens, shared, rotation_lr, rotation_interval, rotation_degrees
                )
            # Passed as a function, the RotEblock stays out of the parameters that DDP and the optimizer look after.
            self.paths = MGIMLPaths(network, self.rotation.forward if self.rotation else None)
        self._sources = [self.rotation, getattr(network, "complete", None)]
        self._terms: dict[str, torch.Tensor] = {}

    def __call__(self, outputs: Outputs, _: Any = None) -> torch.Tensor:
        paths, terms = outputs
        losses = {
            name: (F.cross_entropy(logits.float(), labels, self.class_weights, reduction="none") * weights).mean()
            for name, (logits, labels, weights) in paths.items()
        }
        if self.weights["teaching"] and "both" in paths:
            terms = terms | {"teaching": teaching_loss(*(paths[name][0] for name in (*BRANCHES, "both")))}
        self._terms = {name: value.detach() for name, value in (losses | terms).items()}
        if all(name in paths for name in BRANCHES):
            if self.rotation:
                self.rotation.observe(*(losses[name] for name in BRANCHES))
            if self.magnitude:
                logits, targets, _ = zip(*(paths[name] for name in BRANCHES), strict=True)
                tau = confidence_weights(logits, [y if y.ndim == 1 else y.argmax(1) for y in targets])
                losses |= {name: weight * losses[name] for name, weight in zip(BRANCHES, tau, strict=True)}
                self._terms["radiology_weight"] = tau[0]
        return torch.stack([*losses.values(), *(self.weights[name] * value for name, value in terms.items())]).sum()

    @property
    def figures(self) -> dict[str, torch.Tensor]:
        # Copies, since a CUDA graph writes each step's figures into the same tensors.
        return self._terms | {
            name: value.clone() for source in self._sources for name, value in getattr(source, "figures", {}).items()
        }

    def attach(self, engine: Engine) -> None:
        if self.rotation:
            self.rotation.attach(engine)

    def state_dict(self) -> dict[str, Any]:
        return self.rotation.state_dict() if self.rotation else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The block of formats 1 and 2 had other weights, and stayed at the identity, where this one starts.
        if self.rotation and "block.token_mixers" not in state:
            self.rotation.load_state_dict(state)
