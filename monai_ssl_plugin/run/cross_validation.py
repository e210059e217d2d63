"""Cross-validation: the folds' splits and their one plan, the out-of-fold scores, and the bundle of all folds."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.cases.lineage import NO_LINEAGE
from monai_ssl_plugin.cases.splits import assign_splits, fold_patients
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import write_csv
from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.networks.weights import load_tensors
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.report.page import Section
from monai_ssl_plugin.report.words import terms_section
from monai_ssl_plugin.run.configs import Configs, read_configs
from monai_ssl_plugin.run.evaluation import Evaluation, predict_cases
from monai_ssl_plugin.run.machine import default_size, fit_machine
from monai_ssl_plugin.run.options import training_options
from monai_ssl_plugin.run.predictor import Model
from monai_ssl_plugin.run.publish import publish
from monai_ssl_plugin.run.record import CHECKPOINT, Record, read_record
from monai_ssl_plugin.run.splits import read_lineage, record_splits
from monai_ssl_plugin.run.start import read_data
from monai_ssl_plugin.shipped import EVALUATE, INFERENCE, MODEL

OUT_OF_FOLD = "out_of_fold"


class CrossValidation:
    """Each fold is the test split of one run, whose checkpoint is chosen on a val split of the other folds."""

    def __init__(self, job: Job, keys: dict[str, Any]) -> None:
        size = default_size(keys.get("device", "auto"))
        self.job, self.options = job, fit_machine(training_options(job, keys, auto_size=size))
        self.out, self.cases = self.options.output_dir, sorted(read_data(job, self.options), key=lambda case: case.id)
        self.earlier = read_lineage(self.options.start_from) if self.options.start_from else NO_LINEAGE
        if not self.earlier.is_complete or self.earlier.known(self.cases) or self.earlier.by_name(self.cases):
            raise InputError("start_from may have been trained on these patients, so no fold would be held out")
        if (self.out / CHECKPOINT).exists():
            raise InputError(f"{self.out} holds a single run. Choose another OUT")
        tested = {case.patient for case in self.cases if case.split == "test"}
        self.cohort = Cohort(replace(c, split="test" if c.patient in tested else "train") for c in self.cases)
        own = sorted({case.fold for case in self.cohort.labeled() if case.fold is not None})
        self.folds = {
            self.out / f"fold{fold}": fold_patients(self.cohort, self.options.data_seed, fold, self.options.folds)
            for fold in own or range(self.options.folds)
        }
        if sum(map(len, self.folds.values())) > len(set().union(*self.folds.values())):
            raise InputError("the data set's own folds have a patient in two of them")

    def prepare(self) -> dict[Path, dict[str, str]]:
        """Write the plan and the splits. Returns the keys that lead each fold's run to them."""
        if not any(self.out.glob(f"fold*/{CHECKPOINT}")) or read_record(self.out) is None:
            Record(self.job.name, self.job.import_task().make_plan(self.cohort, self.options).model_dump()).write(
                self.out
            )
        runs = {}
        for folder, patients in self.folds.items():
            held_out = (c.split == "test" or c.patient in patients for c in self.cohort)
            cases = [
                replace(c, split="test" if is_out else None) for c, is_out in zip(self.cohort, held_out, strict=True)
            ]
            assign_splits(cases, self.options.data_seed)
            path = self.out / f"state/{folder.name}_splits.csv"
            write_csv(path, ["id", "split"], ([case.id, case.split] for case in cases))
            runs[folder] = {"splits_from": str(path), "plan_from": str(self.out)}
        return runs

    def finish(self, load: Callable[[Path], Model]) -> None:
        """Score the trained folds, and write their ensemble as a bundle."""
        test, tested, tasks = self.cohort.labeled("test"), [], []
        owners: dict[Case, Any] = {}
        found: dict[Case, np.ndarray] = {}
        for folder, patients in self.folds.items():
            model = load(folder)
            model.task.conform(self.cohort)
            own = [case for case in self.cohort.labeled() if case.patient in patients and case.is_scored]
            predictions = predict_cases(model.task, own + test, model.network, model.inferer)
            found |= dict(zip(own, predictions, strict=False))
            owners |= dict.fromkeys(own, model.task)
            tested.append(predictions[len(own) :])
            tasks.append(model.task)
        task = tasks[0].joined(tasks).pooled(owners)
        task.options = task.options.model_copy(update={"output_dir": self.out})
        evaluation, cases = Evaluation(task, self.cohort), [case for case in self.cohort if case in found]
        if test:
            evaluation.add("test", test, [task.merge(members) for members in zip(*tested, strict=True)])
        evaluation.add(OUT_OF_FOLD, cases, [found[case] for case in cases])

        options = self.options
        summary = (
            f"Method {options.method}, size {options.size}, {len(self.folds)} folds of {len(cases)} labeled cases. "
            f"{OUT_OF_FOLD} scores each case by the one model that never saw it. The bundle averages all models"
            + (", and test scores that." if test else ".")
        )
        weights = {
            f"members.{k}.{name}": value
            for k, folder in enumerate(self.folds)
            for name, value in load_tensors(folder / MODEL).items()
        }
        publish(self._configs(), weights, evaluation, [summary])
        # A network's features are taken from its last layer, which is the last fold's.
        model.typical.write(self.out)
        record_splits(self.out, self.cohort, self.earlier.then(self.cohort, None))
        evaluation.write(summary, more=[self._by_fold(tasks, found), terms_section(task.glossary)])
        log.info(f"The bundle of all folds: {self.out}")

    def _configs(self) -> Configs:
        configs = read_configs(next(iter(self.folds)))
        members = [configs[INFERENCE]["network_def"]] * len(self.folds)
        configs[INFERENCE]["network_def"] = {
            "_target_": "monai_ssl_plugin.networks.NetworkEnsemble",
            "members": members,
        }
        for name in (EVALUATE, INFERENCE):
            merging = {"_target_": "monai_ssl_plugin.inferers.EnsembleInferer", "merge": "$@task.merge"}
            configs[name]["inferer"] = merging | {"inferer": configs[name]["inferer"]}
        return configs

    def _by_fold(self, tasks: list[Any], found: dict[Case, np.ndarray]) -> Section:
        table: list[list[Any]] = [["Fold", "Cases", tasks[0].score_name.upper()]]
        for task, (folder, patients) in zip(tasks, self.folds.items(), strict=True):
            own = [case for case in found if case.patient in patients]
            metrics = task.score(own, [found[case] for case in own], intervals=False)
            table.append([folder.name, len(own), task.key_score(metrics)])
        return Section("Folds", table=table)
