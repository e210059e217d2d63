import zlib
from collections import Counter

import numpy as np
import pytest
import tifffile
from helpers import (
    BRIEF,
    ball_scan,
    edit_rows,
    history,
    load,
    predict,
    read_json,
    train,
    write_image,
    write_rows,
)
from PIL import Image

from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.slides import tissue_tiles
from monai_ssl_plugin.jobs.grading.generated import generate_grading
from monai_ssl_plugin.jobs.grading.plan import grade_order, hide_modalities, plan_grading
from monai_ssl_plugin.jobs.grading.task import VIEWS


def write_slide(path, side, mpp=0.5, seed=0):
    """Glass, with tissue in one corner only. Its stripes are 32 microns apart."""
    glass = np.full((256, 256, 3), 245, np.uint8)
    tissue = np.where(np.arange(256)[:, None, None] * mpp % 32 < 16, [200, 90, 170], [120 + seed, 40, 140]) + glass * 0
    count, glass, tissue = (
        -(-side // 256),
        *(zlib.compress(tile.astype(np.uint8).tobytes()) for tile in (glass, tissue)),
    )
    tiles = (tissue if min(y, x) >= count * 0.7 else glass for y in range(count) for x in range(count))
    resolution = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"} if mpp < 9 else {}
    tifffile.imwrite(
        path, tiles, shape=(side, side, 3), dtype=np.uint8, tile=(256, 256), compression="zlib", **resolution
    )
    return path


def test_it_learns_from_either_modality(trained):
    metrics, last = read_json(trained("mgiml") / "eval/metrics.json")["test"], history(trained("mgiml"))[-1]
    assert all(metrics[view]["auc"] > 0.8 and "kappa" in metrics[view] for view in VIEWS)
    assert metrics["mean"]["auc"] == pytest.approx(np.mean([metrics[view]["auc"] for view in VIEWS]))
    draws = read_json(trained("mgiml") / "eval/bootstrap.json")["draws"]["test"]
    np.testing.assert_allclose(draws["mean/auc"], np.mean([draws[f"{view}/auc"] for view in VIEWS], 0), atol=1e-5)
    assert {"cmb", "fmc", "cosine_before", "cosine_after", "memory_used"} <= set(last)


def test_predictions_say_what_they_used_and_never_see_a_label(trained, tmp_path):
    generate_grading(tmp_path / "data")
    rows = predict(trained("mgiml"), tmp_path / "data", tmp_path / "first")
    assert [row["modalities"] for row in rows[:3]] == ["pathology", "radiology", "radiology+pathology"]
    edit_rows(tmp_path / "data/cases.csv", lambda rows: [row | {"label": "G1"} for row in rows])
    assert predict(trained("mgiml"), tmp_path / "data", tmp_path / "second") == rows
    for modality in ("radiology", "pathology"):
        (tmp_path / "plain" / modality).mkdir(parents=True)
        (tmp_path / f"data/images/generated_02_{modality}.png").rename(tmp_path / f"plain/{modality}/new.png")
    (alone,) = predict(trained("mgiml"), tmp_path / "plain", tmp_path / "third")
    assert float(alone["p_G1"]) == pytest.approx(float(rows[2]["p_G1"]), abs=1e-5)


@pytest.mark.parametrize("method", ["auto", "supervised", "complete_only", "modality_dropout"])
def test_the_other_methods_train(tmp_path, method):
    run = train("mgiml", tmp_path, method=method, **BRIEF)
    assert read_json(run / "eval/bootstrap.json")["counts"]["labeled"] == (27 if method == "complete_only" else 45)
    assert "cosine_after" not in history(run)[-1]


def test_unlabeled_patients_train_from_empty_labels_a_fraction_and_a_folder(tmp_path):
    generate_grading(tmp_path / "data")
    for name in ("radiology/a.png", "pathology/a.png", "pathology/b.png"):
        (tmp_path / "pool" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (48, 48), zlib.crc32(name.encode()) % 2**24).save(tmp_path / "pool" / name)
    keys = {"dataset_dir": tmp_path / "data", "labeled_fraction": 0.4, **BRIEF}
    runs = [train("mgiml", tmp_path / "all", unlabeled_dir=tmp_path / "pool", **keys)]
    runs.append(train("mgiml", tmp_path / "none", unlabeled_fraction=0, **keys))
    assert read_json(runs[0] / "eval/bootstrap.json")["counts"] == {"labeled": 18, "unlabeled": 44}
    assert history(runs[0])[-1]["loss"] != history(runs[1])[-1]["loss"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"radiology": "", "pathology": ""}, "has neither radiology nor pathology"),
        ({"label": "G1|G2"}, "needs exactly one label"),
    ],
)
def test_an_unusable_case_is_refused_by_name(tmp_path, change, message):
    generate_grading(tmp_path)
    edit_rows(tmp_path / "cases.csv", lambda rows: rows[7].update(change))
    with pytest.raises(InputError, match=f"generated_07.*{message}"):
        train("mgiml", tmp_path / "run", dataset_dir=tmp_path)


