"""Finding a data set's Slicer markups files, and the scan that each one belongs to."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import image_name, is_image
from monai_ssl_plugin.formats.markups import SUFFIX, scan_tag, tag_in

# A saved scene has its screenshot and its segmentations beside the scan.
SCENE_IMAGES = (".png", ".seg.nrrd")


def find_markups(source: Source, cases: list[Case]) -> list[Path]:
    """The files below ``dataset_dir``, and those beside its scans, wherever they are. All paths are absolute."""
    names: dict[str, list[str]] = {}
    for folder, inner, files in os.walk(os.path.abspath(source.path)):
        names[folder], inner[:] = files, [name for name in inner if not name.startswith(".")]
    # As text, since a large table's paths would take seconds as Path objects.
    paths = [str(path) for case in cases for path in case.images.values()]
    parents = {path.rpartition(os.sep)[0] for path in paths}
    outside = {parent for parent in parents if os.path.abspath(parent) not in names}
    series = [path for path in paths if path.rpartition(os.sep)[0] in outside and os.path.isdir(path)]
    for folder in {os.path.abspath(path) for path in (*outside, *series, str(source.folder))} - names.keys():
        names[folder] = next(os.walk(folder), ("", [], []))[2]
    return sorted(
        Path(folder, name) for folder in names for name in names[folder] if name.endswith(SUFFIX) and name[0] != "."
    )


class Owners:
    """Tells which scan a markups file belongs to."""

    def __init__(self, cases: list[Case]) -> None:
        self._used = {_absolute(path) for case in cases for path in (*case.images.values(), case.mask) if path}
        self._beside: dict[Path, set[Case]] = defaultdict(set)
        self._below: dict[Path, set[Case]] = defaultdict(set)
        by_file, by_id = defaultdict(set), defaultdict(set)
        for case in cases:
            for name in _spellings(case.id):
                by_id[name].add(case)
            for path in map(_absolute, case.images.values()):
                for name in _spellings(image_name(path)):
                    by_file[name].add(case)
                for folder in (path, path.parent):
                    self._beside[folder].add(case)
                for folder in (path, *path.parents):
                    self._below[folder].add(case)
        self._named = dict(by_id | by_file)
        self._strangers: dict[Path, set[str]] = {}

    def is_beside_a_scan(self, file: Path) -> bool:
        return bool(self._beside[file.parent])

    def of(self, file: Path) -> Case | None:
        """None if the file is named after an image beside it that the data set leaves out."""
        folder, name = file.parent, unicodedata.normalize("NFC", unquote(file.name.removesuffix(SUFFIX)))
        strangers, below = self._strangers_in(folder), self._below[folder]
        only = next(iter(below)) if len(below) == 1 and not strangers else None
        if tag := tag_in(name):
            starts = [tag]
        elif only and self._beside[folder]:
            return only
        else:
            starts = [name[: match.start()] for match in re.finditer(r"[ _.-]|$", name)]
        for start in reversed(starts):
            named = self._named.get(start, set())
            if start in strangers and not named & self._beside[folder]:
                return None
            if named:
                # Scans in several folders may have one name.
                candidates = named & below or named
                only = next(iter(candidates)) if len(candidates) == 1 else None
                break
        if only is None:
            raise InputError(f"{file} belongs to no scan. Name it after its scan, or give each scan a folder")
        return only

    def _strangers_in(self, folder: Path) -> set[str]:
        """The names of the folder's images that no case uses."""
        if folder not in self._strangers:
            images = [] if folder in self._used else filter(is_image, folder.iterdir())
            unused = [path for path in images if path not in self._used and not path.name.endswith(SCENE_IMAGES)]
            self._strangers[folder] = {name for path in unused for name in _spellings(image_name(path))}
        return self._strangers[folder]


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _spellings(name: str) -> set[str]:
    return {unicodedata.normalize("NFC", name), scan_tag(name)}
