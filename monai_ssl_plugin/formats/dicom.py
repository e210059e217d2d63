"""DICOM files as images: which of a folder's files make a volume, and how their frames stack."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.dicom_files import DicomFile, Frame, is_dicom
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.guards import check_size

SAMPLED_PAIRS = 4
SAME_POSITION_MM = 1e-3
SAME_COSINE = 2e-3
# In steps. Slices this near to an even spread are taken as even: their positions were rounded.
EVEN_WITHIN = 0.25
# A step that is this much longer than the steps on both its sides has lost a slice.
GAP_RATIO = 1.5
# The most that the step may grow by within a scan, as from 1.25 mm at the skull's base to 5 mm above it.
MAX_STEP_RATIO = 5.0


def dicom_images(folder: Path, files: Sequence[Path]) -> list[Path]:
    """The folder, if its ``files`` are slices. Else those that are images by themselves, such as radiographs."""
    sample = _sample(files)
    slices = [file for file in sample if _is_slice(file)]
    shares_series = len({file.series for file in slices}) < len(slices)
    if shares_series and len({file.patient for file in slices}) == 1:
        return [folder]
    if not sample and not any(path.suffix.lower() == ".dcm" for path in files):
        return []
    has_volume = any(file.is_volume for file in _main_images(sample))
    return [path for path in files if is_dicom(path) and _is_case(path, has_volume)]


def series_identity(path: Path) -> tuple[str, str]:
    """The series UID and the patient id of a DICOM file or folder. Empty where they can't be read."""
    with suppress(InputError):  # the checks will say why
        if images := _main_images(_sample(_files(path))):
            return images[0].series, images[0].patient
    return "", ""


def header(path: Path) -> tuple[Grid, int]:
    stack = _stack(path, pixels=False)
    return stack.grid, stack.slices[0].file.channels


def read(path: Path) -> tuple[Grid, np.ndarray]:
    stack = _stack(path, pixels=True)
    stored = {file: file.take_pixels() for file in dict.fromkeys(part.file for part in stack.slices)}
    planes = [stored[part.file][part.index] for part in stack.slices]
    frames = [part.frame for part in stack.slices]
    voxels = np.empty((len(planes[0]), *stack.grid.shape), _value_type(planes, frames))
    for depth, (plane, frame) in enumerate(zip(planes, frames, strict=True)):
        is_scaled = (frame.slope, frame.intercept) != (1, 0)
        voxels[:, depth] = plane * np.float32(frame.slope) + np.float32(frame.intercept) if is_scaled else plane
    return stack.grid, voxels


def _value_type(planes: Sequence[np.ndarray], frames: Sequence[Frame]) -> np.dtype:
    """One that holds every slice's values, though each has its own depth, slope and intercept."""
    stored = np.result_type(*{plane.dtype for plane in planes})
    scales = np.array([(frame.slope, frame.intercept) for frame in frames])
    if (scales == (1, 0)).all():
        return stored
    ends = np.array([(plane.min(), plane.max()) for plane in planes]) * scales[:, :1] + scales[:, 1:]
    is_whole = stored.kind != "f" and not (scales % 1).any()
    return np.dtype(np.int16 if is_whole and ends.min() >= -(2**15) and ends.max() < 2**15 else np.float32)


def _files(path: Path) -> list[Path]:
    return sorted(file for file in path.iterdir() if not file.name.startswith(".")) if path.is_dir() else [path]


