"""``monai-ssl bundle``."""

import shutil
from argparse import Namespace

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.shipped import bundle_folder


def main(arguments: Namespace) -> None:
    folder, dest = bundle_folder(arguments.name), arguments.dest
    if dest:
        if dest.exists() and any(dest.iterdir()):
            raise InputError(f"{dest} is not empty. Give a new folder")
        shutil.copytree(folder, dest, dirs_exist_ok=True)
    print(dest or folder)
