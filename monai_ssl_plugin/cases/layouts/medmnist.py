"""A MedMNIST .npz file: ``train_images``, ``train_labels`` and so on."""

import numpy as np

from monai_ssl_plugin.cases.case import SPLITS, Case
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.arrays import read_arrays


def read(source: Source) -> list[Case] | None:
    if not (files := source.files(".npz")):
        return None
    if len(files) > 1:
        raise InputError(f"{source.path} has {len(files)} .npz files. Give one as dataset_dir, such as {files[0]}")
    arrays, cases = read_arrays(files[0]), []
    for split in SPLITS:
        images, labels = arrays.get(f"{split}_images", ()), arrays.get(f"{split}_labels", ())
        if source.labels and len(labels) != len(images):
            raise InputError(f"{files[0].name} has {len(images)} {split} images, but {len(labels)} labels")
        for row in range(len(images)):
            case = Case(f"{split}_{row}", {"image": files[0] / f"{split}_images" / str(row)}, split=split)
            if source.labels:
                values = np.ravel(labels[row])
                classes = np.flatnonzero(values) if len(values) > 1 else values
                case.labeled, case.labels = True, tuple(str(int(number)) for number in classes)
            cases.append(case)
    if not cases:
        raise InputError(f"{files[0].name} has no array called train_images, val_images or test_images")
    return cases