def _sample(paths: Sequence[Path]) -> list[DicomFile]:
    """A few pairs of neighbors that can be read, spread out, since scouts and reports sort to either end."""
    found = []
    named = [path for path in paths if path.suffix.lower() == ".dcm"]
    paths = named if len(named) > 1 else paths
    starts = range(0, len(paths), max(2, len(paths) // SAMPLED_PAIRS))
    for path in (path for start in starts for path in paths[start : start + 2]):
        with suppress(InputError):
            if is_dicom(path) and (file := DicomFile(path)).frames:
                found.append(file)
    return found


def _is_slice(file: DicomFile) -> bool:
    return file.frame_count == 1 and file.frames[0].position is not None and not file.frames[0].is_scout


def _is_case(path: Path, beside_volume: bool) -> bool:
    """A damaged file is one, so that the checks name it."""
    with suppress(InputError):
        file = DicomFile(path)
        is_image = file.has_pixels and not file.is_segmentation
        return is_image and not (beside_volume and (file.is_companion or file.frames[0].is_scout))
    return True


def _main_images(files: Sequence[DicomFile]) -> list[DicomFile]:
    """Scouts, screenshots, segmentations and doses count only where there is nothing else."""
    images = [file for file in files if file.has_pixels]
    images = [file for file in images if not file.frames[0].is_scout] or images
    return [file for file in images if not file.is_companion] or images


@dataclass(frozen=True)
class _Slice:
    file: DicomFile
    index: int
    frame: Frame


@dataclass(frozen=True)
class _Stack:
    grid: Grid
    """Sheared, if the gantry was tilted."""
    slices: list[_Slice]
    """One for each of the grid's. Where steps are uneven, a thick slice comes more than once."""


def _stack(path: Path, pixels: bool) -> _Stack:
    slices = series_slices(path, pixels)
    file, first = slices[0].file, slices[0].frame
    normal, in_plane = np.cross(*first.orientation), first.orientation.T * first.spacing[::-1]
    if len(slices) == 1:
        check_size(path, (1, *file.shape), file.channels)
        return _Stack(Grid.of_centers((1, *file.shape), np.c_[in_plane, normal], np.zeros(3)), slices)
    series = f"the DICOM series in {path.name}"
    if any(part.frame.position is None for part in slices):
        raise InputError(f"{series} has {len(slices)} images with no position. Give each file as a case")
    if not np.allclose([part.frame.orientation for part in slices], first.orientation, rtol=0, atol=SAME_COSINE):
        raise InputError(f"{series} has slices that are not parallel")
    if not np.allclose([part.frame.spacing for part in slices], first.spacing, rtol=1e-3):
        raise InputError(f"{series} has slices with different pixel spacings")
    positions = np.array([part.frame.position for part in slices])
    order = np.argsort(positions @ normal)
    positions = positions[order]
    heights, span = (positions - positions[0]) @ normal, positions[-1] - positions[0]
    _check_steps(series, np.diff(heights))
    if np.abs(positions - positions[0] - np.outer(heights / heights[-1], span)).max() > first.spacing.min():
        raise InputError(f"{series} has slices that are shifted against each other")
    chosen = _even_choice(heights)
    shape = (len(chosen), *file.shape)
    check_size(path, shape, file.channels)
    axes = np.c_[in_plane, span / (len(chosen) - 1)]
    grid = replace(Grid.of_centers(shape, axes, positions[0]), slice_depths=heights / heights[-1] * (len(chosen) - 1))
    return _Stack(grid, [slices[index] for index in order[chosen]])


def series_slices(path: Path, pixels: bool) -> list[_Slice]:
    """The frames of the one series, each once. A file that was copied twice has the same UID and position."""
    files = _main_images([DicomFile(file, pixels) for file in _files(path) if is_dicom(file)])
    if not files:
        raise InputError(f"{path.name} holds no DICOM image")
    files = _without_reference(files)
    if len(kinds := {(file.series, file.shape, file.channels) for file in files}) > 1:
        raise InputError(f"the folder {path.name} mixes {len(kinds)} DICOM series. Keep one series per folder")
    copies = {(file.instance, file.path.stat().st_size, _place(file)): file for file in files}
    return [_Slice(file, index, frame) for file in copies.values() for index, frame in enumerate(file.frames)]


def _without_reference(files: list[DicomFile]) -> list[DicomFile]:
    """A reformatted series may have one image across the others, which shows their places and is not called a scout."""
    cosines = np.array([file.frames[0].orientation.ravel() for file in files])
    is_parallel = np.abs(cosines - np.median(cosines, axis=0)).max(1) <= SAME_COSINE
    if len(files) > 3 and (~is_parallel).sum() == 1 and files[is_parallel.argmin()].frame_count == 1:
        return list(compress(files, is_parallel))
    return files


def _place(file: DicomFile) -> object:
    position = file.frames[0].position
    return file.path if position is None or not file.instance else position.tobytes()


def _check_steps(series: str, steps: np.ndarray) -> None:
    """A scan may change its step and keep to the new one. A step that stands out is a missing slice."""
    if not steps.min() >= SAME_POSITION_MM:
        raise InputError(f"{series} has two slices at one position. Keep one phase or echo per folder")
    # Lost slices may leave two long steps in a row, so a step must hold for three to be the scan's own.
    runs = np.lib.stride_tricks.sliding_window_view(steps, min(3, len(steps))).min(1)
    own = np.array([runs[max(0, k - 2) : k + 1].max() for k in range(len(steps))])
    if (steps > GAP_RATIO * own).any() or steps.max() > MAX_STEP_RATIO * _fine_step(steps):
        raise InputError(f"{series} has a gap: slices are {steps.min():.3g} to {steps.max():.3g} mm apart")


def _fine_step(steps: np.ndarray) -> float:
    """The shortest step, other than a single one, where two blocks of slices meet."""
    return float(np.sort(steps)[int(len(steps) > 2)])


def _even_choice(heights: np.ndarray) -> list[int]:
    """For each of evenly spread heights, the nearest slice."""
    even = np.linspace(0, heights[-1], len(heights))
    if np.abs(heights - even).max() > EVEN_WITHIN * even[1]:
        even = np.linspace(0, heights[-1], round(heights[-1] / _fine_step(np.diff(heights))) + 1)
    return np.searchsorted((heights[1:] + heights[:-1]) / 2, even).tolist()
