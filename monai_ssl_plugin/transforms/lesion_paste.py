"""Copying lesions between the patches of a batch."""

import numpy as np
import torch
from monai.transforms import Randomizable

from monai_ssl_plugin.geometry.anchors import PADDING
from monai_ssl_plugin.geometry.boxes import centers_and_sizes
from monai_ssl_plugin.geometry.tensors import sent

# In radii of the ellipsoid in a lesion's box: its core, where the copy starts and ends to fade, and its surroundings.
CORE, WHOLE, GONE, AROUND = 0.7, 1.0, 1.5, 2.0


class LesionPaste(Randomizable):
    """Gives patches a lesion from another patch, at the place that it has there.

    The copy only adds to what it covers: a bright lesion never darkens a vessel beside it. The host chooses the boxes,
    and the device drops a copy that would land in tissue that looks like the lesion itself.

    Args:
        prob: the chance of each patch to be offered a lesion.
        faintest: the least share of its contrast that a copy keeps.
    """

    def __init__(self, prob: float, faintest: float = 0.4) -> None:
        self.prob, self.faintest = prob, faintest

    def __call__(
        self, images: torch.Tensor, boxes: torch.Tensor, labels: torch.Tensor, known: int
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        """The new images; each patch's offered ``(1, 6)`` box and ``(1,)`` label; and whether it took them.

        Args:
            boxes, labels: on the host, as ``collate_patches`` pads them.
            known: the count of leading patches whose boxes are known. The others are left alone.
        """
        donors, offered, classes = self._offers(boxes.numpy(), labels.numpy(), images.shape[2:], known)
        given, radii = images.index_select(0, sent(donors, images.device)), _radii(offered, images)
        core = radii < CORE
        lesion, around = _mean(given, core), _mean(given, (radii > WHOLE) & (radii < AROUND))
        contrast = lesion - around
        is_taken = ((lesion - _mean(images, core)) * contrast).sum(1, True) > contrast.square().sum(1, True) / 2
        drawn = self.R.uniform(self.faintest, 2 - self.faintest, len(images)).clip(max=1) * (classes >= 0)
        strength = sent(drawn, images.device, images.dtype).view_as(is_taken) * is_taken
        change = given - images
        weight = ((GONE - radii) / (GONE - WHOLE)).clamp(0, 1) * ((change * contrast).sum(1, True) > 0) * strength
        pasted = torch.addcmul(images, change, weight)
        return pasted, torch.from_numpy(offered)[:, None], torch.from_numpy(classes)[:, None], strength.flatten() > 0

    def _offers(self, boxes: np.ndarray, labels: np.ndarray, shape: torch.Size, known: int) -> tuple[np.ndarray, ...]:
        """For each patch: a donor, and a box and a class of its that lies clear of the patch's own lesions."""
        donors, classes = np.arange(len(boxes)), np.full(len(boxes), PADDING)
        offered = np.tile(np.float32([0, 0, 0, 1, 1, 1]), (len(boxes), 1))
        whole = np.argwhere((labels >= 0) & (boxes[..., :3] >= 0).all(-1) & (boxes[..., 3:] <= shape).all(-1))
        centers, sizes = centers_and_sizes(boxes)
        for patch in np.flatnonzero(self.R.random_sample(known) < self.prob) if len(whole) else ():
            source = tuple(whole[self.R.randint(len(whole))])
            touching = (np.abs(centers[patch] - centers[source]) < (sizes[patch] + sizes[source]) * GONE / 2).all(-1)
            if not touching[labels[patch] != PADDING].any():
                donors[patch], offered[patch], classes[patch] = source[0], boxes[source], labels[source]
        return donors, offered, classes


def _radii(boxes: np.ndarray, images: torch.Tensor) -> torch.Tensor:
    """``(batch, 1, X, Y, Z)``: 0 at each box's center, and 1 on its ellipsoid."""
    centers, sizes = (values[..., None] for values in centers_and_sizes(boxes))
    squares = sent(((np.arange(max(images.shape[2:])) + 0.5 - centers) * 2 / sizes) ** 2, images.device, images.dtype)
    x, y, z = (squares[:, axis, :length] for axis, length in enumerate(images.shape[2:]))
    return (x[:, :, None, None] + y[:, None, :, None] + z[:, None, None]).sqrt()[:, None]


def _mean(images: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
    return (images * where).sum((2, 3, 4), True) / where.sum((2, 3, 4), True).clamp(min=1)
