"""How a patient's radiology and pathology become one array of slices and tiles."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from monai_ssl_plugin.cases.case import MODALITIES, Case, Cohort, class_names
from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.data.picture_prep import ValueRange, square_picture, value_range
from monai_ssl_plugin.data.sampling import evenly, read_some
from monai_ssl_plugin.data.volume_prep import Modality, Window, voxel_sample
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.features import is_features, read_features
from monai_ssl_plugin.formats.images import read_image, tile_files
from monai_ssl_plugin.formats.masks import read_mask
from monai_ssl_plugin.formats.slides import is_slide, tissue_tiles
from monai_ssl_plugin.geometry.symmetry import Symmetry
from monai_ssl_plugin.jobs.class_plan import ClassPlan
lazy from monai_ssl_plugin.networks.graders import ABSENT
lazy from monai_ssl_plugin.networks.slide_features import as_sheets, rows_per_sheet

SCALES = (("low", "intermediate", "medium", "high"), ("i", "ii", "iii", "iv", "v"), ("well", "moderate", "poor"))


class GradingPlan(ClassPlan):
    """Also the decoder of patients, into ``(6, tiles, size, size)``: three channels a modality, or ``ABSENT``."""

    ordered: bool
    image_size: int
    tiles: int
    """The most slices or tiles that are kept of each modality."""
    tile_mpp: float
    slide_mpp: float | None
    window: Window | None
    """For radiology volumes."""
    value_range: ValueRange | None
    """For 2D radiology of more than 8 bits."""
    feature_channels: int | None = None
    """For pathology that is given as features. Its tiles are then sheets of them."""

    def decode(self, case: Case) -> np.ndarray:
        bags = [self._radiology(case), self._pathology(case)]
        patient = np.full((6, max(map(len, bags)), self.image_size, self.image_size), ABSENT, np.float16)
        for side, bag in enumerate(bags):
            for position, picture in enumerate(bag):
                patient[3 * side : 3 * side + 3, position] = picture
        return patient

    def cache_key(self, case: Case) -> Any:
        mask = case.mask and case.mask_header and case.mask_header.digest
        return [case.digests, list(case.images), mask, self.decoding("ordered")]

    def _radiology(self, case: Case) -> list[np.ndarray]:
        if "radiology" not in case.images:
            return []
        pixels, grid = read_image(case.images["radiology"]), case.headers["radiology"].grid
        if grid is None:
            return [square_picture(pixels, 3, self.image_size, self.value_range)]
        if self.window is None:
            raise InputError("its radiology is a volume, but the training cases had none")
        turn = Symmetry(*grid.upright_turn())
        depths: Sequence[int] = range(grid.upright().shape[0])
        if case.mask and case.mask_header:
            drawn = np.zeros((1, *grid.shape), bool)
            for segment in read_mask(case.mask, case.mask_header).segments:
                drawn[0][segment.slices] |= segment.inside
            mask = turn.image(torch.from_numpy(drawn))
            depths = mask.any((0, 2, 3)).nonzero()[:, 0].tolist()
            if not depths:
                raise InputError(f"its mask {case.mask.name} is empty")
        volume = turn.image(torch.stack([self.window.apply(channel) for channel in pixels]))
        slices = volume[:, evenly(depths, self.tiles)].numpy().swapaxes(0, 1)
        return [square_picture(picture, 3, self.image_size, (0, 1)) for picture in slices]

    def _pathology(self, case: Case) -> list[np.ndarray]:
        if (path := case.images.get("pathology")) is None:
            return []
        if (channels := _feature_channels(case)) != self.feature_channels:
            given, planned = (f"{n} features a tile" if n else "images" for n in (channels, self.feature_channels))
            raise InputError(f"its pathology {path.name} has {given}, but the model takes {planned}")
        if channels:
            vectors = read_features(path)
            kept = evenly(range(len(vectors)), self.tiles * rows_per_sheet(self.image_size, channels))
            return list(as_sheets(vectors[kept], self.image_size))
        if case.headers["pathology"].grid:
            raise InputError(f"its pathology {path.name} is a volume, not a slide, a folder of tiles or a 2D image")
        if is_slide(path):
            tiles = tissue_tiles(path, self.tiles, self.image_size, self.tile_mpp, self.slide_mpp)
        else:
            tiles = [read_image(file) for file in evenly(tile_files(path) or [path], self.tiles)]
        # Tiles of more than 8 bits share one scale from black, or a tile of plain glass would be stretched to noise.
        used = value_range(tiles)
        return [square_picture(tile, 3, self.image_size, used and (0, used[1])) for tile in tiles]


def _feature_channels(case: Case) -> int | None:
    return case.headers["pathology"].channels if is_features(case.images["pathology"]) else None


class BagDataset(CaseDataset):
    """Patients have different counts of slices and tiles, so a batch is padded."""

    @staticmethod
    def collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        most = max(item["image"].shape[1] for item in items)
        padded = (F.pad(item["image"], (0, 0, 0, 0, 0, most - item["image"].shape[1]), value=ABSENT) for item in items)
        return CaseDataset.collate([item | {"image": image} for item, image in zip(items, padded, strict=True)])


def plan_grading(
    cohort: Cohort, grades: Sequence[str] | None, flips: bool | None, modality: Modality, **sizes: Any
) -> GradingPlan:
    names = class_names(cohort)
    if len(names) < 2:
        raise InputError(f"grading needs at least two grades, but the labels have only {names}")
    if grades and (unknown := set(names) - set(grades)):
        raise InputError(f"the label '{min(unknown)}' is not among the grades {list(grades)}")
    order = list(grades) if grades else grade_order(names)
    for name in MODALITIES:
        if not any(name in case.images for case in cohort.labeled()):
            raise InputError(f"no training case has {name}. For one kind of image, use the classification bundle")
    slides = Counter(_feature_channels(case) for case in cohort.labeled() if "pathology" in case.images)
    channels = slides.most_common(1)[0][0]
    if channels and not rows_per_sheet(sizes["image_size"], channels):
        raise InputError(f"{channels} features a tile need a larger image_size. Are the files (tiles, channels)?")
    scans = [case for case in cohort.labeled() if "radiology" in case.images]
    volumes = [case for case in scans if case.headers["radiology"].grid]
    pictures = [case for case in scans if not case.headers["radiology"].grid]
    samples = read_some(volumes, lambda case: voxel_sample(read_image(case.images["radiology"])[0]))
    return GradingPlan(
        classes=order or names,
        ordered=order is not None,
        flips=flips is not False,
        window=Window.fit(samples, modality=modality) if samples else None,
        value_range=value_range(read_some(pictures, lambda case: read_image(case.images["radiology"]))),
        feature_channels=channels,
        **sizes,
    )


def grade_order(names: Sequence[str]) -> list[str] | None:
    """The names from lowest to highest, if they spell a scale: ``1``, ``G2``, ``grade III``, ``low``."""
    steps = {name: re.sub(r"^(grade|g(?=[\s\d]))|grade$|[\s_-]", "", name.casefold()) for name in names}
    if all(step.isdecimal() for step in steps.values()):
        return sorted(names, key=lambda name: int(steps[name]))
    for scale in SCALES:
        if set(steps.values()) <= set(scale):
            return sorted(names, key=lambda name: scale.index(steps[name]))
    return None


def hide_modalities(cases: Sequence[Case], rates: Sequence[float], seed: int) -> None:
    """Drop images from complete cases, toward the shares ``rates`` of complete, radiology-only and pathology-only."""
    complete = [case for case in cases if len(case.images) == 2]
    complete = [complete[i] for i in np.random.default_rng(seed).permutation(len(complete))]
    for kept, hidden, rate in zip(MODALITIES, MODALITIES[::-1], rates[1:], strict=True):
        wanted = round(len(cases) * rate / sum(rates)) - sum(list(case.images) == [kept] for case in cases)
        for _ in range(min(wanted, len(complete))):
            case = complete.pop()
            del case.images[hidden], case.headers[hidden]
