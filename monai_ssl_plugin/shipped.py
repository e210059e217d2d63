"""Where the bundles that come with the package are, and what a trained one calls its files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any
lazy from importlib.metadata import version

from monai_ssl_plugin.errors import InputError, nearest_name
from monai_ssl_plugin.version import __version__

if TYPE_CHECKING:
    from monai_ssl_plugin.cases.case import Job

MODEL, INFERENCE = "models/model.pt", "configs/inference.json"
BUNDLES: dict[Job, str] = {
    "detection": "focalmix_lesion_detection",
    "classification": "stsc_classification",
    "grading": "mgiml_cancer_grading",
}


def bundle_job(name: str) -> Job:
    """The job of a bundle, given by its full name, its method (``focalmix``) or the job itself."""
    for job, bundle in BUNDLES.items():
        if name.casefold() in (job, bundle, bundle.partition("_")[0]):
            return job
    names = list(BUNDLES.values())
    raise InputError(f"no bundle is called '{name}'. There are {', '.join(names)}.{nearest_name(name, names)}")


def bundle_folder(name: str) -> Path:
    package = Path(__file__).resolve().parent
    # A wheel has the bundles inside the package, and a checkout has them beside it.
    home = package if (package / "bundles").is_dir() else package.parent
    return home / "bundles" / BUNDLES[bundle_job(name)]


def with_versions(metadata: dict[str, Any]) -> dict[str, Any]:
    """A bundle's metadata, with this release and the installed libraries."""
    required = {name: version(name) for name in metadata["required_packages_version"] if name != __package__}
    return metadata | {
        "version": __version__,
        "changelog": {__version__: "See the changelog of monai_ssl_plugin"},
        "required_packages_version": {__package__: __version__, **required},
        **{f"{name}_version": version(name.removeprefix("py")) for name in ("monai", "pytorch", "numpy")},
    }
