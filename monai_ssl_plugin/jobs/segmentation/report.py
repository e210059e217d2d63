"""The report's table of classes, and masks drawn on their images."""

from collections.abc import Sequence
from colorsys import hsv_to_rgb
from typing import Any

import numpy as np
from PIL import Image

from monai_ssl_plugin.cases.label_maps import IGNORED
from monai_ssl_plugin.geometry.label_maps import box_of, class_boxes, surface
from monai_ssl_plugin.jobs.segmentation.plan import SegmentationPlan
from monai_ssl_plugin.metrics.bootstrap import TOO_FEW
from monai_ssl_plugin.report.page import Section, embed, to_picture

PICTURE_SIZE = 256
LEAST_SIDE, SURROUNDINGS = 32, 1.6
FILL = 0.25
GLOSSARY = {
    "Dice": "How well the predicted and the true mask overlap: twice their shared size over their sizes' sum. "
    "1 is perfect, and 0 is no overlap.",
    "HD95": "The distance within which 95% of each mask's edge lies from the other's. 0 is perfect. "
    "If only one of the two has a class, it is the image's diagonal.",
}


def color_of(output: int) -> tuple[int, ...]:
    """Hues a golden angle apart, so that neighbors differ however many there are."""
    return tuple(round(255 * part) for part in hsv_to_rgb((output - 1) * 0.382 % 1, 0.85, 1))


def class_section(metrics: dict[str, Any], unit: str) -> Section:
    table: list[list[Any]] = [["Class", "Cases", "Dice", f"HD95, {unit}"]]
    for name, part in metrics["per_class"].items():
        table.append([name, part["cases"], *((part[key], part.get(f"{key}_interval")) for key in ("dice", "hd95"))])
    text = "A case counts for a class if its true or its predicted mask has it."
    return Section("Classes", text + f" {TOO_FEW}" * (metrics.get("dice_interval") is None), table)


def plan_in_words(plan: SegmentationPlan) -> dict[str, str]:
    is_flat, unit = len(plan.patch) == 2, "pixels of the picture" if plan.takes_pictures else "mm"
    intensities = [
        f"CT, {w.low:.0f} to {w.high:.0f} HU"
        if w.modality == "CT"
        else f"{w.low:.1f} to {w.high:.1f} standard deviations from each image's mean"
        for w in plan.windows
    ]
    single = [plan.value_names[group[0] - 1] for group in plan.connected if len(group) == 1]
    return {
        "Classes": ", ".join(plan.classes),
        "Network": f"A {len(plan.patch)}D U-Net of {len(plan.widths)} levels"
        + ", which reads a slice at a time" * (is_flat and not plan.takes_pictures),
        "Pixel size" if is_flat else "Voxel size": f"{' x '.join(f'{step:g}' for step in plan.spacing[::-1])} {unit}",
        "Patch": f"{' x '.join(map(str, plan.patch[::-1]))} {'pixels' if is_flat else 'voxels'}",
        "Intensities": "; ".join(intensities),
        "Turns and mirrorings": f"{plan.symmetry_reason} Training also rotates by up to {plan.degrees:g} degrees.",
        "Parts": f"Only the largest connected part is kept of {', '.join(single)}" if single else "All parts are kept",
    }


def legend_picture(output: int) -> str:
    return embed(Image.new("RGB", (PICTURE_SIZE, 12), color_of(output)))


def draw_masks(voxels: np.ndarray, extent: np.ndarray, truth: np.ndarray, found: np.ndarray | None = None) -> str:
    """The slice with the most errors, or the most of the mask. The truth is a tint, and the prediction a contour.

    Args:
        voxels: a decoded case, of which ``extent`` is the size, and on whose grid the masks are.
    """
    known = truth != IGNORED
    truth = truth * known
    masks: Sequence[np.ndarray] = [truth] if found is None else [truth, found]
    telling = truth > 0 if found is None else (truth != found) & known
    weights = np.count_nonzero(telling, axis=(1, 2)) + np.count_nonzero(truth, axis=(1, 2)) / 2
    depth = int(weights.argmax()) if weights.any() else len(weights) // 2
    steps, shown = (extent / truth.shape)[1:], np.any([mask[depth] for mask in masks], axis=0)
    ends = np.array([(side.start, side.stop) for side in box_of(shown if shown.any() else ~shown)])
    side = max(SURROUNDINGS * (np.ptp(ends, axis=1) * steps).max(), LEAST_SIDE * steps.min())
    half = min(side, extent[1:].max()) / 2 / steps
    frame = np.r_[(ends.mean(1) - half)[::-1], (ends.mean(1) + half)[::-1]].tolist()

    def framed(picture: Image.Image, resampling: Image.Resampling) -> np.ndarray:
        return np.array(picture.transform((PICTURE_SIZE,) * 2, Image.Transform.EXTENT, frame, resampling))

    is_color = len(voxels) == 3 and voxels.shape[1] == 1
    pixels = framed(
        to_picture(np.moveaxis(voxels[:, 0], 0, -1) if is_color else voxels[0, depth]), Image.Resampling.BILINEAR
    )
    planes = [framed(Image.fromarray(mask[depth]), Image.Resampling.NEAREST) for mask in masks]
    for output in class_boxes(planes[0]):
        pixels[planes[0] == output] = (1 - FILL) * pixels[planes[0] == output] + np.multiply(FILL, color_of(output))
    for output in class_boxes(planes[-1]):
        pixels[surface(planes[-1] == output)] = color_of(output)
    return embed(Image.fromarray(pixels))
