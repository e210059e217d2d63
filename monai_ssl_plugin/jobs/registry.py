"""The one list of the jobs."""

from monai_ssl_plugin.errors import InputError, nearest_name
from monai_ssl_plugin.jobs.classification.job import CLASSIFICATION
from monai_ssl_plugin.jobs.detection.job import DETECTION
from monai_ssl_plugin.jobs.grading.job import GRADING
from monai_ssl_plugin.jobs.job import Job

JOBS = [DETECTION, CLASSIFICATION, GRADING]


def find_job(name: str) -> Job:
    """By its own name, its bundle's, or the first word of that, such as ``focalmix``."""
    for job in JOBS:
        if name.casefold() in (job.name, job.bundle, job.bundle.partition("_")[0]):
            return job
    names = [job.bundle for job in JOBS]
    raise InputError(f"no bundle is called '{name}'. There are {', '.join(names)}.{nearest_name(name, names)}")
