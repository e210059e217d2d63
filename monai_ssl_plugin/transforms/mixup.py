"""FocalMix's two MixUps. Both take a batch, of any length, and leave their input unchanged."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform
from monai.utils import ensure_tuple

from monai_ssl_plugin.geometry.anchors import IGNORED


class _MixUp(RandomizableTransform):
    def __init__(self, eta: float = 0.2, prob: float = 1.0) -> None:
        if eta <= 0:
            raise ValueError(f"eta must be positive, got {eta}")
        super().__init__(prob)
        self.eta = eta

    def _own_shares(self, count: int) -> np.ndarray:
        """``lam ~ Beta(eta, eta)``, ``lam = max(lam, 1 - lam)``; 1 for the items that ``prob`` leaves alone."""
        lam = self.R.beta(self.eta, self.eta, count)
        return np.where(self.R.random_sample(count) < self.prob, np.maximum(lam, 1 - lam), 1.0)


class AnchorMixUp(_MixUp):
    """Image-level MixUp: blend each image, and its anchor targets alike, with another of the batch.

    Each image stays the dominant part of its own result, so its boxes still hold. A negative target marks an
    ignored anchor; one that is ignored in either image is ignored (-1) in the blend.

    Args:
        eta: the parameter of the Beta distribution.
        prob: the chance of each image to be blended.

    Example:
        >>> images, targets = AnchorMixUp()(torch.rand(3, 1, 8, 8, 8), torch.zeros(3, 1, 4, 4, 4))
    """

    def __call__(self, images: torch.Tensor, *targets: torch.Tensor) -> tuple[torch.Tensor, ...]:  # type: ignore[override]
        """Blend ``(batch, ...)`` images and any number of ``(batch, ...)`` target maps."""
        self.randomize(len(images))
        return self.blend(images), *(self.blend_targets(target) for target in targets)

    def randomize(self, data: int) -> None:
        ring = self.R.permutation(data)
        self.lam, self.partners = self._own_shares(data), np.empty(data, np.int64)
        self.partners[ring] = np.roll(ring, 1)
        self.partners = np.where(self.lam < 1, self.partners, np.arange(data))

    def blend(self, batch: torch.Tensor) -> torch.Tensor:
        if len(batch) != len(self.lam):
            raise ValueError(f"expected a batch of {len(self.lam)}, got {len(batch)}")
        batch = _floating(batch)
        lam = torch.as_tensor(self.lam).to(batch.device, batch.dtype).view(-1, *[1] * (batch.ndim - 1))
        return torch.lerp(batch, _rows(batch, self.partners), 1 - lam)

    def blend_targets(self, targets: torch.Tensor) -> torch.Tensor:
        ignored = torch.as_tensor(targets) < 0
        return self.blend(targets).masked_fill(ignored | _rows(ignored, self.partners), IGNORED)


class ObjectMixUp(_MixUp):
    """Object-level MixUp: blend each object with another of the batch, resized to its box. Targets stay.

    An object that the image's border cuts is blended, but is not given to others.

    Args:
        eta: the parameter of the Beta distribution.
        prob: the chance of each object to be blended.

    Example:
        >>> boxes = [torch.tensor([[1, 1, 1, 4, 4, 4]]), torch.tensor([[2, 2, 2, 8, 8, 8]])]
        >>> images = ObjectMixUp()(torch.rand(2, 1, 8, 8, 8), boxes)
    """

    def __call__(  # type: ignore[override]
        self, images: torch.Tensor, boxes: Sequence[Any] | torch.Tensor, labels: Sequence[Any] | None = None
    ) -> torch.Tensor:
        """
        Args:
            images: ``(batch, channels, *spatial)``, in 2D or 3D.
            boxes: for each image, its ``(N, 2 * dims)`` corner boxes.
            labels: for each image, its boxes' classes. If given, only objects of one class are blended.
        """
        if len(boxes) != len(images):
            raise ValueError(f"expected boxes for each of {len(images)} images, got {len(boxes)}")
        images = _floating(images)
        shape, dims = np.array(images.shape[2:]), images.ndim - 2
        corners = [torch.as_tensor(found).reshape(-1, 2 * dims).tolist() for found in boxes]
        owners = np.repeat(np.arange(len(images)), [len(found) for found in corners])
        flat = np.rint([box for found in corners for box in found]).astype(int).reshape(-1, 2 * dims)
        classes = np.zeros(len(flat)) if labels is None else np.array([int(c) for found in labels for c in found])
        low, high = flat[:, :dims], flat[:, dims:]
        seen_low, seen_high = low.clip(0, shape), high.clip(0, shape)
        visible = (seen_high > seen_low).all(1)
        whole = visible & (seen_low == low).all(1) & (seen_high == high).all(1)

        mixed = images.clone()
        source, target = images.as_subclass(torch.Tensor), mixed.as_subclass(torch.Tensor)
        for i, lam in zip(np.flatnonzero(visible), self._own_shares(int(visible.sum())), strict=True):
            others = np.flatnonzero(whole & (classes == classes[i]) & (np.arange(len(flat)) != i))
            if len(others) and lam < 1:
                j = self.R.choice(others)
                donor = source[owners[j]][_window(low[j], high[j])][None].float()
                size, mode = (high[i] - low[i]).tolist(), "trilinear" if dims == 3 else "bilinear"
                donor = F.interpolate(donor, size, mode=mode)[0][_window(seen_low[i] - low[i], seen_high[i] - low[i])]
                target[owners[i]][_window(seen_low[i], seen_high[i])].lerp_(donor.to(mixed.dtype), float(1 - lam))
        return mixed


class _MixUpd(MapTransform, RandomizableTransform):
    mixup: Any

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        super().set_random_state(seed, state)
        self.mixup.set_random_state(seed, state)
        return self


class AnchorMixUpd(_MixUpd):
    """Dictionary form of ``AnchorMixUp``, for a collated batch.

    Args:
        keys: images.
        target_keys: anchor targets, in which negative values mark ignored anchors.
    """

    def __init__(
        self,
        keys: KeysCollection,
        target_keys: KeysCollection = (),
        eta: float = 0.2,
        prob: float = 1.0,
        allow_missing_keys: bool = False,
    ) -> None:
        self.target_keys = ensure_tuple(target_keys)
        super().__init__(tuple(dict.fromkeys(ensure_tuple(keys) + self.target_keys)), allow_missing_keys)
        self.mixup = AnchorMixUp(eta, prob)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for count, key in enumerate(self.key_iterator(result)):
            if count == 0:
                self.mixup.randomize(len(result[key]))
            result[key] = (self.mixup.blend_targets if key in self.target_keys else self.mixup.blend)(result[key])
        return result


class ObjectMixUpd(_MixUpd):
    """Dictionary form of ``ObjectMixUp``, for a collated batch. All keys get the same pairs and shares.

    Args:
        keys: images.
        box_key: for each image, its corner boxes.
        label_key: for each image, its boxes' classes.
    """

    def __init__(
        self,
        keys: KeysCollection,
        box_key: Hashable = "box",
        label_key: Hashable | None = None,
        eta: float = 0.2,
        prob: float = 1.0,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.box_key, self.label_key, self.mixup = box_key, label_key, ObjectMixUp(eta, prob)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result, state = dict(data), self.mixup.R.get_state()
        labels = None if self.label_key is None else result[self.label_key]
        for key in self.key_iterator(result):
            self.mixup.R.set_state(state)
            result[key] = self.mixup(result[key], result[self.box_key], labels)
        return result


def _floating(batch: torch.Tensor) -> torch.Tensor:
    batch = torch.as_tensor(batch)
    return batch if batch.is_floating_point() else batch.float()


def _rows(batch: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
    return batch.as_subclass(torch.Tensor).index_select(0, torch.as_tensor(rows, device=batch.device))


def _window(low: np.ndarray, high: np.ndarray) -> tuple[slice, ...]:
    return slice(None), *(slice(a, b) for a, b in zip(low, high, strict=True))
