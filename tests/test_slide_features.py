"""Pathology that is given as a foundation model's features."""

import argparse

import numpy as np
import pytest
import torch
from helpers import ROOT, edit_rows, predict, problems_of, read_json, train, write_rows

from monai_ssl_plugin import ModalityInferer, Predictor, grader
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.features import features_shape, read_features
from monai_ssl_plugin.jobs.grading.generated import generate_grading
from monai_ssl_plugin.networks.slide_features import FeatureBagEncoder, as_sheets

VECTORS = np.arange(48.0).reshape(6, 8)


def save(path, content):
    np.save(path, content) if path.suffix == ".npy" else torch.save(content, path)
    return path


def test_each_format_gives_the_same_features(tmp_path):
    tensor = torch.tensor(VECTORS)
    tensors = tensor.float(), tensor.bfloat16(), tensor[None].requires_grad_(), {"features": tensor, "coords": tensor}
    paths = [save(tmp_path / f"{k}.pt", content) for k, content in enumerate(tensors)]
    # h5py wrote this one as CLAM does: in chunks of one tile, appended in two parts, beside `coords`.
    for path in [*paths, save(tmp_path / "a.npy", VECTORS), ROOT / "tests/files/features.h5"]:
        assert features_shape(path) == (6, 8)
        np.testing.assert_array_equal(read_features(path), VECTORS)
    assert read_features(save(tmp_path / "slide.npy", VECTORS[0])).shape == (1, 8)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npy", np.zeros((4, 4, 3), np.float32), r"shape \(4, 4, 3\)"),
        ("a.npy", np.zeros((4, 2), int), "holds int64"),
        ("a.npy", np.zeros((0, 8)), "has no tile"),
        ("a.npy", VECTORS * 1e4, "above 65,504"),
        ("a.npy", VECTORS * np.nan, "NaN"),
        ("a.pt", {"coords": torch.zeros(2)}, r"no 'features', only \['coords'\]"),
        ("a.pt", [torch.zeros(2)], "holds a list"),
        ("a.pt", argparse.Namespace(), "more than tensors"),
        ("a.h5", torch.zeros(2), "unreadable"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name} .*{message}"):
        read_features(save(tmp_path / name, content))


def test_features_are_refused_outside_the_pathology_column(tmp_path):
    write_rows(tmp_path / "cases.csv", [{"radiology": save(tmp_path / "a.npy", VECTORS).name, "label": "G1"}])
    assert "Only the pathology column" in problems_of(tmp_path, "grading")


def test_every_tile_is_pooled_once_whatever_the_sheets_hold_besides():
    vectors, encoder = torch.randn(25, 10).half(), FeatureBagEncoder(10, 4, 6)
    sheets = torch.from_numpy(as_sheets(vectors.numpy(), 6)).float()
    assert len(sheets) == 3 and (sheets[:, 0, 0, 0] == 1).all()
    tiles, padded = encoder.project(vectors.float()), torch.cat([sheets, torch.full_like(sheets, -1)])
    expected = (tiles * encoder.attention(tiles).softmax(0)).sum(0)
    torch.testing.assert_close(encoder(padded.transpose(0, 1)[None]).flatten(), expected)


def test_features_are_not_flipped_and_the_network_exports():
    network, patient = (
        grader("test_resnet", 3, 48, memory_items=0, feature_channels=8).eval(),
        torch.rand(1, 6, 1, 48, 48),
    )
    patient[0, 3:, 0] = torch.from_numpy(as_sheets(VECTORS, 48)[0])
    flipped, plain = (ModalityInferer(views, pathology_features=True)(patient, network) for views in (4, 1))
    torch.testing.assert_close(flipped[0, 2], plain[0, 2])
    assert not torch.equal(flipped[0, 1], plain[0, 1])
    torch.testing.assert_close(torch.jit.script(network)(patient), network(patient))


def test_a_grade_that_a_tenth_of_the_tiles_show_is_learned(tmp_path):
    generate_grading(tmp_path / "data")
    rng = np.random.default_rng(0)

    def with_features(row):
        vectors = rng.normal(size=(rng.integers(40, 400), 64)).astype(np.float32)
        vectors[::10, int(row["id"][-2:]) % 3 * 16 :][:, :16] += 3
        path = row["pathology"] and save(tmp_path / f"data/{row['id']}.npy", vectors).name
        return row | {"pathology": path}

    edit_rows(tmp_path / "data/cases.csv", lambda rows: list(map(with_features, rows)))
    run = train("mgiml", tmp_path / "run", dataset_dir=tmp_path / "data")
    assert read_json(run / "eval/metrics.json")["test"]["pathology"]["auc"] > 0.9

    (tmp_path / "new/pathology").mkdir(parents=True)
    slide = save(tmp_path / "new/pathology/x.pt", torch.tensor(np.load(tmp_path / "data/generated_80.npy")))
    (row,), predictor = predict(run, tmp_path / "new", tmp_path / "out"), Predictor(run, amp=False)
    assert (row["id"], row["prediction"]) == ("x", "G3")
    assert predictor(pathology=slide)["p_G3"] == pytest.approx(float(row["p_G3"]), abs=1e-5)
    with pytest.raises(InputError, match="has 8 features a tile, but the model takes 64 features a tile"):
        predictor(pathology=ROOT / "tests/files/features.h5")
    with pytest.raises(InputError, match="has images, but the model takes 64"):
        predictor(pathology=tmp_path / "data/images/generated_02_pathology.png")
