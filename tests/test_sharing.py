import json
import shutil
from zipfile import ZipFile

import monai.bundle
import pytest
import torch
from helpers import BRIEF, BUNDLES, SHARED, edit_rows, needs_shared, predict, read_json, read_rows, train

from monai_ssl_plugin.cli import main
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.classification.generated import generate_classification


@pytest.fixture(params=BUNDLES)
def packed(request, trained, tmp_path):
    """The run, and its archive unzipped."""
    run = trained(request.param)
    assert main(["pack", str(run), str(tmp_path / "shared.zip")]) == 0
    ZipFile(tmp_path / "shared.zip").extractall(tmp_path / "far away")
    return run, tmp_path / "far away/shared"


def test_an_archive_names_no_case_and_no_path(packed):
    run, bundle = packed
    secrets = [row["id"] for row in read_rows(run / "eval/splits.csv")] + [
        str(run.parent),
        run.parent.name,
        "generated_data",
    ]
    files = {path.relative_to(bundle).as_posix(): path.read_bytes() for path in bundle.rglob("*") if path.is_file()}
    assert {"LICENSE", "docs/README.md", "models/model.pt", "configs/metadata.json"} < set(files) and len(files) == 9
    assert [(name, secret) for name, content in files.items() for secret in secrets if secret.encode() in content] == []
    assert b"Research, not diagnosis" in files["docs/README.md"] and b"| val | test |" in files["docs/README.md"]


def test_it_predicts_the_same_elsewhere(packed, tmp_path):
    run, bundle = packed
    data = run / "eval/generated_data"
    assert predict(bundle, data, tmp_path / "there") == predict(run, data, tmp_path / "here")


def test_monai_verifies_exports_and_loads_it(packed, tmp_path):
    run, bundle = packed
    files = {"meta_file": str(bundle / "configs/metadata.json"), "config_file": str(bundle / "configs/inference.json")}
    monai.bundle.verify_net_in_out("network_def", **files, device="cpu")
    monai.bundle.ckpt_export("network_def", str(tmp_path / "model.ts"), str(bundle / "models/model.pt"), **files)
    network = monai.bundle.load("shared", bundle_dir=bundle.parent, workflow_type="inference", device="cpu").eval()
    torch.testing.assert_close(network.state_dict(), torch.load(run / "models/model.pt"), rtol=0, atol=0)
    image = read_json(bundle / "configs/metadata.json")["network_data_format"]["inputs"]["image"]
    inputs = torch.rand(3, image["num_channels"], *image["spatial_shape"])
    if image["num_channels"] == 6:
        inputs[0, :3] = inputs[1, 3:] = -1
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts").eval()(inputs), network(inputs))


@needs_shared
def test_its_metadata_fits_the_zoo_s_schema(packed, tmp_path):
    schema = shutil.copy(SHARED / "meta_schema_20240725.json", tmp_path)
    monai.bundle.verify_metadata(str(packed[1] / "configs/metadata.json"), schema)
    metadata = read_json(packed[1] / "configs/metadata.json")
    assert metadata["version"] in metadata["changelog"] and metadata["eval_metrics"]


def test_a_path_from_an_override_is_not_packed(trained, tmp_path, capsys):
    run = shutil.copytree(trained("stsc"), tmp_path / "run")
    config = read_json(run / "configs/inference.json") | {"mine": "$open('/home/someone/ward7.txt')"}
    (run / "configs/inference.json").write_text(json.dumps(config))
    assert main(["pack", str(run), str(tmp_path / "a.zip")]) == 1
    assert "names the path /home/someone/ward7.txt" in capsys.readouterr().err
    assert not (tmp_path / "a.zip").exists()


@pytest.mark.parametrize("renamed", [False, True])
def test_training_starts_from_an_archive(trained, tmp_path, renamed):
    main(["pack", str(trained("stsc")), str(tmp_path / "earlier.zip")])
    generate_classification(tmp_path)
    edit_rows(
        tmp_path / "cases.csv",
        lambda rows: [row | {"label": row["label"][::-1] if renamed else row["label"]} for row in rows],
    )
    run = train(
        "stsc", tmp_path / "run", dataset_dir=tmp_path, start_from=tmp_path / "earlier.zip", learning_rate=1e-9, **BRIEF
    )
    old, new = (torch.load(folder / "models/model.pt") for folder in (trained("stsc"), run))
    torch.testing.assert_close(new["backbone.conv1.0.weight"], old["backbone.conv1.0.weight"])
    assert torch.allclose(new["backbone.fc.weight"], old["backbone.fc.weight"]) != renamed
    assert ("backbone.fc.weight" in (run / "eval/train.log").read_text("utf-8")) == renamed


def test_starting_from_another_backbone_is_refused_though_its_head_fits(trained, tmp_path):
    with pytest.raises(InputError, match="don't fit this network"):
        train("mgiml", tmp_path, start_from=trained("mgiml"), backbone="test_convnext", image_size=64, **BRIEF)
