import json
import re
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from helpers import SHARED, lesion_row, needs_shared, read_json, write_rows
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score, f1_score, roc_auc_score

from monai_ssl_plugin import FROCMetric
from monai_ssl_plugin.cli import main
from monai_ssl_plugin.files import write_json
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.jobs.detection import scores as detection
from monai_ssl_plugin.jobs.detection.report import froc_section
from monai_ssl_plugin.metrics.bootstrap import interval
from monai_ssl_plugin.metrics.classes import choose_thresholds, class_metrics
from monai_ssl_plugin.metrics.froc import froc, judge_scan
from monai_ssl_plugin.metrics.paired import Score, estimate, paired_difference, verdict
from monai_ssl_plugin.report.classes import class_section
from monai_ssl_plugin.report.comparison import Recipe, write_comparison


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


def scored(folder, capsys, predictions, annotations, scans=None):
    write_rows(folder / "a.csv", annotations)
    write_rows(folder / "p.csv", predictions)
    (folder / "s.csv").write_text(scans or "")
    more = [f"--scans={folder}/s.csv"] if scans else []
    status = main(["score", f"{folder}/p.csv", f"--annotations={folder}/a.csv", *more])
    output = capsys.readouterr()
    return output.err if status else json.loads(output.out)


def run_scores(found, lesions, classes, patients=None):
    patients = patients or range(len(found))
    cases = [SimpleNamespace(lesions=m, excluded=marks(), patient=p) for m, p in zip(lesions, patients, strict=True)]
    return detection.score(cases, found, classes, 100)


def test_only_luna16_scoring_stops_at_a_scan_s_101st_mark(tmp_path, capsys):
    scores = [0.9] * 99 + [0.5] * 3
    rows = [lesion_row("a", [20 * k, 0, 0], probability=score) for k, score in enumerate(scores)]
    assert scored(tmp_path, capsys, rows, rows)["hits"] == 99
    metric, boxes = FROCMetric(), [[20 * k, 0, 0, 20 * k + 4, 4, 4] for k in range(102)]
    metric([{"box": boxes, "label_scores": scores}], [{"box": boxes}])
    assert metric.details()["hits"] == 99
    found = marks(*((20 * k, 8, score) for k, score in enumerate(scores)))
    assert run_scores([found], [found], ["lesion"])["cpm"] == 1


def test_an_annotated_scan_with_no_prediction_is_missed(tmp_path, capsys):
    rows = [lesion_row(name, [1, 2, 3], probability=0.9) for name in "abcde"]
    assert scored(tmp_path, capsys, rows[:2], rows)["cpm"] == pytest.approx(0.4)
    assert "Do the ids match?" in scored(tmp_path, capsys, rows[:2], rows[2:])
    assert "Do the ids match?" in scored(tmp_path, capsys, rows[:2], rows, "c\nd\n")
    assert "the scan 'c', where s.csv has 'C'" in scored(tmp_path, capsys, rows[:2], rows, "a\nb\nC\n")


@pytest.mark.parametrize(
    ("predicted", "annotated", "cpm", "unknown"),
    [
        ("cyst mass", "cyst mass", 1, []),
        ("cyst mass", "mass cyst", 0, []),
        ("cyst mass", "cyst scar", 0.5, ["scar"]),
        ("cyst cyst", "scar scar", 0, ["scar"]),
        ("lesion lesion", "cyst mass", 1, None),
        ("cyst cyst", "lesion lesion", 1, None),
    ],
)
def test_the_cpm_respects_classes(tmp_path, capsys, predicted, annotated, cpm, unknown):
    sides, centers, scores = (predicted.split(), annotated.split()), [[0, 0, 0], [50, 0, 0]], [0.9, 0.8]
    found, lesions = (Marks.of(centers, [[8] * 3] * 2, labels, scores) for labels in sides)
    rows = (
        [lesion_row("a", c, label=name, probability=s) for c, name, s in zip(centers, labels, scores, strict=True)]
        for labels in sides
    )
    for result in (run_scores([found], [lesions], sorted(set(sides[0]))), scored(tmp_path, capsys, *rows)):
        assert (result["cpm"], result.get("unknown_classes"), result.get("cpm_any_class", 1)) == (cpm, unknown, 1)
        assert result["false_positives"] == result["misses"] == 2 - 2 * cpm
    assert detection.headline(run_scores([found], [lesions], sorted(set(sides[0]))))["CPM"][0] == cpm


def test_annotations_without_classes_suit_luna16_scoring_but_not_a_model_of_several(tmp_path, capsys):
    rows = [lesion_row(name, [0, 0, 0], label=name, probability=0.9) for name in ("cyst", "mass")]
    assert scored(tmp_path, capsys, rows, [row | {"label": ""} for row in rows])["cpm"] == 1
    result = run_scores([Marks.of([0, 0, 0], [8] * 3, ["cyst"])], [marks((0, 8, 1))], ["cyst", "mass"])
    assert (result["cpm"], result["cpm_any_class"]) == (0, 1)
    assert "count as missed: lesion" in froc_section(result).text


def test_the_metric_respects_labels():
    metric, boxes = FROCMetric(), [[0, 0, 0, 4, 4, 4], [9, 9, 9, 14, 14, 14]]
    found = {"box": boxes, "label": torch.tensor([0, 0]), "label_scores": [0.9, 0.8]}
    metric([found], [{"box": boxes, "label": [0, 1]}])
    assert metric.aggregate() == 0.5


POSITIVE_AND_NEGATIVE = """
    malignant/benign sick/normal 1/0 abnormal/normal cancer/healthy PNEUMONIA/NORMAL covid/non-covid yes/no
    glioma/notumor unhealthy/healthy Parasitized/Uninfected effusion/No_Finding benign/normal high/low case/control
    fracture/nofracture nodule/other True/False CancerPositive/CancerNegative melanoma/nevus HGG/LGG M/B
"""


