"""The manual's way through torch.export, for each bundle and each kind of grader."""

import re
from types import SimpleNamespace
from zipfile import ZipFile

import monai.bundle
import pytest
import torch
from helpers import BUNDLES, ROOT, read_json

from monai_ssl_plugin import grader
from monai_ssl_plugin.cli import main

# The slices and tiles of each patient. The example has 2 patients with 2 of each.
BAGS = [[(1, 0)], [(0, 3)], [(1, 1)], [(2, 0), (1, 0), (3, 0)], [(0, 1), (3, 2), (2, 0), (1, 3), (0, 2)]]


@pytest.fixture(scope="module")
def manual():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.DOTALL)[1], names)
    return SimpleNamespace(**names)


def patients(counts):
    counts = torch.tensor(counts)
    absent = torch.arange(counts.max()) >= counts.repeat_interleave(3, 1)[..., None]
    return torch.rand(*absent.shape, 48, 48).masked_fill(absent[..., None, None], -1)


@pytest.mark.parametrize("name", BUNDLES)
def test_a_packed_network_gives_the_same_outputs(manual, trained, tmp_path, name):
    assert main(["pack", str(trained(name)), str(tmp_path / "shared.zip")]) == 0
    ZipFile(tmp_path / "shared.zip").extractall(tmp_path)
    manual.export_bundle(tmp_path / "shared", tmp_path / "model.pt2")
    exported = manual.load_network(tmp_path / "model.pt2")
    network = monai.bundle.load("shared", bundle_dir=tmp_path, workflow_type="inference", device="cpu").eval()
    image = read_json(tmp_path / "shared/configs/metadata.json")["network_data_format"]["inputs"]["image"]
    images = (torch.rand(count, image["num_channels"], *image["spatial_shape"]) for count in (1, 3))
    for batch in map(patients, BAGS) if name == "mgiml" else images:
        torch.testing.assert_close(exported(batch), network(batch))


@pytest.mark.parametrize(
    "keys",
    [
        pytest.param({"memory_items": 0, "pool_logits": True}, id="auto and modality_dropout"),
        pytest.param({"memory_items": 0}, id="complete_only"),
        pytest.param({"late_fusion": True, "pool_logits": True}, id="supervised"),
    ],
)
def test_the_other_methods_graders_give_the_same_outputs(manual, tmp_path, keys):
    network = grader("test_resnet", 3, 48, **keys)
    manual.export_network(network, [2, 6, 2, 48, 48], [0, 2], tmp_path / "model.pt2")
    exported, scripted = manual.load_network(tmp_path / "model.pt2"), torch.jit.script(network)
    for batch in map(patients, BAGS):
        torch.testing.assert_close(exported(batch), network(batch))
        torch.testing.assert_close(scripted(batch), network(batch))
