"""Writing nnDetection's files: its predictions, and a task that it can train on."""

import hashlib
import pickle
import re
import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.masks import instance_mask
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import atomic, write_json
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.formats.masks import Segment, read_mask
from monai_ssl_plugin.formats.volumes import itk_geometry, write_volume
from monai_ssl_plugin.progress import log, progress

TASK_NAME = "Task900_PseudoLabels"
FOLDS = 5
# A file's name has 255 bytes, of which the ending and a temporary prefix need their share.
MAX_NAME_BYTES = 220


def case_names(cases: Sequence[Case]) -> list[str]:
    """nnDetection's case names hold no dots. One that is too long, or that two cases share, ends in its id's hash."""
    names = [re.sub(r"[^\w-]", "_", case.id) for case in cases]
    # Some file systems ignore letter case.
    counts = Counter(name.casefold() for name in names)
    owners = Counter(name.casefold() for name, case in zip(names, cases, strict=True) if name == case.id)
    for k, (name, case) in enumerate(zip(names, cases, strict=True)):
        is_own = counts[name.casefold()] == 1 or (name == case.id and owners[name.casefold()] == 1)
        if not is_own or len(name.encode()) > MAX_NAME_BYTES:
            digest = hashlib.sha256(case.id.encode(errors="surrogatepass")).hexdigest()[:12]
            names[k] = f"{name.encode()[: MAX_NAME_BYTES - len(digest) - 1].decode(errors='ignore')}_{digest}"
    return names


def write_boxes(path: Path, case: Case, marks: Marks, classes: Sequence[str]) -> None:
    """A box is ``(z0, y0, z1, y1, x0, x1)``, from the voxel before the lesion to the voxel after it."""
    boxes = marks.boxes(case.grid) - [1, 1, 1, 0, 0, 0]
    origin, spacing, direction = itk_geometry(case.grid)
    content = {
        "pred_boxes": boxes[:, [0, 1, 3, 4, 2, 5]].astype(np.float32),
        "pred_scores": marks.scores.astype(np.float32),
        "pred_labels": np.array([classes.index(label) for label in marks.labels], np.int64),
        "restore": True,
        "original_size_of_raw_data": np.array(case.grid.shape),
        "itk_origin": origin,
        "itk_spacing": spacing,
        "itk_direction": direction,
    }
    _write_pickle(path, content)


def write_task(
    folder: Path,
    lesions: Mapping[Case, Marks],
    classes: Sequence[str],
    modalities: Sequence[str],
    read: Callable[[Case], Sequence[np.ndarray]],
) -> None:
    """A task in which pseudo-labeled cases are trained on in every fold, and are in no fold's val.

    Args:
        lesions: the true ones of labeled cases, and the pseudo-labels of others.
        read: gives a case's channels, on its grid.
    """
    task, partial = folder / TASK_NAME, folder / f".partial-{TASK_NAME}"
    if task.exists():
        raise InputError(f"{task} exists already. Remove it, or choose another output_dir")
    shutil.rmtree(partial, ignore_errors=True)
    names = dict(zip(lesions, case_names(list(lesions)), strict=True))
    lesions = {case: marks for case, marks in lesions.items() if case.excluded.region is None}
    if partly_read := len(names) - len(lesions):
        log.warning(f"{partly_read} scans are not exported: nnDetection would learn their ignored parts as background.")
    for case, marks in progress(lesions.items(), "Exporting"):
        images, labels = (
            partial / "raw_splitted" / f"{kind}{'Ts' if case.split == 'test' else 'Tr'}"
            for kind in ("images", "labels")
        )
        for channel, voxels in enumerate(read(case)):
            write_volume(images / f"{names[case]}_{channel:04d}.nii.gz", voxels, case.grid)
        mask, numbered = instance_mask(marks, case.grid, _drawn_lesions(case))
        write_volume(labels / f"{names[case]}.nii.gz", mask, case.grid)
        instances = {str(value): classes.index(label) for value, label in enumerate(numbered.labels, 1)}
        write_json(labels / f"{names[case]}.json", {"instances": instances})
    training = [case for case in lesions if case.split != "test"]
    patients = {name: k % FOLDS for k, name in enumerate(sorted({case.patient for case in training if case.labeled}))}
    splits = []
    for k in range(FOLDS):
        held_out = [
            case
            for case in training
            if case.labeled and (patients[case.patient] if case.fold is None else case.fold % FOLDS) == k
        ]
        hidden = {case.patient for case in held_out}
        splits.append(
            {"train": [names[c] for c in training if c.patient not in hidden], "val": [names[c] for c in held_out]}
        )
    _write_pickle(partial / "preprocessed/splits_final.pkl", splits)
    description = {
        "task": TASK_NAME,
        "name": "PseudoLabels",
        "dim": 3,
        "target_class": None,
        "test_labels": len(training) < len(lesions),
    }
    write_json(
        partial / "dataset.json",
        description | {"labels": dict(enumerate(classes)), "modalities": dict(enumerate(modalities))},
    )
    partial.rename(task)


def _drawn_lesions(case: Case) -> list[Segment]:
    """The true shapes, if the case has a mask on its own grid."""
    if not (case.mask and case.mask_header and case.legend):
        return []
    mask = read_mask(case.mask, case.mask_header, case.legend.channels)
    return [part for _, part in case.legend.lesions(mask)] if mask.grid and mask.grid.matches(case.grid) else []


class _PortableArray:
    """Unpickles as a NumPy array. NumPy 2's own pickles don't open under the NumPy 1 that nnDetection needs."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __reduce__(self) -> tuple:
        array = self.array
        return np.ndarray, ((0,),), (1, array.shape, array.dtype, False, array.tobytes())


def _write_pickle(path: Path, content: Any) -> None:
    if isinstance(content, dict):
        content = {
            key: _PortableArray(value) if isinstance(value, np.ndarray) else value for key, value in content.items()
        }
    with atomic(path, durable=False) as partial:
        partial.write_bytes(pickle.dumps(content, protocol=4))
