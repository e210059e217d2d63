"""Predicting new cases with a trained bundle."""

from functools import partial

from monai_ssl_plugin import distributed
from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.checks import describe, repeated_ids
from monai_ssl_plugin.errors import InputError, ProblemsError, as_cause, refuse
from monai_ssl_plugin.files import append_csv
from monai_ssl_plugin.inferers.evaluator import CaseEvaluator, Outcomes
from monai_ssl_plugin.inferers.traits import Traits
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.run.inference_report import REPORT, InferenceReport
from monai_ssl_plugin.run.label_next import LABEL_NEXT, already_labeled, write_label_next
from monai_ssl_plugin.run.trained import data_source
from monai_ssl_plugin.run.unusual import UNUSUAL, Typical, describe_batch

PREDICTIONS, FAILURES = "predictions.csv", "failures.csv"
TABLES = PREDICTIONS, FAILURES, LABEL_NEXT


class NewCases:
    """The cases to predict. Results are written as they come, and a case that fails is a row of failures.csv."""

    def __init__(self, task: Task) -> None:
        self.task, self.folder, task.is_scored = task, task.options.output_dir, False
        distributed.start(task.options.device)
        source = data_source(task, labels=task.exports_labels)
        self._labeled: list[Case] = []
        self._unreadable: dict[str, str] = {}
        if source.labels:
            cases, problems = task.job.reader.read_checked(source, task.options.unlabeled_dir)
            refuse(problems)
            task.conform(cases)
            self._labeled = [case for case in cases if case.labeled]
            held_out = {case.patient for case in cases if case.split == "test"}
            cases = [case for case in cases if not case.labeled and case.patient not in held_out]
            if not cases:
                raise InputError(
                    f"{source.path} has no unlabeled scan to give pseudo-labels. Add some: --unlabeled_dir"
                )
        else:
            cases = task.job.reader.read(source)
            refuse(source.problems + repeated_ids(cases))
            self._unreadable = task.job.reader.inspect(cases)
        self.dataset = task.dataset([case for case in cases if case.id not in self._unreadable])

    def predict(self, evaluator: CaseEvaluator) -> None:
        self._cases, self._exports = evaluator.dataset.cases, self.task.exports(evaluator.dataset.cases, self._labeled)
        self._failures: dict[str, str] = {}
        self._doubts: dict[Case, float] = {}
        self._traits: dict[Case, Traits] = {}
        self._unusual: dict[Case, str] = {}
        self._typical, self._report = Typical.read(self.task.options.bundle_root), InferenceReport(self.task)
        distributed.on_first_rank(self._begin)
        evaluator.stream(self._take, partial(describe_batch, self.task, evaluator.network))
        try:
            distributed.on_first_rank(self._finish)
        finally:
            distributed.stop()

    def _begin(self) -> None:
        """Nothing of an earlier run may pass for a result of this one."""
        is_reused = any((self.folder / name).exists() for name in TABLES)
        if (self.folder / REPORT).exists() and not is_reused:
            raise InputError(f"{self.folder / REPORT} is not from an earlier inference. Choose another output_dir")
        self._exports.begin(is_reused)
        for name in (*TABLES, REPORT):
            (self.folder / name).unlink(missing_ok=True)
        for name, cause in self._unreadable.items():
            self._fail(name, cause)

    def _take(self, outcomes: Outcomes) -> None:
        found = {self._cases[index]: outcome for index, outcome in outcomes.items() if not isinstance(outcome, str)}
        for case, outcome in found.items():
            if objection := self._typical.objection(outcome.traits, self.task.options.unusual_above):
                self._unusual[case] = objection
                self._exports.set_aside(case)
        if found:
            rows = (
                [*row, self._unusual.get(case, "")]
                for case, outcome in found.items()
                for row in self.task.rows(case, outcome.prediction)
            )
            append_csv(self.folder / PREDICTIONS, [*self.task.columns, UNUSUAL], rows)
        for index, outcome in outcomes.items():
            case = self._cases[index]
            if isinstance(outcome, str):
                self._fail(case.id, outcome)
                continue
            self._doubts[case], self._traits[case] = round(self.task.doubt(outcome.prediction), 4), outcome.traits
            self._report.add(case, outcome.prediction, self._doubts[case], self._unusual.get(case, ""))
            try:
                self._exports.add(case, outcome.prediction)
            except Exception as error:
                self._fail(case.id, f"it was predicted, but not exported: {as_cause(error)}")

    def _fail(self, name: str, cause: str) -> None:
        self._failures[name] = cause
        append_csv(self.folder / FAILURES, ["id", "cause"], [[name, cause]])

    def _finish(self) -> None:
        if self._doubts:
            labeled = already_labeled(self.task, list(self._doubts))
            write_label_next(self.folder, self._doubts, self._traits, labeled, self._unusual)
            log.info(f"Predictions for {len(self._doubts)} cases: {(self.folder / PREDICTIONS).resolve()}")
            self._exports.finish()
        if self._unusual:
            log.warning(f"{len(self._unusual)} cases are unlike the training data: see the column '{UNUSUAL}'.")
        self._report.write(self.folder, self._unusual, self._failures, bool(self._typical.spreads))
        log.info(f"Report: {(self.folder / REPORT).resolve()}")
        if self._failures:
            listed = ProblemsError(describe(self._failures))
            raise InputError(f"not every case was predicted (see {self.folder / FAILURES}). {listed}")
