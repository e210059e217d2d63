"""``monai-ssl bundle``."""

import shutil
from argparse import Namespace

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.registry import find_job


def main(arguments: Namespace) -> None:
    folder, dest = find_job(arguments.name).folder, arguments.dest
    if dest:
        if dest.exists() and any(dest.iterdir()):
            raise InputError(f"{dest} is not empty. Give a new folder")
        shutil.copytree(folder, dest, dirs_exist_ok=True)
    print(dest or folder)
