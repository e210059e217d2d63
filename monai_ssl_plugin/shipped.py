"""Where the bundles that come with the package are, and what a trained one calls its files."""

from pathlib import Path
from typing import Any
lazy from importlib.metadata import version

from monai_ssl_plugin.version import __version__

MODEL, MODEL_CARD, LICENSE = "models/model.pt", "docs/README.md", "LICENSE"
TRAIN, EVALUATE, INFERENCE = "configs/train.yaml", "configs/evaluate.yaml", "configs/inference.json"
METADATA, LOGGING = "configs/metadata.json", "configs/logging.conf"
TYPICAL = "models/typical.pt"
"""What the training data is like. Runs from before release 0.3 lack it."""
BUNDLE_FILES = (LICENSE, MODEL_CARD, MODEL, LOGGING, METADATA, INFERENCE, EVALUATE, TRAIN)

_PACKAGE = Path(__file__).resolve().parent
# A wheel has the bundles inside the package, and a checkout has them beside it.
BUNDLES_FOLDER = (_PACKAGE if (_PACKAGE / "bundles").is_dir() else _PACKAGE.parent) / "bundles"


def with_versions(metadata: dict[str, Any]) -> dict[str, Any]:
    """A bundle's metadata, with this release and the installed libraries. A user's own bundle keeps its version."""
    required = metadata.get("required_packages_version", {})
    is_ours = metadata.get("version") == required.get(__package__)
    release = {"version": __version__, "changelog": {__version__: "See the changelog of monai_ssl_plugin"}}
    libraries = {name: version(name) for name in ("pytorch-ignite", "timm") if name in required}
    return (
        metadata
        | (release if is_ours else {})
        | {f"{name}_version": version(name.removeprefix("py")) for name in ("monai", "pytorch", "numpy")}
        | {"required_packages_version": required | libraries | {__package__: __version__}}
    )
