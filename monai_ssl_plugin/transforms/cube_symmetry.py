"""The 48 symmetries of a cube, or the 8 of a square, as MONAI transforms."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor, get_track_meta, to_affine_nd
from monai.transforms import InvertibleTransform, MapTransform, RandomizableTransform
from monai.utils import TraceKeys, convert_to_tensor, ensure_tuple

from monai_ssl_plugin.geometry.symmetry import Symmetry, symmetries


class _TracedSymmetry(InvertibleTransform):
    """Applies symmetry ``index``, and records it on the result so that it can be undone."""

    index: int

    def _turn(self, data: NdarrayOrTensor, box_frame: tuple[int, ...] | None = None) -> torch.Tensor:
        """Turn an image or, given the shape of their image, boxes."""
        shape = box_frame or tuple(data.shape[1:])
        turned = _apply(data, _symmetry(self.index, len(shape)), box_frame)
        return self.push_transform(turned, orig_size=shape, extra_info={"index": self.index})

    def _turn_back(self, data: NdarrayOrTensor, is_boxes: bool = False) -> torch.Tensor:
        if not (isinstance(data, MetaTensor) and data.applied_operations):
            if is_boxes or isinstance(self, RandomizableTransform):
                raise ValueError(f"{type(self).__name__}.inverse needs the MetaTensor that the transform returned")
            return _apply(data, _symmetry(self.index, data.ndim - 1).inverse)
        record = self.get_most_recent_transform(data)
        shape = tuple(int(length) for length in record[TraceKeys.ORIG_SIZE])
        symmetry = _symmetry(int(record[TraceKeys.EXTRA_INFO]["index"]), len(shape))
        restored = _apply(data, symmetry.inverse, symmetry.shape(shape) if is_boxes else None)
        self.pop_transform(restored)
        return restored


class CubeSymmetry(_TracedSymmetry):
    """Permute and flip the spatial axes of a channel-first image. No value changes, and the affine stays true.

    A map of cubic anchors, ``(anchors, X, Y, Z)``, turns like any image.

    Args:
        index: 0..47 in 3D, 0..7 in 2D. 0 is the identity.

    Example:
        >>> turn = CubeSymmetry(13)
        >>> turned = turn(torch.zeros(1, 2, 3, 4))
        >>> tuple(turned.shape), tuple(turn.inverse(turned).shape)
        ((1, 2, 4, 3), (1, 2, 3, 4))
    """

    def __init__(self, index: int) -> None:
        _symmetry(index, 3)
        self.index = index

    def __call__(self, img: NdarrayOrTensor) -> torch.Tensor:
        return self._turn(img)

    def inverse(self, data: NdarrayOrTensor) -> torch.Tensor:
        return self._turn_back(data)


class RandCubeSymmetry(RandomizableTransform, CubeSymmetry):
    """With probability ``prob``, a ``CubeSymmetry`` drawn uniformly from the whole group."""

    def __init__(self, prob: float = 1.0) -> None:
        RandomizableTransform.__init__(self, prob)
        CubeSymmetry.__init__(self, 0)

    def __call__(self, img: NdarrayOrTensor, randomize: bool = True) -> torch.Tensor:
        if randomize:
            self.index = _draw(self, img.ndim - 1)
        return self._turn(img)


class CubeSymmetryd(MapTransform, _TracedSymmetry):
    """Dictionary form of ``CubeSymmetry``.

    Args:
        keys: images and anchor maps.
        index: 0..47 in 3D, 0..7 in 2D.
        box_keys: ``xyzxyz`` (or ``xyxy``) boxes in the first image, where voxel ``i`` spans ``[i, i + 1)``.
    """

    def __init__(
        self,
        keys: KeysCollection,
        index: int,
        box_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        self.box_keys = () if box_keys is None else ensure_tuple(box_keys)
        self.image_keys = tuple(key for key in ensure_tuple(keys) if key not in self.box_keys)
        MapTransform.__init__(self, self.image_keys + self.box_keys, allow_missing_keys)
        _symmetry(index, 3)
        self.index = index

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result, shape = dict(data), self._image_shape(data)
        for key in self.key_iterator(result):
            if key in self.box_keys and not shape:
                raise KeyError(f"the boxes '{key}' can't be turned without one of the images {self.image_keys}")
            result[key] = self._turn(result[key], shape if key in self.box_keys else None)
        return result

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            result[key] = self._turn_back(result[key], key in self.box_keys)
        return result

    def _image_shape(self, data: Mapping[Hashable, Any]) -> tuple[int, ...]:
        return next((tuple(data[key].shape[1:]) for key in self.image_keys if key in data), ())


class RandCubeSymmetryd(RandomizableTransform, CubeSymmetryd):
    """Dictionary form of ``RandCubeSymmetry``. All keys get the same symmetry."""

    def __init__(
        self,
        keys: KeysCollection,
        prob: float = 1.0,
        box_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        RandomizableTransform.__init__(self, prob)
        CubeSymmetryd.__init__(self, keys, 0, box_keys, allow_missing_keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if shape := self._image_shape(data):
            self.index = _draw(self, len(shape))
        return CubeSymmetryd.__call__(self, data)


def _draw(transform: RandomizableTransform, dims: int) -> int:
    transform.randomize(None)
    return int(transform.R.randint(len(symmetries(dims)))) if transform._do_transform else 0


def _symmetry(index: int, dims: int) -> Symmetry:
    group = symmetries(dims)
    if not 0 <= index < len(group):
        raise ValueError(f"index must be in 0..{len(group) - 1} in {dims}D, got {index}")
    return group[index]


def _apply(data: NdarrayOrTensor, symmetry: Symmetry, box_frame: tuple[int, ...] | None = None) -> torch.Tensor:
    plain = convert_to_tensor(data, track_meta=False)
    if box_frame:
        turned = symmetry.boxes(plain if plain.numel() else plain.reshape(0, 2 * len(box_frame)), box_frame)
    else:
        turned = symmetry.image(plain)
    if not get_track_meta():
        return turned
    result = MetaTensor(turned)
    if isinstance(data, MetaTensor):
        result.copy_meta_from(data)
    if not box_frame:
        step = to_affine_nd(len(result.affine) - 1, symmetry.affine(tuple(plain.shape[1:])))
        result.affine = result.affine @ torch.as_tensor(step)
    return result
