"""What segmentation works out from the training data."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import prod

import numpy as np

from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.cases.label_maps import voxel_grid
from monai_ssl_plugin.data.sampling import read_some
from monai_ssl_plugin.data.volume_prep import Modality, Window
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.geometry.symmetry import Symmetry, symmetries
from monai_ssl_plugin.jobs.segmentation.classes import MaskClasses
from monai_ssl_plugin.jobs.segmentation.options import SegmentationOptions
from monai_ssl_plugin.jobs.segmentation.plan import SegmentationPlan, slices_first, upright
from monai_ssl_plugin.jobs.segmentation.survey import Structure, Survey
from monai_ssl_plugin.jobs.symmetry_plan import Positions, SymmetryPlan, plan_symmetries

THICK_SLICES = 3.0
# The largest structure should fill at most this share of a patch's side, while the thinnest keeps so many voxels.
FILLED_SIDE, THINNEST_VOXELS = 0.75, 2.0
LONGEST_SIDE = 1.35
MIN_HALVED_SIDE = 8
# One piece in a few masks may be chance, and a second tumor must not be cut away.
ONE_PIECE, MIN_MASKS = 0.9, 8
# Two structures look alike within this factor of volume, and these differences of brightness and exposure.
LIKE_VOLUME, LIKE_BRIGHTNESS, LIKE_EXPOSURE = 3.0, 0.5, 0.3
DEGREES = {2: 30.0, 3: 15.0}
# With all of a square's symmetries, these reach every angle.
FREE_DEGREES = 45.0
LEFT_RIGHT_MIRROR = symmetries(3).index(Symmetry((0, 1, 2), (False, False, True)))


def plan_segmentation(cohort: Cohort, options: SegmentationOptions) -> SegmentationPlan:
    """Geometry is from all training cases, the rest from the labeled ones. Val has a say in the largest parts."""
    labeled = [case for case in cohort.labeled() if case.labels]
    classes, channels = MaskClasses.of(cohort.labeled()), list(cohort.labeled()[0].images)
    takes_pictures = labeled[0].header.grid is None
    if takes_pictures and options.spatial_dims == 3:
        raise InputError("spatial_dims is 3, but the images are 2D")
    cases = [c for c in cohort if c.split == "train" and (c.header.grid is None) == takes_pictures]
    slice_axis = int(_typical(cases, [upright(case) for case in cases])[0].round(3).argmax())

    def surveyed(cases: Sequence[Case], dims: int) -> list[Survey]:
        return read_some(cases, lambda case: Survey.of(case, classes, channels, turn(case, dims)))

    def turn(case: Case, dims: int) -> Symmetry:
        return slices_first(case, slice_axis) if dims == 2 else upright(case)

    # Whether slices are thick depends on the spacing that a 3D network would get.
    dims = 2 if takes_pictures else options.spatial_dims or 3
    surveys = surveyed(labeled, dims)
    sliced = _typical(cases, [turn(case, 2) for case in cases])[0]
    pixel = max(*sliced[1:], *_spacing(sliced, surveys, options)[1:])
    if dims == 3 and not options.spatial_dims and sliced[0] >= THICK_SLICES * pixel:
        dims, surveys = 2, surveyed(labeled, 2)
    steps, extent = (part[-dims:] for part in _typical(cases, [turn(case, dims) for case in cases]))
    spacing = _spacing(steps, surveys, options)
    patch, kernels, strides = _network(spacing, extent / spacing, _budget(options, dims), len(options.widths))
    allowed = _symmetries(options, surveys, classes, spacing, np.prod(strides, axis=0))
    turns_freely = dims == 2 and len(allowed.indices) == len(symmetries(2))
    return SegmentationPlan(
        **classes.model_dump(),
        channels=channels,
        windows=_windows(surveys, options.modality),
        takes_pictures=takes_pictures,
        spacing=spacing.tolist(),
        slice_axis=slice_axis,
        patch=patch,
        widths=[width * (2 if dims == 2 else 1) for width in options.widths],
        kernels=kernels,
        strides=strides,
        symmetries=allowed.indices,
        symmetry_reason=allowed.reason,
        degrees=(FREE_DEGREES if turns_freely else DEGREES[dims]) if options.degrees is None else options.degrees,
        connected=_connected(
            options.largest_part,
            surveys + surveyed([case for case in cohort.labeled("val") if case.labels], dims),
            len(classes.values),
        ),
    )


def _typical(cases: Sequence[Case], turns: Sequence[Symmetry]) -> np.ndarray:
    """The median spacing and extent."""
    grids = [(voxel_grid(case), list(turn.order)) for case, turn in zip(cases, turns, strict=True)]
    return np.median([(grid.spacing[order], grid.extent[order]) for grid, order in grids], axis=0)


def _budget(options: SegmentationOptions, dims: int) -> int:
    return options.patch_pixels if dims == 2 else options.patch_voxels


def _structures(surveys: Sequence[Survey]) -> dict[int, list[Structure]]:
    outputs = sorted({output for survey in surveys for output in survey.structures})
    return {output: [s.structures[output] for s in surveys if output in s.structures] for output in outputs}


def _spacing(steps: np.ndarray, surveys: Sequence[Survey], options: SegmentationOptions) -> np.ndarray:
    """The data's own, with its finest axes coarser if a patch would otherwise see too little of a structure."""
    dims, finest, kinds = len(steps), float(steps.min()), _structures(surveys).values()
    if options.spacing:
        return np.where(steps < 1.01 * finest, options.spacing, np.maximum(steps, options.spacing)).round(6)
    largest = max((np.median([part.extent[-dims:].prod() for part in parts]) for parts in kinds), default=0)
    coarsest = min((np.median([part.thickness for part in parts]) for parts in kinds), default=0) / THINNEST_VOXELS
    while largest / np.maximum(steps, finest).prod() > FILLED_SIDE**dims * _budget(options, dims):
        if 1.05 * finest > coarsest:
            break
        finest *= 1.05
    return np.array([float(f"{step:.4g}") for step in np.maximum(steps, finest)])


