"""A JSON list of cases: MONAI's detection datalist with boxes, or the Decathlon's or nnU-Net 1's with masks."""

from pathlib import Path
from typing import Any

import numpy as np

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.source import SPLIT_NAMES, Source, leave_out
from monai_ssl_plugin.cases.masks import MaskLegend
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.documents import expecting, read_document
from monai_ssl_plugin.formats.images import image_name
from monai_ssl_plugin.formats.marks import DEFAULT_LABEL, Marks
from monai_ssl_plugin.formats.markups import SUFFIX


def read(source: Source) -> list[Case] | None:
    if not (lists := _lists(source)):
        return None
    if len(lists) > 1:
        raise InputError(f"{source.path} has {len(lists)} datalists. Give one as dataset_dir, such as {min(lists)}")
    ((path, content),), cases = lists.items(), []
    with expecting(path, "a datalist"):
        for split, entries in _sections(content):
            for entry in entries:
                case = _case(entry if isinstance(entry, dict) else {"image": entry}, path, content, source)
                case.split = split
                cases.append(case)
    names = [case.id for case in cases]
    if len(set(names)) < len(names):
        for case in cases:
            if case.path.is_relative_to(source.folder):
                case.id = case.patient = case.path.relative_to(source.folder).as_posix()
    hidden = [case for case in cases if case.split == "test" and not case.labeled and source.labels]
    if hidden:
        leave_out(len(hidden), hidden[0].path.parent)
    return [case for case in cases if case not in hidden]


def lists_masks(source: Source) -> bool:
    sections = (entries for content in _lists(source).values() for _, entries in _sections(content))
    return any(isinstance(e, dict) and isinstance(e.get("label"), str) for entries in sections for e in entries)


def _lists(source: Source) -> dict[Path, Any]:
    documents = {path: read_document(path) for path in source.files(".json") if not path.name.endswith(SUFFIX)}
    return {path: content for path, content in documents.items() if _sections(content)}


def _sections(content: Any) -> list[tuple[str, list]]:
    items = content.items() if isinstance(content, dict) else ()
    return [
        (SPLIT_NAMES[key], value) for key, value in items if key in SPLIT_NAMES and isinstance(value, list) and value
    ]


def _channel_files(listed: Path, content: dict[str, Any]) -> list[Path]:
    """nnU-Net 1 lists ``a.nii.gz`` for ``a_0000.nii.gz``, ``a_0001.nii.gz``, ..., one for each modality."""
    name = image_name(listed)
    count = len(content["modality"]) if isinstance(content.get("modality"), dict) else 1
    files = [listed.with_name(f"{name}_{k:04d}{listed.name.removeprefix(name)}") for k in range(count)]
    return files if not listed.exists() and any(file.exists() for file in files) else []


def _case(entry: dict[str, Any], path: Path, content: dict[str, Any], source: Source) -> Case:
    files = [source.resolve(text) for text in ([entry["image"]] if isinstance(entry["image"], str) else entry["image"])]
    name, mask = image_name(files[0]), entry.get("label")
    if channels := _channel_files(files[0], content):
        test_mask = files[0].parent.with_name("labelsTs") / files[0].name
        if files[0].parent.name == "imagesTs" and test_mask.exists():
            mask = mask or str(test_mask.absolute())
        files = channels
    case = Case(name, {f"{k:04d}": file for k, file in enumerate(files)}, str(entry.get("patient", "")))
    if not source.labels:
        return case
    if isinstance(mask, str):
        case.labeled, case.mask, case.legend = True, source.resolve(mask), MaskLegend.described(content)
    elif "box" in entry:
        boxes = np.array(entry["box"], float).reshape(len(entry["box"]), 6)
        labels = [str(label) for label in entry.get("label", [DEFAULT_LABEL] * len(boxes))]
        if len(labels) != len(boxes):
            source.problems.append(
                f"case '{case.id}': {path.name} gives it {len(boxes)} boxes and {len(labels)} labels"
            )
        else:
            case.labeled, case.frame, case.lesions = True, source.frame, Marks.of(boxes[:, :3], boxes[:, 3:], labels)
    return case
