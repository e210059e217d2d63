"""3D Slicer's .mrk.json files. An ROI is a lesion, and its control point's description is its class.

Slicer loads each ROI of a file as a node, and saves each node to a file of its own, named after the node.
So an exported ROI's name starts with its scan's, and the exported file is still there after its correction.
"""

import hashlib
import json
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import write_json
from monai_ssl_plugin.formats.documents import expecting, read_document
from monai_ssl_plugin.formats.grid import turned_sizes
from monai_ssl_plugin.formats.marks import DEFAULT_LABEL, Marks
from monai_ssl_plugin.progress import log

SUFFIX = ".mrk.json"
SCHEMA = "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
TO_LPS = {"LPS": np.ones(3), "RAS": np.array([-1.0, -1.0, 1.0])}
MILLIMETERS = {"mm": 1.0, "um": 0.001}
WRITER = "monai_ssl_plugin"
MAX_NAME_BYTES = 120
# Slicer's save dialog drops other letters from a file's name. Of the signs that it keeps, # { } are ours.
PLAIN_NAME = re.compile(rf"\w[\w .()-]{{0,{MAX_NAME_BYTES - 1}}}", re.ASCII)
EXPORTED_NAME = re.compile(r".*(\{[0-9a-f]{12}\})|([^#]+) #\d+ .*\(\d\.\d\d\)")


def read_markups(paths: list[Path]) -> Marks:
    """The ROIs of one scan. The class of an ROI with no description is empty."""
    found = []
    for path in paths:
        with expecting(path, "a Slicer markups file"):
            found += [_read_roi(markup, path) for markup in read_document(path)["markups"] if not _is_empty(markup)]
    return Marks.of(*zip(*found, strict=True))


def write_markups(folder: Path, scan_name: str, marks: Marks) -> None:
    """Write a scan's detections into the folder, unless a person has saved the file that they would replace."""
    stem = _file_stem(scan_name)
    path = folder / f"{stem}{SUFFIX}"
    if path.exists() and not is_exported(path):
        log.warning(f"{path} has been saved in Slicer, so it is left as it is.")
        return
    # Slicer can't load a file with no markup, but it can load and save an empty point list.
    markups = [_roi(marks, k, stem) for k in range(len(marks))] or [
        {"name": stem, "type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": []}
    ]
    write_json(path, {"@schema": SCHEMA, "writtenBy": WRITER, "digest": _digest(markups), "markups": markups})


def remove_exported(folder: Path) -> None:
    """Delete the folder's files that we wrote and nobody has saved since."""
    for path in filter(is_exported, list(folder.glob(f"*{SUFFIX}"))):
        path.unlink()


def is_exported(path: Path) -> bool:
    """Is the file as we wrote it? Slicer drops our keys when it saves, and an editor leaves the digest wrong."""
    try:
        content = read_document(path)
    except InputError:
        return False
    if not isinstance(content, dict) or content.get("writtenBy") != WRITER:
        return False
    return "digest" not in content or content["digest"] == _digest(content.get("markups"))


def scan_tag(scan_name: str) -> str:
    """What stands for a scan in the names of its exported ROIs, and survives their saving."""
    if PLAIN_NAME.fullmatch(scan_name):
        return scan_name
    return f"{{{_digest(unicodedata.normalize('NFC', scan_name))}}}"


def tag_in(file_name: str) -> str | None:
    """The ``scan_tag`` in the name of a file that comes from an export."""
    match = EXPORTED_NAME.match(file_name)
    return match[1] or match[2] if match else None


def _file_stem(scan_name: str) -> str:
    if (tag := scan_tag(scan_name)) == scan_name:
        return tag
    readable = re.sub(r"[^\w-]+", "_", scan_name).encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    return f"{readable} {tag}"


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def _is_empty(markup: dict[str, Any]) -> bool:
    """A node that was created, and never placed."""
    points = markup.get("controlPoints") or []
    placed = any(point.get("positionStatus", "defined") == "defined" for point in points)
    return not placed and (markup["type"] != "ROI" or not any(markup["size"]))


def _read_roi(markup: dict[str, Any], path: Path) -> tuple[np.ndarray, np.ndarray, str, float, np.ndarray]:
    if markup["type"] != "ROI":
        raise InputError(f"{path.name} has a {markup['type']} markup. Only an ROI gives a lesion's size")
    units = markup.get("coordinateUnits") or "mm"
    if (scale := MILLIMETERS.get(units[0] if isinstance(units, list) else units)) is None:
        raise InputError(f"{path.name} is in {units}, not mm or um")
    signs, point = TO_LPS[markup.get("coordinateSystem", "LPS")], (markup.get("controlPoints") or [{}])[0]
    center = signs * np.array(markup.get("center") or point["position"], float).reshape(3)
    axes = signs[:, None] * np.array(markup.get("orientation", np.eye(3)), float).reshape(3, 3)
    size = np.array(markup["size"], float).reshape(3)
    return scale * center, scale * size, point.get("description", "").strip(), 1.0, axes


def _roi(marks: Marks, k: int, stem: str) -> dict[str, Any]:
    label, center = marks.labels[k], marks.centers[k].round(3).tolist()
    title = f"#{k + 1} {label[:20]} ({marks.scores[k]:.2f})"
    point = {"id": "1", "label": title, "description": "" if label == DEFAULT_LABEL else label, "position": center}
    rotation = _rotation(marks.axes[k])
    size = turned_sizes(marks.sizes[k], rotation.T @ marks.axes[k])
    return (
        {"name": f"{stem} {title}", "type": "ROI", "roiType": "Box", "coordinateSystem": "LPS", "coordinateUnits": "mm"}
        | {"center": center, "orientation": rotation.ravel().tolist(), "size": size.round(3).tolist()}
        | {"controlPoints": [point], "display": {"fillOpacity": 0.0}}
    )


def _rotation(axes: np.ndarray) -> np.ndarray:
    """The rotation that keeps the slices' plane. The axes of a grid may be mirrored, or sheared by a tilted gantry."""
    rotation, triangle = np.linalg.qr(axes)
    rotation *= np.sign(np.diag(triangle))
    return rotation * [1, 1, np.sign(np.linalg.det(rotation))]
