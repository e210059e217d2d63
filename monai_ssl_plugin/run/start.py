"""What one rank does before training: read and split the data, make or resume the plan, and record the experiment."""

from dataclasses import dataclass, field
from typing import Any

from monai_ssl_plugin.cases.case import Case, Cohort, untrained_classes
from monai_ssl_plugin.cases.splits import split_problems
from monai_ssl_plugin.errors import InputError, refuse
from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.jobs.options import TrainingOptions
from monai_ssl_plugin.run.record import GENERATED_DATA, Record, read_record
from monai_ssl_plugin.run.resuming import continued, fingerprint
from monai_ssl_plugin.run.splits import new_splits, read_lineage, record_splits, resumed_splits
from monai_ssl_plugin.run.trained import GENERATED_NOTICE
from monai_ssl_plugin.shipped import MODEL

UNKNOWN_START_NOTICE = (
    "start_from has no record of whom it was trained on. So no case is test unless the data says so, "
    "and val may be too high."
)


@dataclass
class Start:
    cohort: Cohort
    plan: dict[str, Any]
    notices: list[str] = field(default_factory=list)


def read_data(job: Job, options: TrainingOptions) -> list[Case]:
    data = options.dataset_dir or options.output_dir / GENERATED_DATA
    if options.dataset_dir is None and not (data / "cases.csv").exists():
        job.generate(data)
    cases, problems = job.reader.read_checked(job.source(data, options), getattr(options, "unlabeled_dir", None))
    refuse(problems)
    return cases


def start(job: Job, options: TrainingOptions, cases: list[Case], record: Record, begun: Record | None) -> Start:
    """
    Args:
        record: of this command. It gets the data's hashes and the plan, and is written.
        begun: of the run that is resumed, if any.
    """
    run, task_type = options.output_dir, job.import_task()
    if begun:
        cohort, lineage = resumed_splits(cases, options), read_lineage(run)
    elif (run / MODEL).exists():
        raise InputError(f"{run} holds a model but no checkpoint to resume. Choose another output_dir")
    else:
        cohort, lineage = new_splits(cases, options)
    if not cohort.labeled():
        raise InputError(f"{options.dataset_dir} has no labeled training case")
    selected = task_type.select(cohort, options)
    record.plan = begun.plan if begun else _plan(job, options, selected)
    job.task(record.plan, options).conform(selected)
    record.data = fingerprint(selected)
    if begun:
        record = continued(begun, record, options)
    record.write(run)
    record_splits(run, cohort, lineage)

    notices = [GENERATED_NOTICE] * (options.dataset_dir is None) + [UNKNOWN_START_NOTICE] * (not lineage.is_complete)
    if split_problems(cohort):
        notices.append("The recorded splits have a patient on two sides, so the scores are too high. Train anew.")
    if not selected.labeled("val"):
        notices.append("There are no val cases, so the last epoch's model is kept.")
    return Start(selected, record.plan, notices + untrained_classes(selected) + record.changes)


def _plan(job: Job, options: TrainingOptions, cohort: Cohort) -> dict[str, Any]:
    if options.plan_from is None:
        return job.import_task().make_plan(cohort, options).model_dump()
    source = read_record(options.plan_from)
    if source is None or source.job != job.name:
        raise InputError(f"plan_from {options.plan_from} is not the folder of a {job.name} run")
    if unknown := {name for case in cohort.labeled() for name in case.classes} - set(source.plan["classes"]):
        raise InputError(f"the plan of {options.plan_from} has no class '{min(unknown)}'")
    return source.plan
