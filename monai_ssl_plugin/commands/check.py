"""``monai-ssl check``."""

from argparse import Namespace
from collections import Counter
from typing import Any

from monai.bundle import ConfigParser

from monai_ssl_plugin.bundle.read_options import read_options
from monai_ssl_plugin.bundle.training import read_cohort
from monai_ssl_plugin.cases.case import SPLITS, Case, Cohort, class_names, untrained_classes
from monai_ssl_plugin.cases.checks import describe
from monai_ssl_plugin.cases.layouts import guess_job
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.data.sampling import evenly
from monai_ssl_plugin.errors import InputError, nearest_name
from monai_ssl_plugin.formats.images import read_image, tile_files
from monai_ssl_plugin.formats.slides import is_slide
from monai_ssl_plugin.jobs.registry import TASKS
from monai_ssl_plugin.progress import attempt_all
from monai_ssl_plugin.report.page import Section, write_page
from monai_ssl_plugin.shipped import bundle_folder, bundle_job

DRAWN_CASES = 48


def main(arguments: Namespace) -> int:
    job = bundle_job(arguments.bundle) if arguments.bundle else guess_job(Source(arguments.data, "detection"))
    options = _options(job, arguments.overrides)
    cohort, problems = read_cohort(arguments.data, job, options)
    print(f"Job: {job}\nData: {cohort.summary()}")
    counts = _counts(cohort)
    width = max(len(str(row[0])) for row in counts)
    for name, *cells in counts:
        print(f"  {name:{width}}" + "".join(f"{cell:>8}" for cell in cells))
    sections, failures = [Section("Counts", f"{cohort.summary()}.", counts)], {}
    try:
        task = TASKS[job](TASKS[job].make_plan(TASKS[job].select(cohort, options), options), options)
    except InputError as error:
        failures = _unreadable(cohort)
        problems += [] if str(error) in describe(failures) else [f"no plan can be made: {error}"]
    else:
        print(f"Plan: {task.plan.model_dump_json()}")
        failures = task.dataset(cohort).failures()
        shown = evenly([case for case in cohort if case.classes and case.id not in failures], DRAWN_CASES)
        sections.append(Section("Labeled cases, as the network gets them", gallery=task.draw_labels(shown)))
    problems += describe(failures)
    warnings = untrained_classes(cohort)
    write_page(arguments.output, "Data check", problems + warnings, sections)
    for line in [*(f"Warning: {text}" for text in warnings), *(f"Problem: {text}" for text in problems)]:
        print(line)
    print(f"Problems: {len(problems) or 'none'}. Overlays: {arguments.output.resolve()}")
    return int(bool(problems))


def _options(job: str, overrides: dict[str, str]) -> Any:
    """Those of a training run with these overrides. Nothing is cached unless they give a ``cache_dir``."""
    folder = bundle_folder(job)
    config = ConfigParser.load_config_file(folder / "configs/train.yaml") | {"bundle_root": str(folder)}
    known = [key for key in TASKS[job].options_type.model_fields if key in config]
    for key in overrides.keys() - known:
        raise InputError(f"no config key is called '{key}'.{nearest_name(key, known)}")
    options = read_options(TASKS[job].options_type, ConfigParser(config), overrides)
    return options if "cache_dir" in overrides else options.model_copy(update={"cache_dir": None})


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
