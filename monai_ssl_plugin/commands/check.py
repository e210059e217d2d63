"""``monai-ssl check``."""

from argparse import Namespace
from collections import Counter
from typing import Any

from monai_ssl_plugin.cases.case import SPLITS, Case, Cohort, class_names, untrained_classes
from monai_ssl_plugin.cases.checks import describe
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import read_image, tile_files
from monai_ssl_plugin.formats.slides import is_slide
from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.jobs.registry import find_job, fitting_jobs
from monai_ssl_plugin.progress import attempt_all
from monai_ssl_plugin.report.page import Section, write_page
from monai_ssl_plugin.run.options import refuse_unknown_keys, training_options
from monai_ssl_plugin.run.splits import new_splits

# These import torch, which a table that is refused shouldn't wait for.
lazy from monai_ssl_plugin.data.sampling import evenly
lazy from monai_ssl_plugin.run.machine import default_size

DRAWN_CASES = 48


def main(arguments: Namespace) -> int:
    job = find_job(arguments.bundle) if arguments.bundle else fitting_jobs(arguments.data)[0]
    refuse_unknown_keys(job.training_options, arguments.overrides)
    keys = arguments.overrides | {"output_dir": arguments.output.parent}
    options = training_options(job, keys)
    cases, problems = job.reader.read_checked(
        job.source(arguments.data, options), getattr(options, "unlabeled_dir", None)
    )
    cohort, _ = new_splits(cases, options)
    if not problems and not cohort.labeled():
        problems.append(f"{arguments.data} has no labeled training case")
    print(f"Job: {job.name}\nData: {cohort.summary()}")
    counts = _counts(cohort)
    width = max(len(str(row[0])) for row in counts)
    for name, *cells in counts:
        print(f"  {name:{width}}" + "".join(f"{cell:>8}" for cell in cells))
    sections = [Section("Counts", f"{cohort.summary()}.", counts)]
    if cohort.labeled():
        options = training_options(job, keys, auto_size=default_size(options.device))
        sections += _plan_and_draw(job, cohort, options, problems)
    warnings = untrained_classes(cohort)
    write_page(arguments.output, "Data check", problems + warnings, sections)
    for line in [*(f"Warning: {text}" for text in warnings), *(f"Problem: {text}" for text in problems)]:
        print(line)
    print(f"Problems: {len(problems) or 'none'}. Overlays: {arguments.output.resolve()}")
    return int(bool(problems))


def _plan_and_draw(job: Job, cohort: Cohort, options: Any, problems: list[str]) -> list[Section]:
    """Decodes every case, and adds to ``problems``. Nothing is cached unless a ``cache_dir`` is given."""
    task_type = job.import_task()
    try:
        task = job.task(task_type.make_plan(task_type.select(cohort, options), options), options)
    except InputError as error:
        unreadable = describe(_unreadable(cohort))
        problems += ([] if str(error) in unreadable else [f"no plan can be made: {error}"]) + unreadable
        return []
    print(f"Plan: {task.plan.model_dump_json()}")
    failures = task.dataset(cohort).failures()
    problems += describe(failures)
    shown = evenly([case for case in cohort if case.classes and case.id not in failures], DRAWN_CASES)
    return [Section("Labeled cases, as the network gets them", gallery=task.draw_labels(shown))]


def _counts(cohort: Cohort) -> list[list[Any]]:
    """Cases, or lesions, by class and split."""
    counts = Counter((name, case.split) for case in cohort for name in (*case.labels, *case.lesions.labels))
    return [["class", *SPLITS], *([name, *(counts[name, split] for split in SPLITS)] for name in class_names(cohort))]


def _unreadable(cases: list[Case]) -> dict[str, str]:
    def read(case: Case) -> None:
        for path in case.images.values():
            for file in tile_files(path) or [path] * (not is_slide(path)):
                read_image(file)

    return {
        case.id: str(error) for case, error in zip(cases, attempt_all(read, cases, "Reading", 2), strict=True) if error
    }
