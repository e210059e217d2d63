"""Predicting new cases with a trained bundle."""

from monai_ssl_plugin import distributed
from monai_ssl_plugin.bundle.trained import data_source
from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.checks import describe, inspect_cases, repeated_ids
from monai_ssl_plugin.cases.cohort import read_checked
from monai_ssl_plugin.cases.layouts import read_cases
from monai_ssl_plugin.errors import InputError, ProblemsError, refuse
from monai_ssl_plugin.files import write_csv
from monai_ssl_plugin.inferers.evaluator import CaseEvaluator
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.progress import log


class NewCases:
    """The cases to predict. One that fails its checks is set aside, and listed at the end."""

    def __init__(self, task: Task) -> None:
        self.task, options = task, task.options
        source = data_source(task, labels="nndetection_task" in options.exports)
        self.labeled: list[Case] = []
        self.failures: dict[str, str] = {}
        if source.labels:
            cases, problems = read_checked(source, options.unlabeled_dir)
            refuse(problems)
            self.labeled = [case for case in cases if case.labeled]
            held_out = {case.patient for case in cases if case.split == "test"}
            cases = [case for case in cases if not case.labeled and case.patient not in held_out]
            if not cases:
                raise InputError(
                    f"{source.path} has no unlabeled scan to give pseudo-labels. Add some: --unlabeled_dir"
                )
        else:
            cases = read_cases(source)
            refuse(source.problems + repeated_ids(cases))
            self.failures = inspect_cases(cases, task.job)
        self.dataset = task.dataset([case for case in cases if case.id not in self.failures])

    def predict(self, evaluator: CaseEvaluator) -> None:
        predictions, failures = evaluator.attempt()
        failures, folder = self.failures | failures, self.task.options.output_dir
        if distributed.rank() == 0:
            if predictions:
                self._write([evaluator.dataset.cases[index] for index in predictions], list(predictions.values()))
            if failures:
                write_csv(folder / "failures.csv", ["id", "cause"], failures.items())
            else:
                (folder / "failures.csv").unlink(missing_ok=True)
        distributed.stop()
        if failures:
            listed = ProblemsError(describe(failures))
            raise InputError(f"not every case was predicted (see {folder / 'failures.csv'}). {listed}")

    def _write(self, cases: list[Case], predictions: list) -> None:
        task, folder = self.task, self.task.options.output_dir
        task.write_predictions(folder / "predictions.csv", cases, predictions)
        doubts = [(case.id, round(task.doubt(scores), 4)) for case, scores in zip(cases, predictions, strict=True)]
        write_csv(folder / "label_next.csv", ["id", "doubt"], sorted(doubts, key=lambda row: -row[1]))
        log.info(f"Predictions for {len(cases)} cases: {(folder / 'predictions.csv').resolve()}")
        task.export(cases, predictions, self.labeled)
