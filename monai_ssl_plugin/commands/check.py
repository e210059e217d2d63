"""``monai-ssl check``."""

from argparse import Namespace
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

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


class _Findings(NamedTuple):
    problems: list[str]
    warnings: list[str]
    sections: list[Section]


def main(arguments: Namespace) -> int:
    """Data that fits several jobs is checked for each, and passes if one of them can train on it."""
    jobs = [find_job(arguments.bundle)] if arguments.bundle else fitting_jobs(arguments.data)
    jobs = [job for job in jobs if arguments.overrides.keys() <= job.training_options.model_fields.keys()] or jobs[:1]
    if len(jobs) == 1:
        findings = _check(jobs[0], arguments)
        write_page(arguments.output, "Data check", findings.problems + findings.warnings, findings.sections)
        print(f"Problems: {len(findings.problems) or 'none'}. Overlays: {arguments.output.resolve()}")
        return int(bool(findings.problems))
    print(f"This data fits {' and '.join(job.name for job in jobs)}, so each is checked. Choose one with --bundle.")
    notices, sections, counts = [], [], {}
    for job in jobs:
        print()
        try:
            findings = _check(job, arguments)
        except InputError as error:
            findings = _Findings([str(error)], [], [])
            print(f"Job: {job.name}\nProblem: {error}")
        notices += [f"For {job.name}: {text}" for text in findings.problems + findings.warnings]
        sections += [replace(section, title=f"{section.title} ({job.name})") for section in findings.sections]
        counts[job.name] = len(findings.problems)
    write_page(arguments.output, "Data check", notices, sections)
    summary = ", ".join(f"{count or 'none'} for {name}" for name, count in counts.items())
    print(f"\nProblems: {summary}. Overlays: {arguments.output.resolve()}")
    return int(all(counts.values()))


def _check(job: Job, arguments: Namespace) -> _Findings:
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
    if problems:
        problems += describe(_unreadable(cohort))
    else:
        options = training_options(job, keys, auto_size=default_size(options.device))
        sections += _plan_and_draw(job, cohort, options, problems)
    warnings = untrained_classes(cohort)
    for line in [*(f"Warning: {text}" for text in warnings), *(f"Problem: {text}" for text in problems)]:
        print(line)
    return _Findings(problems, warnings, sections)


def _plan_and_draw(job: Job, cohort: Cohort, options: Any, problems: list[str]) -> list[Section]:
    """Decodes every case, and adds to ``problems``. Nothing is cached unless a ``cache_dir`` is given."""
    task_type = job.import_task()
    try:
        task = job.task(task_type.make_plan(task_type.select(cohort, options), options), options)
    except InputError as error:
        unreadable = describe(_unreadable(cohort))
        problems += ([] if str(error) in unreadable else [f"no plan can be made: {error}"]) + unreadable
        return []
    words = task.plan_in_words()
    print("Plan:", *(f"  {part}: {text}" for part, text in words.items()), sep="\n")
    failures = task.dataset(cohort).failures()
    problems += describe(failures)
    shown = evenly([case for case in cohort if case.classes and case.id not in failures], DRAWN_CASES)
    plan = Section("Plan", table=[["", ""], *map(list, words.items())])
    return [plan, Section("Labeled cases, as the network gets them", gallery=task.draw_labels(shown))]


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
