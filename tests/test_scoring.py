import json
from zipfile import ZipFile

import numpy as np
import pytest
from helpers import SHARED, lesion_row, needs_shared, write_rows
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score, f1_score, roc_auc_score

from monai_ssl_plugin import FROCMetric
from monai_ssl_plugin.cli import main
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.metrics.classes import choose_thresholds, class_metrics
from monai_ssl_plugin.metrics.froc import froc, judge_scan
from monai_ssl_plugin.metrics.paired import Score, estimate, paired_difference, verdict


def marks(*rows):
    """Each row is x, diameter, score."""
    return Marks.of([[x, 0, 0] for x, _, _ in rows], [[d] * 3 for _, d, _ in rows], scores=[s for _, _, s in rows])


@needs_shared
def test_luna16_s_own_figures(tmp_path, capsys):
    ZipFile(SHARED / "data/luna16_scoring.zip").extractall(tmp_path)
    files = {"annotations": "annotations", "excluded": "annotations_excluded", "scans": "seriesuids"}
    assert (
        main(["score", f"{tmp_path}/deeplung_dpn26.csv", *(f"--{k}={tmp_path}/{v}.csv" for k, v in files.items())]) == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert result["cpm"] == pytest.approx(0.841966, abs=5e-7)
    assert result["sensitivities"] == pytest.approx(
        [0.692243, 0.768971, 0.823777, 0.865093, 0.892917, 0.917369, 0.933390], abs=5e-7
    )
    assert (result["hits"], result["misses"], result["false_positives"]) == (1136, 50, 46078)
    assert result["cpm_interval"][0] < result["cpm"] < result["cpm_interval"][1]


def test_second_hits_and_excluded_findings_count_for_nothing():
    found = marks((0, 0, 0.9), (1, 0, 0.8), (50, 0, 0.95), (105, 0, 0.7))
    result = froc([judge_scan(found, marks((0, 10, 1), (100, 10, 1)), marks((51, 10, 1)))], resamples=0)
    assert (result["hits"], result["misses"], result["false_positives"], result["cpm"]) == (1, 1, 1, 0.5)


def test_a_scan_keeps_the_marks_above_its_101st():
    scores = [0.9] * 99 + [0.5] * 3
    assert len(judge_scan(marks(*((k, 0, s) for k, s in enumerate(scores))), marks()).false_marks) == 99


def test_the_metric_gives_a_perfect_detector_1():
    metric, box = FROCMetric(), [[0, 0, 0, 4, 4, 4]]
    metric([{"box": box, "label_scores": [0.6]}, {"box": box, "label_scores": [0.5]}], [{"box": box}, {"box": []}])
    assert metric.aggregate() == 1
    assert metric.details()["false_positives"] == 1


@pytest.mark.parametrize(("scans", "cpm"), [("007\n", 1), ("seriesuid\n007\n7\n", 0.5)])
def test_only_listed_scans_count(tmp_path, capsys, scans, cpm):
    write_rows(tmp_path / "a.csv", [lesion_row("007", [1, 2, 3]), lesion_row("7", [1, 2, 3])])
    write_rows(tmp_path / "p.csv", [lesion_row("007", [1, 2, 3], probability=0.9)])
    (tmp_path / "s.csv").write_text(scans)
    main(["score", f"{tmp_path}/p.csv", f"--annotations={tmp_path}/a.csv", f"--scans={tmp_path}/s.csv"])
    assert json.loads(capsys.readouterr().out)["cpm"] == cpm


def test_class_metrics_are_scikit_learn_s_and_a_missing_class_is_named():
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(3, size=60), np.c_[rng.dirichlet(np.ones(3), 60), np.zeros(60)]
    result = class_metrics(np.eye(4, dtype=bool)[labels], scores, list("abcd"), range(60), ordered=True, resamples=20)
    assert result["auc"] == pytest.approx(roc_auc_score(labels, scores[:, :3], multi_class="ovr"))
    assert result["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, scores.argmax(1)))
    assert result["f1"] == pytest.approx(f1_score(labels, scores.argmax(1), average="macro"))
    assert result["kappa"] == pytest.approx(cohen_kappa_score(labels, scores.argmax(1), weights="quadratic"))
    assert result["missing_classes"] == ["d"]
    assert json.loads(json.dumps(result, allow_nan=False))["per_class"]["d"]["auc"] is None


def test_a_threshold_lies_between_the_classes():
    assert choose_thresholds(np.array([[0], [0], [1]], bool), np.array([[0.1], [0.2], [0.3]])) == [0.25]


def test_pairing_removes_the_patients_noise_but_not_the_seeds():
    shared = np.random.default_rng(0).normal(0, 0.05, 1000)
    baseline = [Score(0.8, 0.8 + shared)] * 3
    steady, erratic = ([Score(v, v + shared) for v in values] for values in ([0.82, 0.821, 0.822], [0.78, 0.82, 0.88]))
    assert estimate(steady).interval[0] < 0.8
    assert verdict(paired_difference(steady, baseline)) == "better"
    assert verdict(paired_difference(baseline, steady)) == "worse"
    assert verdict(paired_difference(erratic, baseline)) == "no evidence"
    assert paired_difference(steady, baseline).interval == pytest.approx([0.021 - 0.002484, 0.021 + 0.002484], abs=1e-5)
