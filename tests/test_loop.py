"""Label, train, look, correct, train again."""

import shutil

import numpy as np
import pytest
from helpers import BRIEF, edit_rows, predict, read_json, read_rows, train, write_rows
from PIL import Image

from monai_ssl_plugin import Predictor
from monai_ssl_plugin.cli import main
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.metrics.herding import labeling_order
from monai_ssl_plugin.metrics.typical import fit_typical, unlikeness


def clusters(rng, counts):
    kinds = np.repeat(range(len(counts)), counts)
    return np.eye(8)[kinds] + rng.normal(0, 0.02, (len(kinds), 8)), kinds


def test_the_first_choices_are_unlike_each_other_and_the_labeled_cases():
    rng = np.random.default_rng(0)
    (features, kinds), labeled = clusters(rng, [60, 20, 15, 10]), clusters(rng, [0, 3])[0]
    order = labeling_order(features, np.where(kinds == 0, 1.0, 0.8), labeled)
    assert kinds[order[:3]].tolist() == [0, 2, 3] and sorted(order) == list(range(len(kinds)))


def test_of_equal_groups_the_doubtful_one_comes_first():
    features, kinds = clusters(np.random.default_rng(0), [10, 10, 10])
    assert kinds[labeling_order(features, np.array([0.1, 0.9, 0.5])[kinds], features[:0])[:3]].tolist() == [1, 2, 0]


@pytest.mark.parametrize(("count", "width"), [(10, 4), (24, 64), (400, 64)])
def test_few_cases_of_the_same_kind_are_unusual_and_shifted_ones_are(count, width):
    rng = np.random.default_rng(count)
    mixing = rng.normal(size=(width, width)) / np.arange(1, width + 1)[:, None]

    def draw(count, shift=0):
        return [{"features": row} for row in rng.normal(size=(count, width)) @ mixing + shift]

    typical = fit_typical(draw(count))
    own, other = ([unlikeness(typical, case)["features"] > 1 for case in draw(300, shift)] for shift in (0, 12))
    assert np.mean(own) < 0.05 and np.mean(other) > 0.9


def test_inference_ranks_the_unlabeled_flags_the_unusual_and_draws_them(trained, tmp_path):
    run, out = trained("stsc"), tmp_path / "out"
    data = shutil.copytree(run / "eval/generated_data", tmp_path / "data")
    rows = [{"id": f"case{k}"} | row for k, row in enumerate(read_rows(data / "cases.csv"))]
    Image.new("RGB", (48, 48), "white").save(data / "odd.png")
    newly, *pool = [row for row in rows if not row["label"]]
    newly["label"] = rows[0]["label"]
    write_rows(data / "cases.csv", [*rows, newly | {"id": "<odd>", "image": "odd.png", "label": ""}])

    flagged = {row["id"]: row["unusual"] for row in predict(run, data, out) if row["unusual"]}
    assert "intensities" in flagged["<odd>"] and len(flagged) <= 1 + 0.05 * len(rows)
    assert {row["id"] for row in read_rows(out / "label_next.csv")} == {"<odd>", *(row["id"] for row in pool)}
    page = (out / "report.html").read_text("utf-8")
    assert "&lt;odd&gt;" in page and "<odd>" not in page and len(page) < 2_000_000

    assert main(["pack", str(run), str(tmp_path / "packed.zip")]) == 0
    assert Predictor(tmp_path / "packed.zip", amp=False)(data / "odd.png")["unusual"] == flagged["<odd>"]
    assert not Predictor(run, unusual_above=1e6)(data / "odd.png")["unusual"]


def test_a_page_of_the_user_s_is_not_overwritten(trained, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="not from an earlier inference"):
        predict(trained("stsc"), trained("stsc") / "eval/generated_data", tmp_path)


def test_the_next_round_shows_the_scores_by_round(trained, tmp_path):
    first = trained("stsc")
    data = shutil.copytree(first / "eval/generated_data", tmp_path / "data")
    edit_rows(data / "cases.csv", lambda rows: next(r for r in rows if not r["label"]).update(label=rows[0]["label"]))
    second = train("stsc", tmp_path / "second", dataset_dir=data, start_from=first, method="supervised", **BRIEF)
    before, after = read_json(second / "eval/rounds.json")
    assert after["Labeled training cases"] == before["Labeled training cases"] + 1
    assert before["test AUC"][0] == read_json(first / "eval/metrics.json")["test"]["auc"]
    assert "Score by round" in (second / "eval/report.html").read_text("utf-8")


def test_with_no_label_the_first_choices_cover_each_kind(tmp_path):
    rng, colors = np.random.default_rng(0), {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}
    for name, count in zip(colors, (12, 4, 3), strict=True):
        for k in range(count):
            pixels = rng.integers(20, size=(16, 16, 3)) + colors[name]
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{name}_{k}.png")
    arguments = ["label-first", str(tmp_path), "--output", str(tmp_path / "first.csv"), "--pretrained", "false"]
    assert [main(arguments), main(arguments)] == [0, 1]
    assert {row["id"].partition("_")[0] for row in read_rows(tmp_path / "first.csv")[:3]} == set(colors)
