"""3D Slicer's .mrk.json files. An ROI is a lesion, and its control point's description is its class."""

from pathlib import Path

import numpy as np

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import write_json
from monai_ssl_plugin.formats.documents import expecting, read_document
from monai_ssl_plugin.formats.marks import DEFAULT_LABEL, Marks
from monai_ssl_plugin.progress import log

SUFFIX = ".mrk.json"
SCHEMA = "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
TO_LPS = {"LPS": np.ones(3), "RAS": np.array([-1.0, -1.0, 1.0])}
# Slicer drops this key when it saves, which tells a corrected file from one that may be replaced.
OUR_MARK = {"writtenBy": "monai_ssl_plugin"}


def read_markups(paths: list[Path]) -> Marks:
    """The ROIs of one scan. The class of an ROI with no description is empty."""
    found = []
    for path in paths:
        with expecting(path, "a Slicer markups file"):
            for markup in read_document(path)["markups"]:
                if markup["type"] != "ROI":
                    raise InputError(f"{path.name} has a {markup['type']} markup. Only an ROI gives a lesion's size")
                if markup.get("coordinateUnits", "mm") != "mm":
                    raise InputError(f"{path.name} is in {markup['coordinateUnits']}, not mm")
                signs, point = TO_LPS[markup.get("coordinateSystem", "LPS")], (markup.get("controlPoints") or [{}])[0]
                center = signs * np.array(markup.get("center") or point["position"], float)
                axes = signs[:, None] * np.array(markup.get("orientation", np.eye(3)), float).reshape(3, 3)
                found.append(
                    (center, np.array(markup["size"], float).reshape(3), point.get("description", "").strip(), 1, axes)
                )
    return Marks.of(*zip(*found, strict=True))


def write_markups(path: Path, marks: Marks) -> None:
    if path.exists() and not OUR_MARK.items() <= read_document(path).items():
        log.warning(f"{path} has been saved in Slicer, so it is left as it is.")
        return
    markups = []
    for k, label in enumerate(marks.labels):
        name, center = f"{label} {k + 1} ({marks.scores[k]:.2f})", marks.centers[k].round(3).tolist()
        point = {"id": "1", "label": name, "description": "" if label == DEFAULT_LABEL else label, "position": center}
        # Slicer wants a rotation, and a box is the same with an axis reversed.
        axes = marks.axes[k] * [1, 1, np.sign(np.linalg.det(marks.axes[k]))]
        markups.append(
            {"name": name, "type": "ROI", "roiType": "Box", "coordinateSystem": "LPS", "coordinateUnits": "mm"}
            | {"center": center, "orientation": axes.ravel().tolist(), "size": marks.sizes[k].round(3).tolist()}
            | {"controlPoints": [point], "display": {"fillOpacity": 0.0}}
        )
    write_json(path, {"@schema": SCHEMA, **OUR_MARK, "markups": markups})
