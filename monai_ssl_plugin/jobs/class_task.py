"""From a network's probabilities to calibrated ones and to decisions, for the jobs that give a case its classes."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.case_table import NO_FINDING
from monai_ssl_plugin.data.targets import class_weights
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.class_plan import ClassPlan
from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.jobs.options import TrainingOptions
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.metrics.calibration import LEAST, Calibration
from monai_ssl_plugin.metrics.classes import (
    choose_thresholds,
    class_metrics,
    cut_for,
    decide,
    entropy,
    sensitivity_cuts,
)
from monai_ssl_plugin.metrics.positive_class import positive_class
from monai_ssl_plugin.report.classes import GLOSSARY


def with_first_decisions[Plan: ClassPlan](
    plan: Plan, training: Sequence[Case], class_weight_power: float, multi_label: bool = False
) -> Plan:
    """The plan with what the training labels alone say about deciding. With no val, that is all there is."""
    truth = plan.truth(training)
    offsets = -np.log(class_weights(truth, multi_label, class_weight_power).double().numpy())
    calibration = Calibration(offsets=offsets.round(4).tolist(), multi_label=multi_label)
    return plan.model_copy(update={"calibration": calibration, "thresholds": _shares(truth)})


def _shares(scores: np.ndarray) -> list[float]:
    """Half a case is added each way, or a class that has none would get a threshold that any noise exceeds."""
    return ((scores.sum(0) + 0.5) / (len(scores) + 1)).round(6).tolist()


class ClassTask(Task):
    """A prediction holds uncalibrated probabilities on its last axis. Only an ensemble's are calibrated already.

    Its options are ``DecisionOptions``.
    """

    score_name = "auc"
    resamples = 200
    glossary = GLOSSARY
    plan: ClassPlan
    _owners: dict[Case, Self] = {}

    def __init__(self, job: Job, plan: Any, options: Any) -> None:
        super().__init__(job, plan, options)
        if options.sensitivity != "auto":
            if not self._findings:
                raise InputError(
                    f"sensitivity needs two classes or several labels a case, but there are {len(self.plan.classes)} "
                    "classes that exclude each other"
                )
            if not isinstance(options, TrainingOptions):
                self._refuse_without_cuts()

    @property
    def multi_label(self) -> bool:
        return False

    def delivered(self, prediction: np.ndarray) -> np.ndarray:
        """The probabilities of a prediction that predictions.csv shows."""
        return prediction

    @property
    def _findings(self) -> list[int]:
        """The classes that ``sensitivity`` is about."""
        classes = self.plan.classes
        if self.multi_label:
            return list(range(len(classes)))
        return [classes.index(positive_class(classes))] if len(classes) == 2 else []

    # Choosing on val

    def conform(self, cases: Sequence[Case]) -> None:
        if self.options.sensitivity != "auto" and isinstance(self.options, TrainingOptions):
            seen = {name for case in cases if case.split == "val" for name in case.labels}
            if lacking := [self.plan.classes[k] for k in self._findings if self.plan.classes[k] not in seen]:
                raise InputError(f"sensitivity is reached on val, which has no case of '{lacking[0]}'")

    def _refuse_without_cuts(self) -> None:
        cuts = self.plan.sensitivity_cuts
        if not cuts:
            raise InputError(
                "sensitivity is reached on val, and this model has no record of that. Train it with val cases; "
                "for a run of an earlier release, it is enough to repeat its training command"
            )
        if lacking := [self.plan.classes[k] for k in self._findings if not cuts[k]]:
            raise InputError(f"sensitivity is reached on val, which had no case of '{lacking[0]}'")

    def calibrate(self, cases: Sequence[Case], predictions: Sequence[np.ndarray]) -> None:
        plan, truth = self.plan, self._truth(cases)
        scores = np.array([self.delivered(prediction) for prediction in predictions])
        first = plan.calibration or Calibration(offsets=[0] * len(plan.classes), multi_label=self.multi_label)
        plan.calibration = first.fitted(truth, scores)
        scores = plan.calibration(scores)
        plan.thresholds = _shares(scores)
        if self.multi_label:
            plan.thresholds = np.where(truth.any(0), choose_thresholds(truth, scores), plan.thresholds).tolist()
        if self._findings:
            plan.sensitivity_cuts = [sensitivity_cuts(*pair) for pair in zip(truth.T, scores.T, strict=True)]

    # Deciding and scoring

    def calibrated(self, scores: np.ndarray) -> np.ndarray:
        return self.plan.calibration(scores) if self.plan.calibration else scores.astype(float)

    def thresholds(self) -> list[float]:
        plan, sensitivity = self.plan, self.options.sensitivity
        # While training goes on, there are no cuts yet.
        if sensitivity == "auto" or not plan.sensitivity_cuts:
            return plan.thresholds or [0.5] * len(plan.classes)
        cuts = {k: cut_for(plan.sensitivity_cuts[k], sensitivity) for k in self._findings}
        return [cuts.get(k, max(1 - sum(cuts.values()), LEAST**2)) for k in range(len(plan.classes))]

    def judge(self, cases: Sequence[Case], scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The calibrated probabilities and the decisions, from ``(cases, classes)`` uncalibrated ones."""
        owners = [self._owners.get(case, self) for case in cases]
        calibrated, decided = np.empty(scores.shape), np.empty(scores.shape, bool)
        for owner in set(owners):
            own = np.array([other is owner for other in owners])
            calibrated[own] = owner.calibrated(scores[own])
            decided[own] = decide(calibrated[own], owner.thresholds(), self.multi_label)
        return calibrated, decided

    def class_scores(
        self, cases: Sequence[Case], scores: np.ndarray, intervals: bool, ordered: bool = False
    ) -> dict[str, Any]:
        """The metrics of ``(cases, classes)`` uncalibrated probabilities."""
        (scores, decided), patients = self.judge(cases, scores), [case.patient for case in cases]
        thresholds, resamples = self.thresholds() if self.multi_label else None, self.resamples * intervals
        truth = self._truth(cases)
        return class_metrics(truth, scores, self.plan.classes, patients, thresholds, ordered, resamples, decided)

    def _truth(self, cases: Sequence[Case]) -> np.ndarray:
        for case in cases:
            if len(case.labels) != 1 and not self.multi_label:
                raise InputError(f"case '{case.id}': the model gives one label, but the case has {len(case.labels)}")
        return self.plan.truth(cases)

    # Delivering

    def label_of(self, chosen: np.ndarray) -> str:
        """As cases.csv would have it, from a boolean for each class."""
        return "|".join(np.array(self.plan.classes)[chosen]) or NO_FINDING

    @property
    def columns(self) -> list[str]:
        return ["id", "prediction", *(f"p_{name}" for name in self.plan.classes)]

    def rows(self, case: Case, prediction: np.ndarray) -> list[list[Any]]:
        (scores,), (decided,) = self.judge([case], self.delivered(prediction)[None])
        return [[case.id, self.label_of(decided), *scores.round(7).tolist()]]

    @property
    def scored_columns(self) -> list[str]:
        return [*self.columns[:2], "label", *self.columns[2:]]

    def scored_rows(self, case: Case, prediction: np.ndarray) -> list[list[Any]]:
        label = self.label_of(self.plan.truth([case])[0])
        return [[*row[:2], label, *row[2:]] for row in self.rows(case, prediction)]

    def doubt(self, prediction: np.ndarray) -> float:
        return entropy(self.calibrated(self.delivered(prediction)), self.multi_label)

    def caption(self, case: Case, prediction: np.ndarray) -> str:
        """The decision with its probability. With no finding, that of the likeliest."""
        (scores,), (decided,) = self.judge([case], self.delivered(prediction)[None])
        if not decided.any():
            return f"{case.id}: no finding ({self.plan.classes[scores.argmax()]} {scores.max():.0%})"
        return f"{case.id}: " + ", ".join(f"{self.plan.classes[k]} ({scores[k]:.0%})" for k in np.flatnonzero(decided))

    def decisions_in_words(self) -> dict[str, str]:
        classes, thresholds, sensitivity = self.plan.classes, self.thresholds(), self.options.sensitivity
        if self._findings:
            whole = 1 if self.multi_label else sum(thresholds)
            rule = ", ".join(
                f"{classes[k]} from a probability of {100 * thresholds[k] / whole:.3g}%" for k in self._findings
            )
            rule += "" if sensitivity == "auto" else f", for a sensitivity of {100 * sensitivity:g}% on val"
        elif self.plan.thresholds:
            shares = ", ".join(f"{name} {share:.1%}" for name, share in zip(classes, thresholds, strict=True))
            rule = f"the class whose probability is the highest multiple of its usual share ({shares})"
        else:
            rule = "the most probable class"
        return {"Classes": ", ".join(classes) + "; a case may have several" * self.multi_label, "Decision": rule}

    # Ensembles

    def joined(self, members: Sequence[Self]) -> Self:
        task, plans = copy(super().joined(members)), [member.plan for member in members]
        if any(member.multi_label != self.multi_label for member in members):
            raise InputError("these runs can't be averaged: one gives a case one label, and another several")
        if len({member.options.sensitivity for member in members}) > 1:
            raise InputError("these runs were given different sensitivities. Give one `sensitivity` for all")
        if len(members) > 1:
            cuts = zip(*(plan.sensitivity_cuts for plan in plans if plan.sensitivity_cuts), strict=True)
            update = {
                "calibration": None,
                "member_calibrations": [plan.calibration for plan in plans],
                "thresholds": _mean([plan.thresholds for plan in plans]),
                "sensitivity_cuts": [_mean(of_class) for of_class in cuts],
            }
            task.plan = self.plan.model_copy(update=update)
        return task

    def pooled(self, owners: dict[Case, Self]) -> Self:
        task = copy(self)
        task._owners = owners
        return task

    def merge(self, predictions: Sequence[np.ndarray]) -> np.ndarray:
        pairs = zip(self.plan.member_calibrations or [None] * len(predictions), predictions, strict=True)
        return np.mean([calibration(scores) if calibration else scores for calibration, scores in pairs], axis=0)


def _mean(lists: Sequence[list[float]]) -> list[float]:
    """Of those that aren't empty."""
    filled = [values for values in lists if values]
    return np.mean(filled, axis=0).tolist() if filled else []
