"""Write the installed versions into constraints.txt, and the release's into the files that can't look it up."""

import json
import re
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from monai_ssl_plugin.shipped import with_versions
from monai_ssl_plugin.version import __version__

ROOT = Path(__file__).resolve().parents[1]
HEADER = "# The versions that the tests pass with. `make` installs them, and `make versions` refreshes this list.\n"

# A local label, such as torch's +cpu, would tie the list to one index.
installed = {canonicalize_name(found.name): Version(found.version).public for found in distributions()}
pins = [f"{name}=={number}\n" for name, number in sorted(installed.items()) if name not in ("pip", "monai-ssl-plugin")]
(ROOT / "constraints.txt").write_text(HEADER + "".join(pins), encoding="utf-8")

for path in ROOT.glob("bundles/*/configs/metadata.json"):
    metadata = with_versions(json.loads(path.read_text(encoding="utf-8")))
    path.write_text(json.dumps(metadata, indent=2) + "\n", encoding="utf-8")

citation = ROOT / "CITATION.cff"
text = re.sub(r"(?m)^version: .*", f"version: {__version__}", citation.read_text(encoding="utf-8"))
citation.write_text(text, encoding="utf-8")
