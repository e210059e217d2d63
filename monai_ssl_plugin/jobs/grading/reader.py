"""Where grading finds a patient's radiology, pathology and grade."""

from pathlib import Path

from monai_ssl_plugin.cases.case import MODALITIES, Case
from monai_ssl_plugin.cases.checks import check_mask
from monai_ssl_plugin.cases.layouts import case_table
from monai_ssl_plugin.cases.layouts.columns import Roles
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.cases.reader import Reader
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.features import is_features
from monai_ssl_plugin.formats.images import find_images, image_name, read_header
from monai_ssl_plugin.formats.tables import Table


class GradingReader(Reader):
    subject = "grading"

    def fit(self, path: Path, table: Table | None) -> int:
        return 2 * (table is not None and any(name in table for name in MODALITIES))

    def from_table(self, table: Table, source: Source) -> list[Case]:
        if not any(name in table for name in MODALITIES):
            table.require(*MODALITIES)
        columns = {name: name for name in MODALITIES}
        return case_table.read(table, source, columns, ["label", "mask"], _add_grades, one_is_enough=True, masks=True)

    def from_images(self, source: Source) -> list[Case]:
        """From the folders ``radiology/`` and ``pathology/``, where a patient's files have one name."""
        folder = source.path
        patients: dict[str, dict[str, Path]] = {}
        found = find_images(folder) if folder.is_dir() else []
        for image in [*found, *sorted(filter(is_features, folder.glob("pathology/*")))] or [source.path]:
            modality, *inner = image.relative_to(folder).parts or [""]
            if modality not in MODALITIES or not inner:
                raise InputError(
                    f"{source.path} needs a cases.csv, or its images in the folders radiology/ and pathology/"
                )
            path = folder / modality / inner[0]
            known = patients.setdefault(image_name(path), {}).setdefault(modality, path)
            if known != path:
                raise InputError(f"{known.name} and {path.name} in {modality}/ are of one patient. Keep one of them")
        return [Case(name, {key: paths[key] for key in MODALITIES if key in paths}) for name, paths in patients.items()]

    def inspect_case(self, case: Case) -> None:
        case.headers = {name: read_header(path, name == "pathology") for name, path in case.images.items()}
        if case.mask and "radiology" in case.images:
            case.mask_header = read_header(case.mask)
            check_mask(case.mask_header, case.header)


def _add_grades(entries: case_table.Entries, roles: Roles, source: Source) -> None:
    case_table.add_classes(entries, roles, source)
    for case, _ in entries:
        if case.labeled and len(case.labels) != 1:
            source.note(case.id, "grading needs exactly one label")
