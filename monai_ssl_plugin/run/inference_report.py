"""OUT/report.html. It draws a fixed number of cases, so it stays small however many there are."""

import heapq
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.progress import attempt_all
from monai_ssl_plugin.report.page import Section, write_page
from monai_ssl_plugin.report.words import plan_section

REPORT = "report.html"
DRAWN_SCANS, DRAWN_PICTURES, DRAWN_UNUSUAL, LISTED = 12, 36, 6, 100
DOUBT = "Doubt is 0 where the model is sure, 1 for an answer as open as a coin's toss, and more if more is open."
UNLIKE = (
    "These cases are unlike the training data in their intensities, in what the network sees in them (features), or in "
    "the count and size of their findings. Don't trust their results, however sure the model is."
)


class InferenceReport:
    """Keeps the predictions that it will draw, and no others."""

    def __init__(self, task: Task) -> None:
        self.task, self.count = task, 0
        self._doubtful: list[tuple[float, int, Case, np.ndarray | None]] = []
        self._unusual: list[tuple[str, Case, np.ndarray | None]] = []

    def add(self, case: Case, prediction: np.ndarray, doubt: float, objection: str) -> None:
        kept, self.count = None if self.task.draws_from_exports else prediction, self.count + 1
        if objection and len(self._unusual) < DRAWN_UNUSUAL:
            self._unusual.append((f"unusual {objection.replace('|', ', ')}", case, kept))
            return
        heapq.heappush(self._doubtful, (doubt, -self.count, case, kept))
        if len(self._doubtful) > (DRAWN_SCANS if self.task.batch_size == 1 else DRAWN_PICTURES):
            heapq.heappop(self._doubtful)

    def write(self, folder: Path, unusual: Mapping[Case, str], failures: Mapping[str, str], is_checked: bool) -> None:
        doubtful = [
            (f"doubt {doubt:.2f}" + ", unusual" * (case in unusual), case, prediction)
            for doubt, _, case, prediction in sorted(self._doubtful, reverse=True)
        ]
        counts: list[list[Any]] = [
            ["Predicted", "Unlike the training data", "Failed"],
            [self.count, len(unusual) if is_checked else "not checked", len(failures)],
        ]
        sections = [
            Section("Cases", "Every result is in predictions.csv, and label_next.csv says what to label next.", counts)
        ]
        if unusual:
            names = {case.id: objection.replace("|", ", ") for case, objection in unusual.items()}
            sections.append(
                Section(
                    "Unlike the training data", UNLIKE, _listed(names, "Unusual"), gallery=self._drawn(self._unusual)
                )
            )
        if doubtful:
            sections.append(Section("Findings, the most doubtful first", DOUBT, gallery=self._drawn(doubtful)))
        if failures:
            sections.append(Section("Failed", "All of them are in failures.csv.", _listed(failures, "Cause")))
        notices = [f"{len(unusual)} of {self.count} cases are unlike the training data."] * bool(unusual)
        write_page(
            folder / REPORT,
            f"{self.task.job.name.capitalize()} results",
            notices,
            [*sections, plan_section(self.task.plan_in_words())],
        )

    def _drawn(self, entries: list[tuple[str, Case, np.ndarray | None]]) -> list[tuple[str, str]]:
        drawings = attempt_all(lambda entry: self.task.draw_prediction(*entry[1:]), entries, "Drawing", threads=2)
        return [
            (picture, f"{caption} ({remark})")
            for (remark, *_), drawing in zip(entries, drawings, strict=True)
            if not isinstance(drawing, InputError)
            for picture, caption in drawing
        ]


def _listed(texts: Mapping[str, str], title: str) -> list[list[str]]:
    more = [[f"and {len(texts) - LISTED} more", ""]] * (len(texts) > LISTED)
    return [["Case", title], *map(list, list(texts.items())[:LISTED]), *more]
