"""Calibrated probabilities, and the decisions that follow from them."""

import numpy as np
import pytest
from helpers import BRIEF, edit_rows, predict, read_json, read_rows, run_config, train
from scipy.special import expit, softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from monai_ssl_plugin import Predictor
from monai_ssl_plugin.bundle.trained_run import load_model
from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.classification.generated import generate_classification
from monai_ssl_plugin.metrics.bootstrap import resampled_weights
from monai_ssl_plugin.metrics.calibration import Calibration, reliability
from monai_ssl_plugin.metrics.classes import CURVE_RATES, class_metrics, cut_for, decide, sensitivity_cuts


def drawn(logits, multi_label, rng):
    """True probabilities, and labels that follow them."""
    chances = expit(logits) if multi_label else softmax(logits, 1)
    return chances, rng.random(logits.shape) < chances if multi_label else rng.multinomial(1, chances) > 0


@pytest.mark.parametrize("multi_label", [False, True])
def test_calibration_recovers_the_true_probabilities(multi_label):
    rng = np.random.default_rng(0)
    logits = rng.normal([1, -1, -2], 1.5, (20000, 3))
    chances, truth = drawn(logits, multi_label, rng)
    distorted = drawn(2.5 * logits + [0, 2, 3], multi_label, rng)[0]
    fitted = Calibration(offsets=[0, -0.5, -1], multi_label=multi_label).fitted(truth, distorted)
    assert fitted.scale == pytest.approx(1 / 2.5, rel=0.05)
    assert np.abs(fitted(distorted) - chances).max() < 0.03


def test_a_tiny_val_with_no_mistake_does_not_give_certainty():
    fitted = Calibration(offsets=[0, 0]).fitted(np.eye(2, dtype=bool), np.array([[0.7, 0.3], [0.3, 0.7]]))
    assert 0.7 < fitted(np.array([0.7, 0.3]))[0] < 0.8
    assert np.isfinite(fitted(np.array([1.0, 0.0]))).all()


def test_the_calibration_curve_is_scikit_learn_s():
    rng = np.random.default_rng(0)
    claimed, happened = np.r_[rng.uniform(0.3, 1, 200), 1], rng.random(201) < 0.5
    frequency, probability = calibration_curve(happened, claimed, n_bins=10, strategy="uniform")
    result = reliability(claimed, happened)
    curve = result["calibration_curve"]
    np.testing.assert_allclose([curve["frequency"], curve["probability"]], [frequency, probability], atol=1e-4)
    assert result["calibration_error"] == pytest.approx(
        np.average(abs(frequency - probability), weights=curve["count"])
    )


def test_deciding_by_shares_gives_a_better_balanced_accuracy_than_the_top_class():
    rng = np.random.default_rng(0)
    chances, truth = drawn(rng.normal([2, 0, -2], 1, (5000, 3)), False, rng)
    top, by_share = (
        sk.balanced_accuracy_score(truth.argmax(1), decide(chances, thresholds, False).argmax(1))
        for thresholds in ([1, 1, 1], chances.mean(0))
    )
    assert by_share > top + 0.1


@pytest.mark.parametrize("sensitivity", [0.001, 0.07, 0.5, 0.55, 0.9, 1])
def test_a_cut_is_the_highest_that_reaches_its_sensitivity(sensitivity):
    rng = np.random.default_rng(0)
    present, score = np.arange(150) < 100, rng.integers(1, 200, 150) / 200
    reached = score >= cut_for(sensitivity_cuts(present, score), sensitivity)
    assert reached[present].mean() >= sensitivity > (score > score[reached].min())[present].mean()


@pytest.mark.parametrize("multi_label", [False, True])
def test_every_resample_scores_as_scikit_learn_does_with_ties_and_weights(multi_label):
    rng = np.random.default_rng(0)
    chances, truth = drawn(rng.normal(0, 1, (120, 3)), multi_label, rng)
    scores, patients = chances.round(1), rng.integers(40, size=120)
    thresholds = [0.3, 0.5, 0.6] if multi_label else None
    result = class_metrics(truth, scores, list("abc"), patients, thresholds, not multi_label, resamples=8)
    decided = scores >= thresholds if multi_label else np.eye(3, dtype=bool)[scores.argmax(1)]

    def figures(weights):
        weighed = {"sample_weight": weights}
        sensitivity, specificity = (
            sk.recall_score(truth ^ flip, decided ^ flip, average="macro", **weighed) for flip in (False, True)
        )
        found = {"auc": sk.roc_auc_score(truth, scores, **weighed), "sensitivity": sensitivity}
        found |= {"specificity": specificity, "f1": sk.f1_score(truth, decided, average="macro", **weighed)}
        if multi_label:
            accuracy = 1 - sk.hamming_loss(truth, decided, **weighed)
            return found | {"accuracy": accuracy, "balanced_accuracy": (sensitivity + specificity) / 2}
        pair = truth.argmax(1), decided.argmax(1)
        return found | {
            "accuracy": sk.accuracy_score(*pair, **weighed),
            "balanced_accuracy": sk.balanced_accuracy_score(*pair, **weighed),
            "kappa": sk.cohen_kappa_score(*pair, weights="quadratic", **weighed),
        }

    resampled = [figures(weights) for weights in resampled_weights(patients, 8)]
    for name, value in figures(None).items():
        draws = [one[name] for one in resampled]
        assert result[name] == pytest.approx(value)
        assert result[f"{name}_interval"] == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=1e-6)
        assert result.get(f"{name}_draws", draws) == pytest.approx(draws, abs=1e-5)
    false, true, _ = sk.roc_curve(truth[:, 0], scores[:, 0], drop_intermediate=False)
    assert result["per_class"]["a"]["roc"][0] == pytest.approx(np.interp(CURVE_RATES, false, true), abs=1e-3)


