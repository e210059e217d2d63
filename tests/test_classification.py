import numpy as np
import pytest
import timm
import torch
from helpers import BRIEF, ball_scan, edit_rows, history, predict, read_json, read_rows, train, write_image, write_rows
from PIL import Image

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.classification.generated import generate_classification


@pytest.fixture
def data(tmp_path):
    generate_classification(tmp_path / "data")
    return tmp_path / "data"


def test_it_learns_and_predicts_a_plain_folder(trained, tmp_path):
    run = trained("stsc")
    assert read_json(run / "eval/metrics.json")["test"]["auc"] > 0.9
    rows = predict(run, run / "eval/generated_data/images", tmp_path)
    assert list(rows[0]) == ["id", "prediction", "p_coarse", "p_fine", "p_medium", "unusual"]
    assert len(rows) == 105
    assert all(sum(float(row[name]) for name in list(row)[2:-1]) == pytest.approx(1, abs=1e-5) for row in rows)
    page = (run / "eval/report.html").read_text("utf-8")
    assert "Yellow is the evidence" in page and "Relation matrices" in page and 'src="http' not in page


@pytest.mark.parametrize("batch_size", [8, 48])
def test_the_temporal_term_is_not_zero(tmp_path, batch_size):
    last = history(
        train(
            "stsc", tmp_path, method="paper", batch_size=batch_size, unlabeled_share=0.75, epochs=2, steps_per_epoch=8
        )
    )[-1]
    assert min(last[name] for name in ("consistency", "spatial", "temporal", "edges", "substructures")) > 0


@pytest.mark.parametrize(
    ("method", "terms"),
    [
        ("supervised", []),
        ("mean_teacher", ["consistency"]),
        ("src", ["consistency", "spatial"]),
        ("auto", ["pseudo_label"]),
        ("fixmatch", ["pseudo_label"]),
    ],
)
def test_each_method_has_its_terms(tmp_path, method, terms):
    last = history(train("stsc", tmp_path, method=method, **BRIEF))[-1]
    assert [name for name in ("consistency", "spatial", "temporal", "pseudo_label") if name in last] == terms


