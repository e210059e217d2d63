"""What classification works out from the data: the classes, and how an image becomes the network's input."""

from statistics import mode
from typing import Any

import numpy as np

from monai_ssl_plugin.cases.case import Case, Cohort, class_names
from monai_ssl_plugin.data.picture_prep import ValueRange, color_share, square_picture, value_range
from monai_ssl_plugin.data.sampling import read_some
from monai_ssl_plugin.data.volume_prep import (
    Modality,
    Window,
    channel_order,
    fit_windows,
    read_channels,
    upright_volume,
)
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import read_image
from monai_ssl_plugin.jobs.class_plan import ClassPlan

# An arrow or a label that was drawn in color on a radiograph covers less of it.
COLOR_IMAGE_SHARE = 0.1


class ClassificationPlan(ClassPlan):
    """Also the decoder of images: see ``CaseDataset``."""

    multi_label: bool
    channels: list[str]
    shape: list[int]
    depths: list[int] = []
    """2D: for each of ``channels``, 1 if gray, 3 if in color, or else its count of bands."""
    value_range: ValueRange | None = None
    windows: list[Window] = []
    field_of_view: list[float] = []
    """3D: millimeters along each axis. A smaller volume is padded, to keep sizes comparable; a larger one shrunk."""

    @property
    def in_channels(self) -> int:
        return sum(self.depths) or len(self.windows)

    def decode(self, case: Case) -> np.ndarray:
        if (case.header.grid is None) != (len(self.shape) == 2):
            raise InputError(f"it is {len(case.header.shape)}D, where the training images are {len(self.shape)}D")
        if case.header.grid is None:
            images = (read_image(case.images[name]) for name in channel_order(case, self.channels))
            return np.concatenate(
                [
                    square_picture(p, depth, self.shape[0], self.value_range)
                    for p, depth in zip(images, self.depths, strict=True)
                ]
            )
        share = case.grid.upright().extent / self.field_of_view
        shape = np.rint(share / max(1, share.max()) * self.shape).clip(1).astype(int)
        voxels = upright_volume(read_channels(case, self.channels), self.windows, case.grid, shape.tolist())
        return np.pad(voxels, [(0, 0), *((spare // 2, spare - spare // 2) for spare in self.shape - shape)])

    def cache_key(self, case: Case) -> Any:
        return [case.digests, list(case.images), self.decoding("multi_label")]


def plan_classification(
    cohort: Cohort, image_size: int, volume_size: int, flips: bool | None = None, modality: Modality = "auto"
) -> ClassificationPlan:
    labeled, training = [case for case in cohort if case.labeled], cohort.labeled()
    multi_label = any(len(case.labels) != 1 for case in labeled)
    classes, channels = class_names(labeled), list(training[0].images)
    if len(classes) < (1 if multi_label else 2):
        raise InputError(f"classification needs at least two classes, but the labels have only {classes}")
    common: dict[str, Any] = {"classes": classes, "multi_label": multi_label, "channels": channels}
    volumes = [case for case in training if case.header.grid]
    if len(volumes) > len(training) / 2:
        extents = np.percentile([case.grid.upright().extent for case in volumes], 95, axis=0)
        # A microscope's stack may be thinner than a hundredth of a millimeter.
        extents = extents.round(2 if extents.min() > 1 else 8).tolist()
        windows = fit_windows(volumes, channels, modality)
        return ClassificationPlan(
            **common, flips=bool(flips), shape=[volume_size] * 3, windows=windows, field_of_view=extents
        )
    pictures = [case for case in training if not case.header.grid]
    sample = read_some(pictures, lambda case: [read_image(path) for path in case.images.values()])
    in_color = [any(color_share(pixels) > COLOR_IMAGE_SHARE for pixels in images) for images in sample]
    return ClassificationPlan(
        **common,
        # Left and right have a meaning in radiographs and scans, and none in skin and tissue, which come in color.
        flips=sum(in_color) > len(in_color) / 2 if flips is None else flips,
        shape=[image_size] * 2,
        depths=[_depth(pictures, name) for name in channels],
        value_range=value_range(pixels for images in sample for pixels in images),
    )


def _depth(cases: list[Case], name: str) -> int:
    """By what the images show, and not by how they were saved."""
    candidates = [case for case in cases if case.headers[name].channels > 1]
    if any(read_some(candidates, lambda case: color_share(read_image(case.images[name])))):
        return mode(case.headers[name].channels for case in candidates)
    return 1
