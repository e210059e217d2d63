"""Segmentation."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import SimpleITK as sitk
import torch
from scipy.special import entr
lazy from monai.networks.nets import DynUNet

from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.cases.label_maps import IGNORED, voxel_grid
from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import read_image
from monai_ssl_plugin.geometry.label_maps import among, box_of, class_boxes
from monai_ssl_plugin.geometry.top_two import WHOLE, TopTwo, averaged, pack
from monai_ssl_plugin.jobs.dicom_exports import DicomExports
from monai_ssl_plugin.jobs.segmentation import report
from monai_ssl_plugin.jobs.segmentation.exports import SegmentationExports, label_image, mask_name
from monai_ssl_plugin.jobs.segmentation.options import SegmentationOptions
from monai_ssl_plugin.jobs.segmentation.plan import MaskDecoder, SegmentationPlan, turned
from monai_ssl_plugin.jobs.segmentation.planner import plan_segmentation
from monai_ssl_plugin.jobs.task import Exports, Figures, Task
from monai_ssl_plugin.metrics.overlap import dice, hd95, overlap_metrics
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.report.page import Section

SHOWN = NAMED = 4
# A voxel of background counts toward a case's doubt if a class has this share of it.
DOUBTED = 0.1


class SegmentationTask(Task):
    """A prediction is a packed ``TopTwo`` on the decoded grid."""

    plan_type = SegmentationPlan
    score_name = "dice"
    batch_size = 1
    resamples = 1000
    glossary = report.GLOSSARY
    draws_from_exports = True
    plan: SegmentationPlan
    _latest: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def make_plan(cls, cohort: Cohort, options: SegmentationOptions) -> SegmentationPlan:
        return plan_segmentation(cohort, options)

    def conform(self, cases: Sequence[Case]) -> None:
        unknown, is_shared = set(), False
        for case in cases:
            if case.legend and case.labels:
                outputs, members = self.plan.outputs_of(case), dict(case.legend.names or ())
                unknown |= {name for name in case.labels if not outputs.keys() >= set(members[name])}
                is_shared |= bool(outputs)
        if unknown and not is_shared:
            raise InputError(
                f"the masks have {', '.join(sorted(unknown))}, but the model segments {', '.join(self.plan.classes)}"
            )
        if unknown:
            log.warning(f"The model lacks these classes, so they count as background: {', '.join(sorted(unknown))}.")

    def masks(self, cases: Sequence[Case], is_own_grid: bool = False) -> CaseDataset:
        return CaseDataset(cases, MaskDecoder(self.plan, is_own_grid), self.options.cache_dir)

    def labels(self, case: Case, prediction: np.ndarray) -> np.ndarray:
        """The outputs on the image's own grid. A case's row and its exports come in turn, and share them."""
        if self._latest is None or self._latest[0] is not prediction:
            self._latest = None
            self._latest = prediction, self.plan.restored(case, prediction)
        return self._latest[1]

    def score(self, cases: Sequence[Case], predictions: Sequence[np.ndarray], intervals: bool = True) -> dict[str, Any]:
        scores = self._case_scores(cases, predictions, with_distances=intervals)
        patients = [case.patient for case in cases]
        return overlap_metrics(scores, self.plan.classes, patients, self.resamples * intervals)

    def _case_scores(
        self, cases: Sequence[Case], predictions: Sequence[np.ndarray], with_distances: bool
    ) -> dict[str, np.ndarray]:
        scores = np.full((2, len(cases), len(self.plan.classes)), np.nan)
        truths, dims = self.masks(cases, is_own_grid=True), 2 if self.plan.takes_pictures else 3
        for k, (case, prediction) in enumerate(zip(cases, predictions, strict=True)):
            truth, grid = np.asarray(truths.array(k)), voxel_grid(case)
            found = self.labels(case, prediction) * (truth != IGNORED)
            box = box_of(found | (truth * (truth != IGNORED)))
            for position, outputs in enumerate(self.plan.outputs):
                pair = [among(mask[box], outputs) for mask in (found, truth)]
                scores[0, k, position] = dice(*pair)
                if with_distances and not np.isnan(scores[0, k, position]):
                    first, second = (mask[0] if dims == 2 else mask for mask in pair)
                    # A miss must never improve the mean.
                    diagonal = float(np.linalg.norm(grid.extent[-dims:]))
                    scores[1, k, position] = min(hd95(first, second, grid.spacing[-dims:]), diagonal)
        return dict(zip(("dice", "hd95")[: 1 + with_distances], scores, strict=False))

    @property
    def _unit(self) -> str:
        return "pixels" if self.plan.takes_pictures else "mm"

    def headline(self, metrics: dict[str, Any]) -> Figures:
        figures = {"Dice": (metrics["dice"], metrics.get("dice_interval"))}
        for name, part in metrics["per_class"].items() if len(self.plan.classes) > 1 else ():
            figures[f"Dice, {name}"] = part["dice"], part.get("dice_interval")
        return figures | {f"HD95, {self._unit}": (metrics["hd95"], metrics.get("hd95_interval"))}

    @property
    def columns(self) -> list[str]:
        return ["id", "mask", *(f"{'pixels' if self.plan.takes_pictures else 'ml'}_{n}" for n in self.plan.classes)]

    def rows(self, case: Case, prediction: np.ndarray) -> list[list[Any]]:
        return [[case.id, mask_name(case), *self._sizes(case, self.labels(case, prediction))]]

    @property
    def scored_columns(self) -> list[str]:
        return ["id", *self.columns[2:], *(f"dice_{name}" for name in self.plan.classes)]

    def scored_rows(self, case: Case, prediction: np.ndarray) -> list[list[Any]]:
        (scores,) = self._case_scores([case], [prediction], with_distances=False)["dice"].round(4).tolist()
        sizes = self._sizes(case, self.labels(case, prediction))
        return [[case.id, *sizes, *("" if np.isnan(score) else score for score in scores)]]

    def _sizes(self, case: Case, labels: np.ndarray) -> list[float]:
        """Each class's milliliters, or pixels."""
        counts = {output: np.count_nonzero(labels[box] == output) for output, box in class_boxes(labels).items()}
        sizes = [sum(int(counts.get(output, 0)) for output in outputs) for outputs in self.plan.outputs]
        return [n if self.plan.takes_pictures else float(f"{n * case.grid.spacing.prod() / 1000:.6g}") for n in sizes]

    def findings(self, case: Case, prediction: np.ndarray) -> list[float]:
        labels = self.labels(case, prediction)
        # A picture has no scale, so its classes are taken as percentages of it.
        return np.log1p(
            np.multiply(self._sizes(case, labels), 100 / labels.size if self.plan.takes_pictures else 1)
        ).tolist()

    def feature_layers(self, network: torch.nn.Module) -> dict[str, torch.nn.Module]:
        if isinstance(network, DynUNet):
            return {"image": network.upsamples[0].transp_conv}
        return super().feature_layers(network)

    def answer(self, case: Case, prediction: np.ndarray) -> sitk.Image:
        image = label_image(case, self.plan.as_values(self.plan.restored(case, prediction)))
        return image[:, :, 0] if self.plan.takes_pictures else image

    def doubt(self, prediction: np.ndarray) -> float:
        """Of a voxel in or near the mask, so that it doesn't measure the size of the scan or of the organ."""
        found = TopTwo.unpack(prediction)
        shares = np.arange(WHOLE + 1) / WHOLE
        counted = (
            plane[(best > 0) | (plane > DOUBTED * WHOLE)] for best, plane in zip(found.best, found.doubt, strict=True)
        )
        counts = np.sum([np.bincount(values, minlength=WHOLE + 1) for values in counted], axis=0)
        return float(counts @ (entr(shares) + entr(1 - shares)) / np.log(2) / max(counts.sum(), 1))

    @property
    def exports_labels(self) -> bool:
        return "nnunet" in self.options.exports

    def exports(self, cases: Sequence[Case], labeled: Sequence[Case]) -> Exports:
        dicom = DicomExports(self.options, self.job.bundle, cases)
        return SegmentationExports(self.plan, self.options, labeled, self.labels, dicom)

    def joined(self, members: Sequence[Self]) -> Self:
        super().joined(members)
        if any(member.plan.members != self.plan.members for member in members):
            raise InputError("these runs can't be averaged: their masks give the classes other values")
        return self

    def adopt(self, case: Case, prediction: np.ndarray, member: Self) -> np.ndarray:
        theirs = member.plan
        if (theirs.turn(case), theirs.shape(case)) == (self.plan.turn(case), self.plan.shape(case)):
            return prediction
        planes = (turned(plane, theirs.turn(case).inverse) for plane in TopTwo.unpack(prediction))
        return pack(np.stack([self.plan.as_decoded(case, plane) for plane in planes]))

    def merge(self, predictions: Sequence[np.ndarray]) -> np.ndarray:
        return averaged(predictions, len(self.plan.values) + 1)

    def sections(
        self,
        cases: Sequence[Case],
        predictions: Sequence[np.ndarray],
        metrics: dict[str, Any],
        network: torch.nn.Module | None,
    ) -> list[Section]:
        by_case = np.ma.masked_invalid(self._case_scores(cases, predictions, with_distances=False)["dice"]).mean(1)
        ranked = np.ma.argsort(by_case)[: by_case.count()].tolist()
        scans, masks, middle = self.dataset(cases), self.masks(cases), max(len(ranked) - SHOWN, 0) // 2

        def gallery(chosen: list[int]) -> list[tuple[str, str]]:
            pictures = []
            for k in chosen:
                found = self.plan.as_decoded(cases[k], self.labels(cases[k], predictions[k]))
                picture = report.draw_masks(scans.array(k), self.plan.extent(cases[k]), masks.array(k), found)
                pictures.append((picture, f"{cases[k].id}: Dice {by_case[k]:.3f}"))
            return pictures

        text = (
            "The true mask is a tint, and the prediction is a contour. Of a volume, a slice with many errors is shown."
        )
        return [
            report.class_section(metrics, self._unit),
            Section("The worst cases", text, gallery=gallery(ranked[:SHOWN])),
            Section("The median cases", gallery=gallery(ranked[middle : middle + SHOWN])),
            Section("Colors", gallery=self._legend()),
        ]

    def draw_labels(self, cases: Sequence[Case]) -> list[tuple[str, str]]:
        scans, masks = self.dataset(cases), self.masks(cases)
        return [
            (report.draw_masks(scans.array(k), self.plan.extent(case), masks.array(k)), case.id)
            for k, case in enumerate(cases)
        ] + self._legend()

    def draw_prediction(self, case: Case, prediction: np.ndarray | None) -> list[tuple[str, str]]:
        values = read_image(self.options.output_dir / mask_name(case)).reshape(voxel_grid(case).shape)
        labels, unit = self.plan.as_outputs(values), "pixels" if self.plan.takes_pictures else "mL"
        sizes = zip(self.plan.classes, self._sizes(case, labels), strict=True)
        found = ", ".join([f"{name} {size:,.{size < 100:d}f} {unit}" for name, size in sizes if size][:NAMED])
        voxels, labels = self.dataset([case]).array(0), self.plan.as_decoded(case, labels)
        return [(report.draw_masks(voxels, self.plan.extent(case), labels), f"{case.id}: {found or 'nothing found'}")]

    def plan_in_words(self) -> dict[str, str]:
        return report.plan_in_words(self.plan)

    def _legend(self) -> list[tuple[str, str]]:
        return [(report.legend_picture(output), name) for output, name in enumerate(self.plan.value_names, 1)]

    def network_format(self) -> tuple[list[int], list[str], list[str]]:
        return self.plan.patch, [w.modality for w in self.plan.windows], ["background", *self.plan.value_names]