def two_classes(folder):
    """A third of the cases have the finding, whose name sorts first."""
    generate_classification(folder)
    names = {"medium": "cancer", "": ""}
    edit_rows(folder / "cases.csv", lambda rows: [row | {"label": names.get(row["label"], "healthy")} for row in rows])
    return folder


@pytest.fixture(scope="module")
def screening(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screening")
    data = two_classes(folder / "data")
    return data, train("stsc", folder / "run", dataset_dir=data, method="supervised", sensitivity=0.6, **BRIEF)


def test_a_sensitivity_is_stored_and_can_be_changed(screening, tmp_path):
    data, run = screening
    scored = read_rows(run / "eval/predictions_val.csv")
    labels = {row["image"][7:-4]: row["label"] for row in read_rows(data / "cases.csv")}
    assert list(scored[0]) == ["id", "prediction", "label", "p_cancer", "p_healthy"]
    assert all(row["label"] == labels[row["id"]] for row in scored)
    sick = [row["id"] for row in scored if row["label"] == "cancer"]

    def found(**keys):
        rows = predict(run, data, tmp_path / "out", **keys)
        return np.mean([row["prediction"] == "cancer" for row in rows if row["id"] in sick])

    assert read_json(run / "eval/metrics.json")["val"]["sensitivity"] == found() == 0.6
    assert found(sensitivity=0.9) == 1
    predictor = Predictor(run, run, amp=False, sensitivity=0.2)
    assert [predictor(data / f"images/{name}.png")["prediction"] for name in sick].count("cancer") == 1
    run_config(run / "configs/evaluate.yaml", dataset_dir=data, output_dir=tmp_path / "e", sensitivity=0.8, amp=False)
    assert read_json(tmp_path / "e/eval/metrics.json")["val"]["sensitivity"] == 0.8
    assert "sensitivity_cuts" not in (run / "docs/README.md").read_text("utf-8")


def test_a_run_s_probabilities_are_calibrated_and_its_default_decision_goes_by_the_shares(screening):
    data, run = screening
    scored = read_rows(run / "eval/predictions_val.csv")
    assert np.mean([float(row["p_cancer"]) for row in scored]) == pytest.approx(1 / 3, abs=0.05)
    shares = read_json(run / "configs/inference.json")["plan"]["thresholds"]
    assert shares == pytest.approx([1 / 3, 2 / 3], abs=0.05)
    alone, twice = (Predictor(*runs, amp=False, sensitivity="auto") for runs in ([run], [run, run]))
    for row in scored:
        answer, same = (predictor(data / f"images/{row['id']}.png") for predictor in (alone, twice))
        assert answer["p_cancer"] == same["p_cancer"] == pytest.approx(float(row["p_cancer"]), abs=1e-5)
        assert (answer["prediction"] == "cancer") == (answer["p_cancer"] > shares[0])


def test_the_plan_and_a_prediction_in_words(screening):
    task = load_model(screening[1]).task
    words, cut = task.plan_in_words(), task.plan.sensitivity_cuts[0][59]
    assert words["Decision"] == f"cancer from a probability of {100 * cut:.3g}%, for a sensitivity of 60% on val"
    assert words["Images"] == "color, resized to 48 x 48 pixels"
    assert task.caption(Case("a", {}), np.array([1.0, 0.0])) == "a: cancer (100%)"


def test_a_sensitivity_that_cannot_be_reached_is_refused(trained, tmp_path):
    with pytest.raises(InputError, match="there are 3 classes that exclude each other"):
        Predictor(trained("stsc"), sensitivity=0.9)
    data = two_classes(tmp_path / "data")
    edit_rows(data / "cases.csv", lambda rows: [r for r in rows if (r["split"], r["label"]) != ("val", "cancer")])
    with pytest.raises(InputError, match="val, which has no case of 'cancer'"):
        train("stsc", tmp_path / "run", dataset_dir=data, sensitivity=0.9)
    with pytest.raises(InputError, match="sensitivity is 90"):
        train("stsc", tmp_path / "run", dataset_dir=data, sensitivity=90)
