"""The one list of the jobs."""

from pathlib import Path

from monai_ssl_plugin.cases.layouts.case_table import find_cases
from monai_ssl_plugin.errors import InputError, nearest_name
from monai_ssl_plugin.jobs.classification.job import CLASSIFICATION
from monai_ssl_plugin.jobs.detection.job import DETECTION
from monai_ssl_plugin.jobs.grading.job import GRADING
from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.jobs.segmentation.job import SEGMENTATION

JOBS = [DETECTION, CLASSIFICATION, GRADING, SEGMENTATION]


def fitting_jobs(data: Path) -> list[Job]:
    """Those that the data's layout suggests most."""
    if not data.exists():
        raise InputError(f"{data} does not exist")
    table = find_cases(data)
    fits = [job.reader.fit(data, table) for job in JOBS]
    return [job for job, fit in zip(JOBS, fits, strict=True) if fit == max(fits) > 0] or JOBS[:1]


def find_job(name: str) -> Job:
    """By its own name, its bundle's, or the first word of that, such as ``focalmix``."""
    for job in JOBS:
        if name.casefold() in (job.name, job.bundle, job.bundle.partition("_")[0]):
            return job
    names = [job.bundle for job in JOBS]
    raise InputError(f"no bundle is called '{name}'. There are {', '.join(names)}.{nearest_name(name, names)}")