def test_multi_label_16_bit_gray_images_of_any_size(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for k in range(80):
        pixels = rng.normal(1000, 100, rng.integers(40, 90, 2))
        if k % 2:
            pixels[10:30, 10:30] += 2500
        if k % 4 > 1:
            pixels[np.arange(len(pixels)) % 12 < 4] -= 700
        Image.fromarray(pixels.clip(0).astype(np.uint16)).save(tmp_path / f"{k}.png")
        rows.append({"image": f"{k}.png", "label": ["-", "spot", "stripes", "stripes | spot"][k % 4] if k < 64 else ""})
    write_rows(tmp_path / "cases.csv", rows)
    run = train("stsc", tmp_path / "run", dataset_dir=tmp_path, steps_per_epoch=25)
    assert read_json(run / "eval/metrics.json")["test"]["auc"] > 0.9
    assert len(read_json(run / "configs/inference.json")["plan"]["thresholds"]) == 2
    answers = [row["prediction"] for row in predict(run, tmp_path, tmp_path / "out")]
    assert np.mean(np.array(answers) == ["-", "spot", "stripes", "spot|stripes"] * 20) > 0.8


def test_volumes(tmp_path):
    rng = np.random.default_rng(0)
    for k in range(30):
        folder = "unlabeled" if k > 23 else ("small", "large")[k % 2]
        write_image(
            ball_scan(rng, ("plain", "sagittal", "flipped")[k % 3], (5, 18)[k % 2])[0],
            tmp_path / f"data/{folder}/{k}.mha",
        )
    run = train("stsc", tmp_path / "run", dataset_dir=tmp_path / "data", method="paper")
    assert read_json(run / "eval/metrics.json")["test"]["auc"] > 0.9


def test_a_class_with_one_label_and_none_in_test_is_reported(data, tmp_path):
    edit_rows(data / "cases.csv", lambda rows: rows[0].update(label="NA") or rows[-1].update(label="None"))
    run = train("stsc", tmp_path / "run", dataset_dir=data, **BRIEF)
    metrics = read_json(run / "eval/metrics.json")
    assert metrics["test"]["missing_classes"] == ["NA"] and metrics["test"]["auc"] > 0
    assert "No labeled training case has the class None" in (run / "eval/train.log").read_text("utf-8")


@pytest.mark.draws
def test_ids_and_labels_stay_text(data, tmp_path):
    def rename(rows):
        names = {"fine": "=1+1", "medium": "<script>x</script>", "coarse": "$a_@b#", "": ""}
        return [row | {"id": f"@<b>{k}", "label": names[row["label"]]} for k, row in enumerate(rows)]

    edit_rows(data / "cases.csv", rename)
    run = train("stsc", tmp_path / "run", dataset_dir=data, **BRIEF)
    page = (run / "eval/report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>" not in page
    rows = predict(run, data, tmp_path / "out")
    assert list(rows[0])[2:] == ["p_$a_@b#", "p_<script>x</script>", "p_=1+1", "unusual"]
    assert not any(cell.startswith(("=", "@")) for row in rows for cell in row.values())


def test_a_failed_download_says_what_to_do(tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm.models._builder, "load_pretrained", offline)
    with pytest.raises(InputError, match="--pretrained FILE"):
        train("stsc", tmp_path, pretrained=True)


def test_weights_from_a_local_file(tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    torch.save(weights, tmp_path / "weights.pth")
    run = train("stsc", tmp_path / "run", pretrained=tmp_path / "weights.pth", learning_rate=1e-9, **BRIEF)
    torch.testing.assert_close(
        torch.load(run / "models/model.pt")["backbone.conv1.0.weight"], weights["conv1.0.weight"]
    )


@pytest.mark.parametrize("method", ["auto", "mean_teacher", "paper"])
def test_a_pretrained_vit_trains_and_is_delivered_whole(data, tmp_path, method):
    torch.save(timm.create_model("test_vit").state_dict(), tmp_path / "weights.pth")
    keys = {"backbone": "test_vit", "pretrained": tmp_path / "weights.pth", "method": method}
    run = train("stsc", tmp_path / "run", dataset_dir=data, **keys, **BRIEF)
    predicted = {row["id"]: row for row in predict(run, data, tmp_path / "out")}
    for row in read_rows(run / "eval/predictions_test.csv"):
        column = list(row)[-1]
        assert float(predicted[row["id"]][column]) == pytest.approx(float(row[column]), abs=1e-5)


def test_a_pool_that_hurts_leaves_the_supervised_model(tmp_path):
    keys = {"method": "fixmatch", "pseudo_label_weight": 1e4, "confidence": 0, "warmup": 0.5, "ramp": 0, "ema_decay": 0}
    ruined = {"train#weak_augment": "$lambda images: images.roll(1, 0)", "learning_rate": 0.02}
    run = train("stsc", tmp_path, steps_per_epoch=25, **keys, **ruined)
    assert read_json(run / "eval/training.json")["chosen_epoch"] <= 2
    assert "did not help on val, so the supervised model" in (run / "docs/README.md").read_text("utf-8")


def test_size_paper_takes_steps(data, tmp_path):
    edit_rows(data / "cases.csv", lambda rows: rows[:3] + rows[20:24])
    keys = {"pretrained": False, "epochs": 1, "steps_per_epoch": 2, "batch_size": 4, "method": "paper"}
    run = train("stsc", tmp_path / "run", dataset_dir=data, size="paper", **keys)
    network = read_json(run / "configs/inference.json")["network_def"]
    assert (network["backbone"], network["shape"]) == ("densenet121.ra_in1k", [224, 224])
    assert history(run)[0]["spatial"] > 0


def test_a_compiled_network_gives_the_same_features(tmp_path):
    compiled = {"compile": True, "train#trainer#compile_kwargs": {"backend": "eager"}}
    rows = [
        history(train("stsc", tmp_path / str(k), method="src", **BRIEF, **keys))[-1]
        for k, keys in enumerate([{}, compiled])
    ]
    assert rows[0]["spatial"] == pytest.approx(rows[1]["spatial"], rel=1e-3)
