"""The segments that a 3D Slicer ``.seg.nrrd`` lists in its header."""

from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import SimpleITK as sitk

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.documents import expecting


class SlicerSegment(NamedTuple):
    name: str
    layer: int
    value: int | None
    """None in older files, where a segment has its layer to itself."""


def slicer_segments(path: Path) -> list[SlicerSegment] | None:
    """None for any other image. The file's header must be readable."""
    if path.suffix.lower() not in (".nrrd", ".nhdr"):
        return None
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys() if key.startswith("Segment")}
    if not fields:
        return None
    if "Segmentation_Extent" in fields:
        raise InputError(f"{path.name} is in Slicer's legacy format. Open it in Slicer and save it again")
    prefixes = takewhile(lambda key: {f"{key}ID", f"{key}Name"} & fields.keys(), (f"Segment{k}_" for k in count()))
    with expecting(path, "a Slicer segmentation"):
        return [
            SlicerSegment(
                fields.get(f"{key}Name", "").encode(errors="surrogateescape").decode(errors="replace").strip(),
                int(fields.get(f"{key}Layer", k if reader.GetNumberOfComponents() > 1 else 0)),
                int(fields[f"{key}LabelValue"]) if f"{key}LabelValue" in fields else None,
            )
            for k, key in enumerate(prefixes)
        ]
