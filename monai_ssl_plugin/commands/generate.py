"""``monai-ssl generate``."""

from argparse import Namespace

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.registry import find_job


def main(arguments: Namespace) -> None:
    job, dest = find_job(arguments.name), arguments.dest
    if dest.exists() and any(dest.iterdir()):
        raise InputError(f"{dest} is not empty")
    job.generate(dest)
    print(dest.resolve())
