"""The report's FROC curve, and findings drawn on their scans."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.geometry.boxes import centers_and_sizes
from monai_ssl_plugin.jobs.detection.plan import DetectionPlan
from monai_ssl_plugin.metrics.bootstrap import TOO_FEW
from monai_ssl_plugin.metrics.froc import CURVE_RATES, RATES, judge_scan
from monai_ssl_plugin.metrics.lesions import classes_count, classes_in
from monai_ssl_plugin.report.page import Section, embed, new_figure, to_picture

SHOWN = 6
PICTURE_SIZE = 192
LESION_COLOR, MARK_COLOR = "#2ee66b", "#ff5545"


def froc_section(metrics: dict[str, Any]) -> Section:
    if "curve" not in metrics:
        return Section("FROC", "These scans have no lesion, so sensitivity is not defined.")
    figure, curve = new_figure(5.5, 3.5), metrics["curve"]
    axes = figure.add_subplot(xscale="log", ylim=(0, 1.02), xlabel="false positives per scan", ylabel="sensitivity")
    axes.plot(CURVE_RATES, curve["sensitivity"])
    if curve["low"]:
        axes.fill_between(CURVE_RATES, curve["low"], curve["high"], alpha=0.2)
    axes.set_xticks(RATES, [f"{rate:g}" for rate in RATES])
    axes.minorticks_off()
    text = f"{metrics['lesions']} lesions in {metrics['scans']} scans. "
    text += "The band is a 95% interval over patients." if curve["low"] else TOO_FEW
    text += " A detection of the wrong class is a false positive, and its lesion is missed." * ("per_class" in metrics)
    if unknown := metrics.get("unknown_classes"):
        text += f" The model lacks these classes, so their lesions count as missed: {', '.join(unknown)}."
    table = [["False positives per scan", *(f"{rate:g}" for rate in RATES)], ["Sensitivity", *metrics["sensitivities"]]]
    return Section("FROC", text, table, [embed(figure)])


def finding_sections(scans: CaseDataset, plan: DetectionPlan, detections: Sequence[Marks]) -> list[Section]:
    lesions, alarms = [], []
    by_class = classes_count(plan.classes, classes_in([case.lesions for case in scans.cases]))
    for index, (case, marks) in enumerate(zip(scans.cases, detections, strict=True)):
        scores, false = judge_scan(marks, case.lesions, case.excluded, by_class)
        lesions += [(score, index, case.lesions[[k]]) for k, score in enumerate(scores)]
        alarms += [(score, index, false[[k]]) for k, score in enumerate(false.scores[:SHOWN])]

    def gallery(title: str, findings: list, color: str, best_first: bool) -> Section:
        pictures = [
            (
                draw_mark(scans.array(index), plan.boxes(scans.cases[index], mark)[0], color),
                f"{scans.cases[index].id}: {mark.sizes.max():.0f} mm, "
                + (f"score {score:.2f}" if score >= 0 else "missed"),
            )
            for score, index, mark in sorted(findings, key=lambda finding: finding[0], reverse=best_first)[:SHOWN]
        ]
        return Section(title, gallery=pictures)

    return [
        gallery("Lesions with the highest scores", lesions, LESION_COLOR, True),
        gallery("Lesions with the lowest scores", lesions, LESION_COLOR, False),
        gallery("False positives with the highest scores", alarms, MARK_COLOR, True),
    ]


def draw_mark(voxels: np.ndarray, box: np.ndarray, color: str = LESION_COLOR) -> str:
    """The axial slice through a box's center, with the box drawn on it."""
    center, size = centers_and_sizes(box)
    side = int(max(48, 3 * size.max()))
    top, left = (center[1:] - side / 2).round().astype(int).tolist()
    picture = to_picture(voxels[0, int(np.clip(center[0], 0, voxels.shape[1] - 1))])
    picture = picture.crop((left, top, left + side, top + side)).resize((PICTURE_SIZE,) * 2, Image.Resampling.BILINEAR)
    corners = (box[[2, 1, 5, 4]] - [left, top] * 2) * PICTURE_SIZE / side
    ImageDraw.Draw(picture).rectangle(corners.tolist(), outline=color, width=1)
    return embed(picture)