def _network(
    spacing: np.ndarray, shape: np.ndarray, budget: int, levels: int
) -> tuple[list[int], list[list[int]], list[list[int]]]:
    """The patch, and each level's kernel and stride. A coarse axis waits until the others have caught up."""
    cube = (budget * spacing.prod()) ** (1 / len(spacing)) / spacing
    wanted = np.minimum(shape, LONGEST_SIDE * cube)
    kernels, strides, total = [], [], np.ones(len(spacing), int)
    for level in range(levels):
        is_halved = (
            (level > 0) & (spacing * total < 2 * (spacing * total).min()) & (wanted / total >= MIN_HALVED_SIDE / 2)
        )
        strides.append((1 + is_halved).tolist())
        total *= 1 + is_halved
        kernels.append(np.where(spacing * total < 2 * (spacing * total).min(), 3, 1).tolist())
    patch = np.ceil(wanted / total).astype(int) * total
    while prod(patch) > budget and (can_shrink := patch > 2 * total).any():
        axis = np.argmax(patch / wanted * can_shrink)
        patch[axis] -= total[axis]
    return patch.tolist(), kernels, strides


def _windows(surveys: Sequence[Survey], modality: Modality) -> list[Window]:
    """A CT window covers the structures. MR has no fixed scale, so its window covers the scan."""
    windows = []
    for k in range(max(len(survey.whole) for survey in surveys)):
        whole, near = zip(*((s.whole[k], s.near[k]) for s in surveys if k < len(s.whole)), strict=True)
        window = Window.fit(whole, (), modality)
        windows.append(Window.fit(whole, near, "CT") if window.modality == "CT" else window)
    return windows


def _symmetries(
    options: SegmentationOptions,
    surveys: Sequence[Survey],
    classes: MaskClasses,
    spacing: np.ndarray,
    stride: np.ndarray,
) -> SymmetryPlan:
    dims = len(spacing)
    planned = plan_symmetries(options.symmetries, list(_twins(surveys, classes.value_names, dims)), dims)
    if dims == 3 and options.symmetries == "auto":
        # Scans are decoded upright, so a network need not learn a body upside down.
        if LEFT_RIGHT_MIRROR in planned.indices:
            return SymmetryPlan([0, LEFT_RIGHT_MIRROR], "Mirroring left and right, which tell no two classes apart.")
        return SymmetryPlan([0], "No mirroring: two classes that look alike keep to the left and the right.")
    # Two axes can trade places only if the network treats them alike.
    orders = {index: list(symmetries(dims)[index].order) for index in planned.indices}
    fitting = [k for k, o in orders.items() if (stride[o] == stride).all() and np.allclose(spacing[o], spacing, 0.1)]
    note = f" Only {len(fitting)} of them exchange no axes of unlike resolution." * (fitting != planned.indices)
    return SymmetryPlan(fitting, planned.reason + note)


def _twins(surveys: Sequence[Survey], names: Sequence[str], dims: int) -> Iterator[Positions]:
    """The structures that only their side tells apart, placed along the axis on which they differ most.

    A mirror is harmless to any others, such as a ventricle beside its wall, wherever they lie.
    """
    for survey in surveys:
        for (first, a), (second, b) in combinations(survey.structures.items(), 2):
            is_like = 1 / LIKE_VOLUME < a.volume / b.volume < LIKE_VOLUME
            if (
                is_like
                and abs(a.brightness - b.brightness) < LIKE_BRIGHTNESS
                and abs(a.exposure - b.exposure) < LIKE_EXPOSURE
            ):
                offset = np.abs(a.points.mean(0) - b.points.mean(0))[-dims:]
                yield {
                    names[k - 1]: part.points[:, -dims:] * (offset == offset.max())
                    for k, part in ((first, a), (second, b))
                }


def _connected(choice: bool | None, surveys: Sequence[Survey], outputs: int) -> list[list[int]]:
    """Each output that is one piece in every mask; and before them all together, if they are."""
    every = list(range(1, outputs + 1))
    if choice is not None:
        return [[output] for output in every] * choice
    single = [
        [output]
        for output, parts in _structures(surveys).items()
        if len(parts) == len(surveys) >= MIN_MASKS and all(part.largest_share >= ONE_PIECE for part in parts)
    ]
    is_whole = len(single) == outputs > 1 and all(survey.largest_share >= ONE_PIECE for survey in surveys)
    return [every] * is_whole + single