@pytest.mark.parametrize("mpp", [0.25, 0.5, 1.0])
def test_tiles_are_tissue_at_the_stated_scale(tmp_path, mpp):
    tiles = tissue_tiles(write_slide(tmp_path / "slide.tiff", 5120, mpp), 6, 64, 2.0)
    assert len(tiles) == 6
    for tile in tiles:
        assert (tile[1] < 100).mean() > 0.45
    assert max(np.count_nonzero(np.diff(tile[0, :, -1] > 160)) for tile in tiles) in (7, 8)


def test_a_slide_of_40_000_pixels_a_side(trained, tmp_path):
    write_slide(tmp_path / "slide.tiff", 40_000)
    write_rows(tmp_path / "cases.csv", [{"id": "huge", "pathology": "slide.tiff"}])
    assert [row["modalities"] for row in predict(trained("mgiml"), tmp_path, tmp_path / "out")] == ["pathology"]


@pytest.mark.parametrize("length", [0, 6, 100, 3000])
def test_a_cut_slide_is_named(trained, tmp_path, length):
    (tmp_path / "cut.tiff").write_bytes(write_slide(tmp_path / "slide.tiff", 2048).read_bytes()[:length])
    write_rows(tmp_path / "cases.csv", [{"id": "x", "pathology": "cut.tiff"}])
    with pytest.raises(InputError, match=r"case 'x': cut\.tiff is unreadable or cut short"):
        predict(trained("mgiml"), tmp_path, tmp_path / "out")


def test_a_slide_with_no_scale_is_refused(tmp_path):
    with pytest.raises(InputError, match="--slide_mpp"):
        tissue_tiles(write_slide(tmp_path / "slide.tiff", 1024, mpp=10), 4, 32, 2.0)


def test_volumes_slides_and_tile_folders_with_gaps(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for k in range(9):
        image, mask, _ = ball_scan(rng, ("plain", "sagittal")[k % 2], diameter=5)
        row = {"id": k, "radiology": write_image(image, tmp_path / f"{k}.nii.gz").name, "label": ("low", "high")[k % 2]}
        row |= {"mask": write_image(mask, tmp_path / f"{k}_mask.nii.gz").name if k < 4 else ""}
        (tmp_path / f"tiles{k}").mkdir()
        for tile in range(k + 1):
            Image.fromarray(rng.integers(255, size=(40, 40, 3), dtype=np.uint8)).save(tmp_path / f"tiles{k}/{tile}.jpg")
        row["pathology"] = [write_slide(tmp_path / f"{k}.tif", 2048, seed=k).name, f"tiles{k}", ""][k % 3]
        rows.append(row | {"radiology": ""} if k == 6 else row)
    write_rows(tmp_path / "cases.csv", rows)
    cases = load(tmp_path, "grading")
    for case in cases.values():
        case.split = "train"
    plan = plan_grading(Cohort(cases.values()), None, True, "auto", image_size=48, tiles=3, tile_mpp=2, slide_mpp=None)
    assert (plan.classes, plan.ordered) == (["low", "high"], True)
    assert all((plan.decode(cases[name])[0] > 0.5).any((1, 2)).all() for name in "0123")
    run = train("mgiml", tmp_path / "run", dataset_dir=tmp_path, method="paper", **BRIEF)
    used = Counter(row["modalities"] for row in predict(run, tmp_path, tmp_path / "out"))
    assert used == {"radiology+pathology": 5, "radiology": 3, "pathology": 1}


@pytest.mark.parametrize("rates", [(20, 40, 40), (40, 30, 30), (80, 10, 10)])
def test_hiding_modalities_gives_the_paper_s_mixes(rates):
    both = {"radiology": None, "pathology": None}
    cases = [Case(str(k), dict(both), headers=dict(both)) for k in range(100)]
    hide_modalities(cases, rates, 0)
    counts = Counter("+".join(case.images) for case in cases)
    assert (counts["radiology+pathology"], counts["radiology"], counts["pathology"]) == rates


def test_grades_are_ordered_only_if_they_spell_a_scale():
    assert grade_order(["G10", "G2"]) == ["G2", "G10"]
    assert grade_order(["Grade II", "Grade IV", "Grade I"]) == ["Grade I", "Grade II", "Grade IV"]
    assert grade_order(["MEL", "NV"]) is None


def test_size_paper_takes_steps(tmp_path):
    generate_grading(tmp_path)
    edit_rows(tmp_path / "cases.csv", lambda rows: rows[2:5])
    keys = {"pretrained": False, "epochs": 1, "steps_per_epoch": 2, "batch_size": 2, "method": "paper"}
    run = train("mgiml", tmp_path / "run", dataset_dir=tmp_path, size="paper", **keys)
    network = read_json(run / "configs/inference.json")["network_def"]
    assert (network["backbone"][:9], network["memory_items"]) == ("swin_tiny", 512)
    assert -1 < history(run)[0]["cosine_after"] < 1
