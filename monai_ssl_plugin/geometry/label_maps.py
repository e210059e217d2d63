"""Boxes, connected parts and surfaces in arrays of class indices."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

type Box = tuple[slice, ...]


def box_of(inside: np.ndarray) -> Box:
    """The smallest box that holds all that isn't 0. It is empty if there is nothing."""
    box: list[slice] = []
    for axis in range(inside.ndim):
        used = np.flatnonzero(inside[tuple(box)].any(tuple(other for other in range(inside.ndim) if other != axis)))
        box.append(slice(int(used[0]), int(used[-1]) + 1) if len(used) else slice(0, 0))
    return tuple(box)


def class_boxes(labels: np.ndarray) -> dict[int, Box]:
    return {index: box for index, box in enumerate(ndimage.find_objects(labels) if labels.size else (), 1) if box}


def largest_part(inside: np.ndarray) -> np.ndarray:
    """Voxels that share a corner are connected."""
    numbers, count = ndimage.label(inside, np.ones((3,) * inside.ndim))
    if count < 2:
        return inside
    # A slice at a time, since counting makes a copy in 64 bits.
    sizes = sum(np.bincount(plane.ravel(), minlength=count + 1) for plane in numbers)
    return numbers == 1 + np.argmax(np.asarray(sizes)[1:])


def keep_largest(labels: np.ndarray, groups: Sequence[Sequence[int]]) -> np.ndarray:
    """In place and in turn, cut each group of classes down to its largest connected part."""
    foreground = labels[box_of(labels)] if groups else labels
    for group in groups:
        inside = among(foreground, group)
        if inside[box := box_of(inside)].size:
            foreground[box][inside[box] & ~largest_part(inside[box])] = 0
    return labels


def among(labels: np.ndarray, indices: Sequence[int]) -> np.ndarray:
    """``np.isin`` for 8 bits, without its copies in 64."""
    inside = labels == indices[0]
    for index in indices[1:]:
        inside |= labels == index
    return inside


def surface(inside: np.ndarray) -> np.ndarray:
    """The voxels with a face to the outside."""
    return inside & ~ndimage.binary_erosion(inside)


def nearest_resized(labels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Over the same extent."""
    for axis, (old, new) in enumerate(zip(labels.shape, shape, strict=True)):
        if old != new:
            labels = labels.take(((np.arange(new) + 0.5) * old / new).astype(int), axis)
    return labels
