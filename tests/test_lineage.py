"""No case that a model was trained on is ever scored as test."""

import shutil
from collections import Counter
from zipfile import ZipFile

import numpy as np
import pytest
from helpers import BRIEF, edit_rows, read_json, read_rows, run_config, train, write_rows
from PIL import Image

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.splits import assign_splits
from monai_ssl_plugin.cli import main
from monai_ssl_plugin.errors import InputError


def write_table(data, numbers, labeled, suffix=".png"):
    """With no split column."""
    data.mkdir(exist_ok=True)
    for k in numbers:
        Image.fromarray(np.random.default_rng(k).integers(255, size=(16, 16), dtype=np.uint8)).save(
            data / f"{k}{suffix}"
        )
    write_rows(data / "cases.csv", [{"image": f"{k}{suffix}", "label": "ab"[k % 2] * (k in labeled)} for k in numbers])
    return data


def splits(run):
    return {row["id"]: row["split"] for row in read_rows(run / "eval/splits.csv")}


def evaluate(run, data, out):
    run_config(run / "configs/evaluate.yaml", dataset_dir=data, output_dir=out, amp=False)
    return {path.stem[12:]: {row["id"] for row in read_rows(path)} for path in out.glob("eval/predictions_*.csv")}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    run = train("stsc", folder / "run", dataset_dir=write_table(folder / "data", range(50), range(30)), **BRIEF)
    main(["pack", str(run), str(folder / "packed.zip")])
    ZipFile(folder / "packed.zip").extractall(folder)
    return run


def test_a_case_keeps_its_split_through_every_descendant(first, tmp_path):
    labeled = {row["id"]: row["labeled"] for row in read_rows(first / "eval/splits.csv")}
    assert (labeled["29"], labeled["30"]) == ("yes", "no")
    # The second run has another seed, more labels, new rows, and lacks ten cases that come back in the third.
    data = write_table(tmp_path / "data", range(10, 90), range(90))
    second = train("stsc", tmp_path / "second", dataset_dir=data, start_from=first, seed=1, **BRIEF)
    assert {split for name, split in splits(second).items() if int(name) >= 50} == {"train", "val", "test"}
    data = write_table(tmp_path / "converted", range(90), range(90), ".bmp")
    third = train("stsc", tmp_path / "third", dataset_dir=data, start_from=second / "models/model.pt", seed=2, **BRIEF)
    assert splits(third) == splits(second) | splits(first) == splits(first) | splits(second)


def test_a_table_or_a_fold_that_holds_out_a_training_case_is_refused(first, tmp_path):
    data = write_table(tmp_path / "data", range(50), range(50))
    with pytest.raises(InputError, match="did not hold out fold 1"):
        train("stsc", tmp_path / "run", dataset_dir=data, start_from=first, fold=1)
    edit_rows(data / "cases.csv", lambda rows: [row | {"split": "test" * (row["image"] == "40.png")} for row in rows])
    with pytest.raises(InputError, match="case '40' is test here, but start_from had its patient in train"):
        train("stsc", tmp_path / "run", dataset_dir=data, start_from=first)


def test_an_archive_calls_only_the_table_s_cases_test(first, tmp_path):
    data, packed = shutil.copytree(first.parent / "data", tmp_path / "data"), first.parent / "packed"
    assert evaluate(packed, data, tmp_path / "out") == {"unverified": set(map(str, range(30)))}
    assert read_json(tmp_path / "out/eval/metrics.json")["test"] == {}
    assert "may have been trained on" in (tmp_path / "out/eval/report.html").read_text("utf-8")
    edit_rows(
        data / "cases.csv", lambda rows: [row | {"split": "train" if k > 3 else "test"} for k, row in enumerate(rows)]
    )
    assert evaluate(packed, data, tmp_path / "out") == {"test": set("0123")}


def test_what_descends_from_an_archive_has_no_test_case(first, tmp_path):
    data = first.parent / "data"
    second = train("stsc", tmp_path / "second", dataset_dir=data, start_from=first.parent / "packed.zip", **BRIEF)
    assert set(splits(second).values()) == {"train", "val"}
    assert "no record of whom it was trained on" in (second / "docs/README.md").read_text("utf-8")
    more = write_table(tmp_path / "more", range(60), range(60))
    assert set(evaluate(second, more, tmp_path / "out")) == {"val", "unverified"}


def test_a_run_knows_its_cases_in_evaluation(first, tmp_path):
    own = {split: {name for name, s in splits(first).items() if s == split} for split in ("val", "test")}
    found = evaluate(first, write_table(tmp_path / "more", range(60), range(60)), tmp_path / "out")
    assert found == {"val": own["val"], "test": own["test"] | set(map(str, range(50, 60)))}
    found = evaluate(first, write_table(tmp_path / "converted", range(50), range(50), ".bmp"), tmp_path / "out")
    assert found["test"] == own["test"] and len(found["unverified"]) == 50 - len(own["test"])


def test_another_run_s_splits_and_plan_can_be_taken(first, tmp_path):
    keys = {"splits_from": first / "eval/splits.csv", "plan_from": first, "seed": 5, "image_size": 32}
    run = train("stsc", tmp_path, dataset_dir=first.parent / "data", **keys, **BRIEF)
    assert splits(run) == splits(first)
    assert read_json(run / "configs/inference.json")["plan"]["shape"] == [48, 48]


def drawn(count, seed):
    cases = [Case(str(k), {}, labeled=True, labels=("ab"[k % 2],)) for k in range(count)]
    assign_splits(cases, seed)
    return {case.id: case.split for case in cases}


@pytest.mark.parametrize("seed", range(5))
def test_more_rows_move_no_case_and_every_class_is_in_every_split(seed):
    assert drawn(100, seed).items() <= drawn(130, seed).items() <= drawn(3000, seed).items()
    counts = Counter(drawn(3000, seed).values())
    assert (counts["val"], counts["test"]) == (pytest.approx(450, rel=0.15), pytest.approx(600, rel=0.15))
    for count in range(6, 40):
        pairs = Counter((int(name) % 2, split) for name, split in drawn(count, seed).items())
        assert len(pairs) == 6 and pairs[0, "train"] + pairs[1, "train"] >= min(count / 2, count - 4)