@pytest.mark.parametrize("pair", POSITIVE_AND_NEGATIVE.split())
def test_two_classes_give_the_positive_one_s_sensitivity_and_specificity(pair):
    positive, negative = pair.split("/")
    classes = sorted([positive, negative])
    truth, decided = (
        np.array(names)[:, None] == classes
        for names in ([positive] * 4 + [negative] * 5, [positive] * 2 + [negative] * 6 + [positive])
    )
    result = class_metrics(truth, decided.astype(float), classes, range(9))
    assert result["positive_class"] == positive
    figures = [result[name] for name in ("sensitivity", "specificity", "f1", "balanced_accuracy")]
    assert figures == pytest.approx([2 / 4, 4 / 5, 4 / 7, 0.65])


def test_each_case_may_have_its_own_thresholds():
    truth, scores = np.array([[1, 0], [0, 1]], bool), np.array([[0.3, 0.2], [0.6, 0.7]])
    result = class_metrics(truth, scores, ["a", "b"], ["p", "q"], [[0.25, 0.25], [0.65, 0.65]])
    assert result["accuracy"] == 1 and "positive_class" not in result


@pytest.mark.parametrize(("patients", "sick", "given"), [(1, 1, False), (9, 9, False), (40, 4, False), (10, 5, True)])
def test_a_cpm_s_interval_needs_enough_patients(patients, sick, given):
    lesions = [marks((0, 8, 1)) if k < sick else marks() for k in range(patients)] * 3
    found = [marks((20 * (k % 2), 0, 0.9)) for k in range(patients)] * 3
    result = run_scores(found, lesions, ["lesion"], [*range(patients)] * 3)
    assert [bool(part) for part in (result["cpm_interval"], result["cpm_draws"], result["curve"]["low"])] == [given] * 3
    assert ("The band is" in froc_section(result).text) == given


def test_a_rare_class_has_no_interval_and_neither_has_a_mean_over_it():
    labels = np.repeat([0, 1], [4, 20])
    scores = np.random.default_rng(0).dirichlet([1, 1], 24)
    result = class_metrics(np.eye(2, dtype=bool)[labels], scores, ["cancer", "healthy"], range(24), resamples=10)
    given = {name.removesuffix("_interval") for name, value in result.items() if name.endswith("_interval") and value}
    assert given == {"accuracy", "specificity"}
    assert result["auc_draws"] == [] and len(result["per_class"]["cancer"]["roc"]) == 1
    assert class_section("", result).text.startswith("The positive class is cancer. An interval needs 10 patients")


def test_a_nearly_perfect_score_is_no_surer_than_a_perfect_one():
    exact, draws = binomtest(15, 15).proportion_ci().low, np.linspace(0.98, 1.02, 100).clip(max=1)
    assert interval(draws, 15) == pytest.approx([exact, 1], abs=1e-5)
    assert interval(1 - draws, 15) == pytest.approx([0, 1 - exact], abs=1e-5)


def test_a_perfect_score_has_the_exact_binomial_interval():
    lesions = [marks((0, 8, 1))] * 12
    exact = binomtest(12, 12).proportion_ci()
    assert run_scores(lesions, lesions, ["lesion"])["cpm_interval"] == pytest.approx([exact.low, 1], abs=1e-6)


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


def compared(folder, upper, noise=0.001, resamples=100):
    """The rows by name, and the page. Each run's draws have noise of their own."""
    rng, recipes = np.random.default_rng(0), []
    values = {"supervised": [0.894, 0.87, 0.876], "auto": [0.924, 0.905, 0.91], "all labels": [upper], "few": [0.918]}
    for name, seeds in values.items():
        runs = [folder / name / f"seed{seed}" for seed in range(len(seeds))]
        for run, value in zip(runs, seeds, strict=True):
            draws = {"test": {"cpm": rng.normal(value, noise, resamples).tolist()}}
            record = {"counts": {"unlabeled": 5 if name == "few" else 50}, "patients": {"test": ""}, "draws": draws}
            write_json(run / "eval/bootstrap.json", record)
            write_json(run / "eval/metrics.json", {"test": {"cpm": value}})
            write_json(run.with_suffix(".json"), {"seconds": 60})
        recipes.append(Recipe(name, {"method": "auto"}, runs, "unlabeled" if name == "few" else None))
    write_comparison(folder, recipes)
    return {row["name"]: row for row in read_json(folder / "results.json")["rows"]}, (
        folder / "report.html"
    ).read_text()


def test_the_gap_closed_and_the_curves_stay_within_seeds(tmp_path):
    rows, page = compared(tmp_path, upper=0.958)
    assert rows["auto"]["gap_closed"] == pytest.approx(0.030 / 0.064)
    assert re.findall(r"0\.\d+(?= \()", page.partition("count of unlabeled")[2]) == ["0.894", "0.918", "0.924"]


def test_no_gap_is_closed_that_may_be_noise(tmp_path):
    rows, _ = compared(tmp_path, upper=0.907, noise=0.06)
    assert rows["auto"]["gap_closed"] is None and rows["all labels"]["score"][1][1] == 1


def test_a_comparison_of_too_few_patients_has_no_interval_and_no_winner(tmp_path):
    rows, page = compared(tmp_path, upper=0.958, resamples=0)
    assert rows["auto"]["difference"] == [pytest.approx(0.033), None]
    assert (rows["auto"]["verdict"], rows["auto"]["gap_closed"]) == ("too few patients", None)
    assert not re.search(r"\d to [-+\d]", page)
