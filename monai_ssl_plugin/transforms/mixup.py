"""FocalMix's two MixUps. Both take a batch, of any length, and leave their input unchanged."""

from collections.abc import Hashable, Mapping, Sequence
from math import prod
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform
from monai.utils import ensure_tuple
from torch.nn.utils.rnn import pad_sequence

from monai_ssl_plugin.geometry.anchors import IGNORED
from monai_ssl_plugin.geometry.tensors import sent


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
        lam = sent(self.lam, batch.device, batch.dtype).view(-1, *[1] * (batch.ndim - 1))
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
        corners = [_on_host(found).reshape(-1, 2 * images.ndim - 4) for found in boxes]
        classes = [found[:, 0] * 0 for found in corners] if labels is None else [_on_host(c).flatten() for c in labels]
        if (counts := list(map(len, corners))) != list(map(len, classes)):
            raise ValueError(f"expected a label for each of {counts} boxes, got {list(map(len, classes))}")
        if not corners:
            return _floating(images).clone()
        padded = pad_sequence(corners, batch_first=True)
        low, high = padded.round().chunk(2, dim=-1)
        seen = (high.minimum(torch.tensor(images.shape[2:])) - low.clamp(min=0)).clamp(min=0).long()
        return self.blend(images, padded, pad_sequence(classes, batch_first=True), int(seen.prod(-1).sum()))

    def blend(self, images: torch.Tensor, boxes: torch.Tensor, labels: torch.Tensor, voxels: int) -> torch.Tensor:
        """The same for boxes that are on a device: the host reads no value, and no shape depends on one.

        Args:
            boxes: ``(batch, M, 2 * dims)``, padded with empty boxes.
            labels: ``(batch, M)``.
            voxels: how many may be blended in the whole batch. The objects that come after that are left alone.
        """
        mixed = _floating(images).clone(memory_format=torch.contiguous_format)
        if not voxels or not labels.numel():
            return mixed
        device, (channels, *shape) = mixed.device, mixed.shape[1:]
        # The images lie end to end along their first axis, so that one lookup reaches any of them.
        shift = torch.arange(labels.numel(), device=device) // labels.shape[1] * shape[0]
        shift = F.pad(shift[:, None].float(), (0, len(shape) - 1))
        low, high = (corner + shift for corner in sent(boxes, device).flatten(0, 1).round().chunk(2, dim=1))
        seen_low, seen_high = low.maximum(shift), high.minimum(shift + sent(shape, device))
        seen = (seen_high - seen_low).clamp(min=0)
        donors, shares = self._pair(((seen > 0) & (seen == high - low)).all(1), sent(labels, device).flatten())
        # Where many boxes overlap, their donors together get no more than the whole voxel.
        lows, highs = (corner.view(len(mixed), 1, -1, len(shape)) for corner in (seen_low, seen_high))
        overlap = (lows.maximum(lows.transpose(1, 2)) < highs.minimum(highs.transpose(1, 2))).all(3)
        shares = shares / (overlap * shares.view(len(mixed), 1, -1)).sum(2).flatten().clamp(min=1)

        owner, place, listed = _list_voxels(seen.long() * (shares > 0)[:, None], voxels)
        zoom = (high - low)[donors] / (high - low).clamp(min=1)
        rows = torch.cat([seen_low, zoom, low[donors] + (seen_low - low + 0.5) * zoom, low[donors], high[donors]], 1)
        corner, step, start, least, most = rows.T.gather(1, owner.expand(rows.shape[1], -1)).chunk(5)
        source = torch.addcmul(start, step, place).clamp(least + 0.5, most - 0.5)
        stacked = mixed.as_subclass(torch.Tensor).transpose(0, 1)
        given = _sample(stacked.flatten(1, 2), source)

        first, *others = (corner + place).long()
        at = first // shape[0] * stacked.stride(1) + first % shape[0] * stacked.stride(2)
        at = sum((index * stride for index, stride in zip(others, stacked.stride()[3:], strict=True)), at)
        # Unused entries add 0, each to another voxel: a GPU would make them queue for a single one.
        at = torch.where(listed, at, torch.arange(len(at), device=device) % prod(shape))
        share, flat = shares[owner] * listed, mixed.as_subclass(torch.Tensor).view(-1)
        for channel in range(channels):
            own = flat[channel * prod(shape) :]
            own.index_add_(0, at, ((given[channel] - own[at]) * share).to(own.dtype))
        return mixed

    def _pair(self, whole: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each object's donor, drawn from the other whole ones of its class, and its share: 0 if there is none."""
        draws = np.stack([self.R.random_sample(len(labels)), 1 - self._own_shares(len(labels))])
        luck, shares = sent(draws, labels.device, torch.float32)
        # Sorted by class, with the cut objects last, an object's donors are one stretch, less its own place in it.
        classes, order = torch.where(whole, labels.float(), torch.inf).sort(stable=True)
        first, stop = (
            torch.searchsorted(classes, labels.float().contiguous(), side=side) for side in ("left", "right")
        )
        counts = stop - first - whole.long()
        chosen = first + (luck * counts).long().minimum(counts - 1)
        chosen = chosen + (whole & (chosen >= order.argsort()))
        return order[chosen.clamp(min=0)], shares * (counts > 0)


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


def _on_host(values: Any) -> torch.Tensor:
    return torch.as_tensor(values).as_subclass(torch.Tensor).float().cpu()


def _rows(batch: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
    return batch.as_subclass(torch.Tensor).index_select(0, sent(rows, batch.device))


def _list_voxels(sizes: torch.Tensor, length: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The voxels of ``(N, dims)`` boxes in one list: each entry's box, its place in it, and whether it is in use."""
    volumes = sizes.prod(1)
    ends = volumes.cumsum(0)
    # On a CPU, looking at the sum makes nothing wait, and spares the unused entries.
    entry = torch.arange(min(length, int(ends[-1]) + 1) if sizes.is_cpu else length, device=sizes.device)
    owner = torch.searchsorted(ends, entry, right=True).clamp(max=len(sizes) - 1)
    end, place = ends[owner], []
    rest = entry - end + volumes[owner]
    for sides in sizes.clamp(min=1).T.flip(0):
        place.append(rest % sides[owner])
        rest = rest // sides[owner]
    return owner, torch.stack(place[::-1]).float(), (entry < end) & (end <= length)


def _sample(image: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """``(channels, N)``: the image at ``(dims, N)`` points, by linear interpolation."""
    grid = (points * (2 / sent(image.shape[1:], image.device))[:, None] - 1).flip(0).T
    return F.grid_sample(image[None].float(), grid[(None,) * len(points)], align_corners=False)[0].flatten(1)
