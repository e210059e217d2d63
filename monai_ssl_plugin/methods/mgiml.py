"""One training step of MGIML (Wang et al., IEEE TMI 2024), and of its baselines."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from ignite.engine import Engine
from monai.engines import PrepareBatch
from torch import nn

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.inferers.modalities import only_modality
from monai_ssl_plugin.networks.graders import ABSENT, MGIMLGrader, modality_bags, present_tiles
from monai_ssl_plugin.networks.rotation import RGHomogenize, confidence_weights

# Each path's logits and labels, by name, and the extra loss terms.
Paths = dict[str, tuple[torch.Tensor, torch.Tensor]]
Outputs = tuple[Paths, dict[str, torch.Tensor]]
BRANCHES = ("radiology", "pathology")


class GradingStep(PrepareBatch):
    """Draws a few of each patient's slices and tiles, and augments them.

    Args:
        tiles: the most that a step uses of each modality.
        modality_dropout: the chance that a complete case loses one of its modalities.
    """

    def __init__(self, augment: Callable, tiles: int, modality_dropout: float = 0.0) -> None:
        self.augment, self.tiles, self.modality_dropout = augment, tiles, modality_dropout

    def __call__(
        self, batchdata: dict[str, Any], device: Any = None, non_blocking: bool = False, **kwargs: Any
    ) -> tuple:  # type: ignore[override]
        patients, labels = (batchdata[key].to(device, non_blocking=non_blocking) for key in ("image", "label"))
        present, bags = present_tiles(patients), patients.unflatten(1, (2, 3)).transpose(2, 3)
        order = (torch.rand(present.shape, device=device) + present).argsort(2, descending=True)[..., : self.tiles]
        bags, present = bags.take_along_dim(order[..., None, None, None], 2).float(), present.gather(2, order)
        if self.modality_dropout:
            lot = torch.rand(len(bags), device=device) / self.modality_dropout
            dropped = torch.stack([lot < 0.5, (lot >= 0.5) & (lot < 1)], 1) & present.any(2).all(1, keepdim=True)
            present = present & ~dropped[..., None]
        bags[present], bags[~present] = self.augment(bags[present]).clamp(0, 1), ABSENT
        return bags.transpose(2, 3).flatten(1, 2), labels, (labels.argmax(1),), {}


class PlainPaths(nn.Module):
    """A training pass for any network: each case as it comes or, with ``separately``, each modality alone."""

    def __init__(self, network: nn.Module, separately: bool = False) -> None:
        super().__init__()
        self.network, self.separately = network, separately

    def forward(self, patients: torch.Tensor, labels: torch.Tensor) -> Outputs:
        if not self.separately:
            return {"grade": (self.network(patients), labels)}, {}
        paths = {}
        for side, has_it in enumerate(present_tiles(patients).any(2).T):
            if has_it.any():
                paths[BRANCHES[side]] = self.network(only_modality(patients[has_it], side)), labels[has_it]
        return paths, {}


class MGIMLPaths(nn.Module):
    """MGIML's training pass. A complete case trains the path with both real features, and both one-sided branches.

    Args:
        rotate: RG-Homogenize's direction scheme, as ``(features, branch) -> features``.
    """

    def __init__(self, network: MGIMLGrader, rotate: Callable | None = None) -> None:
        super().__init__()
        self.network, self.rotate = network, rotate

    def forward(self, patients: torch.Tensor, labels: torch.Tensor) -> Outputs:
        network, present = self.network, present_tiles(patients).any(2)
        complete = present.all(1)
        # 1. Each modality's own encoder.
        radiology, pathology = features = network.encode(
            [bags[has_it] for bags, has_it in zip(modality_bags(patients), present.T, strict=True)]
        )
        # 2. MH-Complete: each modality's memory learns, and stands in for that modality.
        recalled, terms = [torch.zeros_like(side) for side in features], {}
        if network.complete is not None:
            recalled, terms["cmb"], terms["fmc"] = network.complete.learn(features, present, labels)
        # 3. The shared encoder takes all three paths in one batch, so that they share its statistics as in prediction.
        inputs = [
            torch.cat([radiology, recalled[0]], 1),
            torch.cat([recalled[1], pathology], 1),
            torch.cat([radiology[complete[present[:, 0]]], pathology[complete[present[:, 1]]]], 1),
        ]
        shared = network.shared(torch.cat(inputs)).split([len(path) for path in inputs])
        # 4. RG-Homogenize will rotate the gradients of the two one-sided branches here.
        paths = {}
        for d, (name, cases) in enumerate(zip((*BRANCHES, "both"), (*present.T, complete), strict=True)):
            if len(shared[d]):
                rotated = self.rotate(shared[d], d) if self.rotate and name in BRANCHES else shared[d]
                paths[name] = network.classify(rotated), labels[cases]
        return paths, terms


class GradingMethod:
    """Puts a method together around a network: ``paths`` for the trainer to call, and itself as loss and handler.

    Args:
        paths: ``mgiml``, ``separate`` or ``plain``.
        direction, magnitude: RG-Homogenize's two schemes.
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
        rotation_lr: float = 1e-5,
        rotation_interval: int = 1,
    ) -> None:
        self.class_weights, self.magnitude, self.weights = (
            class_weights,
            magnitude,
            {"cmb": cmb_weight, "fmc": fmc_weight},
        )
        self.rotation: RGHomogenize | None = None
        self.paths: nn.Module = PlainPaths(network, paths == "separate")
        if paths == "mgiml":
            if not isinstance(network, MGIMLGrader):
                raise InputError("MGIML needs an MGIMLGrader. Train another network with --method modality_dropout")
            if direction:
                shared = [parameter for parameter in network.shared.parameters() if parameter.requires_grad]
                self.rotation = RGHomogenize(network.channels, network.tokens, shared, rotation_lr, rotation_interval)
            # Passed as a function, the RotEblock stays out of the parameters that DDP and the optimizer look after.
            self.paths = MGIMLPaths(network, self.rotation.forward if self.rotation else None)
        self._sources = [self.rotation, getattr(network, "complete", None)]
        self._terms: dict[str, torch.Tensor] = {}

    def __call__(self, outputs: Outputs, _: Any = None) -> torch.Tensor:
        paths, terms = outputs
        losses = {
            name: F.cross_entropy(logits.float(), labels, self.class_weights, reduction="none").mean()
            for name, (logits, labels) in paths.items()
        }
        self._terms = {name: value.detach() for name, value in (losses | terms).items()}
        if all(name in paths for name in BRANCHES):
            if self.rotation:
                self.rotation.observe(*(losses[name] for name in BRANCHES))
            if self.magnitude:
                tau = confidence_weights([paths[name][0] for name in BRANCHES], [paths[name][1] for name in BRANCHES])
                losses |= {name: weight * losses[name] for name, weight in zip(BRANCHES, tau, strict=True)}
                self._terms["radiology_weight"] = tau[0]
        return torch.stack([*losses.values(), *(self.weights[name] * value for name, value in terms.items())]).sum()

    @property
    def figures(self) -> dict[str, torch.Tensor]:
        return self._terms | {
            name: value for source in self._sources for name, value in getattr(source, "figures", {}).items()
        }

    def attach(self, engine: Engine) -> None:
        if self.rotation:
            self.rotation.attach(engine)

    def state_dict(self) -> dict[str, Any]:
        return self.rotation.state_dict() if self.rotation else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.rotation:
            self.rotation.load_state_dict(state)
