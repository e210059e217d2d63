"""The report's FROC curve, and findings drawn on their scans."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.formats.marks import NO_MARKS, Marks
from monai_ssl_plugin.geometry.boxes import centers_and_sizes
from monai_ssl_plugin.jobs.detection.plan import DetectionPlan
from monai_ssl_plugin.metrics.average_precision import box_ious
from monai_ssl_plugin.metrics.bootstrap import TOO_FEW
from monai_ssl_plugin.metrics.froc import CURVE_RATES, RATES, judge_scan
from monai_ssl_plugin.metrics.lesions import Scan, classes_count, classes_in
from monai_ssl_plugin.report.page import Section, embed, new_figure, to_picture

SHOWN = 6
PICTURE_SIZE = 192
LESION_COLOR, MARK_COLOR = "#2ee66b", "#ff5545"
LEGEND = "An axial and a coronal slice of each. The true box is green, and the predicted one red."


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


class Finding(NamedTuple):
    score: float
    scan: int
    lesion: Marks
    mark: Marks

    @property
    def iou(self) -> float:
        return float(box_ious(self.mark, self.lesion).max(initial=0))


def finding_sections(scans: CaseDataset, plan: DetectionPlan, detections: Sequence[Marks]) -> list[Section]:
    lesions, alarms = [], []
    by_class = classes_count(plan.classes, classes_in([case.lesions for case in scans.cases]))
    for index, (case, marks) in enumerate(zip(scans.cases, detections, strict=True)):
        scores, false = judge_scan(marks, case.lesions, case.excluded, by_class)
        best = Scan(marks, case.lesions, case.excluded).best_hits(by_class)
        lesions += [Finding(score, index, case.lesions[[k]], best[k]) for k, score in enumerate(scores)]
        alarms += [Finding(score, index, NO_MARKS, false[[k]]) for k, score in enumerate(false.scores[:SHOWN])]

    def picture(finding: Finding) -> tuple[str, str]:
        case, (score, index, lesion, mark) = scans.cases[finding.scan], finding
        caption = f"{case.id}: {(lesion or mark).sizes.max():.0f} mm, " + (f"score {score:.2f}" if mark else "missed")
        caption += f", IoU {finding.iou:.2f}" if lesion and mark else ""
        return draw_boxes(scans.array(index), plan.boxes(case, lesion), plan.boxes(case, mark)), caption

    def gallery(title: str, findings: list[Finding], rank: Callable[[Finding], float], text: str = "") -> Section:
        return Section(title, text, gallery=[picture(finding) for finding in sorted(findings, key=rank)[:SHOWN]])

    found = [finding for finding in lesions if finding.mark]
    fit = f"The lesions that were hit have a median IoU of {np.median([f.iou for f in found]):.2f}." if found else ""
    return [
        gallery("Lesions with the highest scores", lesions, lambda finding: -finding.score, LEGEND),
        gallery("Lesions with the lowest scores", lesions, lambda finding: finding.score),
        gallery("Boxes that fit worst", found, lambda finding: finding.iou, fit),
        gallery("False positives with the highest scores", alarms, lambda finding: -finding.score),
    ]


def draw_boxes(voxels: np.ndarray, lesions: np.ndarray, marks: np.ndarray | None = None) -> str:
    """The axial and the coronal slice through the first box's center, with the boxes on them. With none, the middle."""
    colored = [(box, LESION_COLOR) for box in lesions] + [(box, MARK_COLOR) for box in (() if marks is None else marks)]
    center, size = centers_and_sizes(colored[0][0] if colored else np.r_[0, 0, 0, voxels.shape[1:]])
    side, both = (
        int(max(48, 3 * size.max()) if colored else size.max()),
        Image.new("RGB", (PICTURE_SIZE, 2 * PICTURE_SIZE)),
    )
    for across, down in ((0, 1), (1, 0)):
        top, left = (center[[down, 2]] - side / 2).round().astype(int).tolist()
        plane = to_picture(voxels[0].swapaxes(0, across)[int(np.clip(center[across], 0, voxels.shape[1 + across] - 1))])
        plane = plane.crop((left, top, left + side, top + side)).resize((PICTURE_SIZE,) * 2, Image.Resampling.BILINEAR)
        for box, color in colored:
            corners = (box[[2, down, 5, down + 3]] - [left, top] * 2) * PICTURE_SIZE / side
            ImageDraw.Draw(plane).rectangle(corners.tolist(), outline=color, width=1)
        # The first axis points to the head, which belongs at the top.
        both.paste(ImageOps.flip(plane) if across else plane, (0, across * PICTURE_SIZE))
    return embed(both)
