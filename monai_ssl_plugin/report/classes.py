"""The report's ROC and calibration curves, confusion matrix, Grad-CAM overlays and relation matrices."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from monai_ssl_plugin.metrics.bootstrap import TOO_FEW
from monai_ssl_plugin.metrics.classes import CURVE_RATES, NAMES
from monai_ssl_plugin.report.page import Section, embed, new_figure, plain

TITLES = dict(zip(NAMES, ("AUC", "Accuracy", "Balanced accuracy", "Sensitivity", "Specificity", "F1"), strict=True))
GLOSSARY = {
    "AUC": "The chance that a case of a class scores higher for it than another case does. 0.5 is guessing, 1 perfect.",
    "Accuracy": "The share of decisions that are right. Common classes dominate it.",
    "Balanced accuracy": "The share of right decisions if every class were equally common.",
    "Sensitivity": "Of the cases that have a class, the share that the model finds.",
    "Specificity": "Of the cases that lack a class, the share that the model clears.",
    "F1": "Sensitivity and the share of a class's calls that are right, in one figure. 1 is perfect.",
    "Calibration error": "How far the probabilities are, on average, from how often they come true. 0 is perfect.",
    "ROC": "Sensitivity against false alarms, for every threshold. The nearer to the top left, the better.",
    "Confusion matrix": "For each true class, how many cases were given each class.",
}
HEAT = np.array([1.0, 0.85, 0.0])


def with_interval(metrics: Mapping[str, Any], name: str) -> tuple[float | None, list[float] | None]:
    return metrics[name], metrics.get(f"{name}_interval")


def decision_headline(metrics: Mapping[str, Any]) -> dict[str, tuple[float | None, list[float] | None]]:
    """The calibration error and, with two classes, sensitivity and specificity, under titles that name the positive."""
    names = ("sensitivity", "specificity") if "positive_class" in metrics else ()
    figures = {f"{TITLES[name]} for {metrics['positive_class']}": with_interval(metrics, name) for name in names}
    return figures | {"Calibration error": with_interval(metrics, "calibration_error")}


def class_section(title: str, metrics: dict[str, Any]) -> Section:
    classes = metrics["per_class"]
    table: list[list[Any]] = [["Class", "Cases", *TITLES.values()]]
    positive = metrics.get("positive_class")
    for name, part in [*classes.items(), ("All classes" if positive is None else f"Overall, for {positive}", metrics)]:
        table.append([name, part["cases"], *(with_interval(part, key) for key in TITLES)])
    figure = new_figure(12, 4)
    axes = figure.add_subplot(1, 3, 1, xlabel="1 - specificity", ylabel="sensitivity", title="ROC")
    for name, part in classes.items():
        if part.get("roc"):
            curve, *band = part["roc"]
            (line,) = axes.plot([0, *CURVE_RATES], [0, *curve], label=plain(name))
            if band:
                axes.fill_between(CURVE_RATES, *band, alpha=0.12, facecolor=line.get_color())
    if axes.collections:
        axes.set_title("ROC, with 95% bands")
    if axes.lines:
        axes.legend(fontsize=8, loc="lower right")
    _draw_calibration(figure.add_subplot(1, 3, 2), metrics)
    if "confusion" in metrics:
        counts, names = np.array(metrics["confusion"]), [plain(name) for name in classes]
        shares = counts / counts.sum(1, keepdims=True).clip(min=1)
        axes = figure.add_subplot(1, 3, 3, xlabel="predicted", ylabel="true", title="Confusion matrix")
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(counts).tolist():
            color = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=color, fontsize=8)
    missing = ", ".join(metrics["missing_classes"])
    notes = {
        f"The positive class is {positive}.": positive is not None,
        f"No case has these classes, so the macro figures leave them out: {missing}.": missing,
        TOO_FEW: any(value is not None and not interval for row in table[1:] for value, interval in row[2:]),
    }
    return Section(title, " ".join(note for note, applies in notes.items() if applies), table, [embed(figure)])


def _draw_calibration(axes: Any, metrics: Mapping[str, Any]) -> None:
    curve = metrics["calibration_curve"]
    judged = metrics.get("positive_class", "the top class" if "confusion" in metrics else "a label")
    axes.plot([0, 1], [0, 1], color="gray", linestyle=":")
    axes.plot(curve["probability"], curve["frequency"], marker="o")
    for *point, count in zip(curve["probability"], curve["frequency"], curve["count"], strict=True):
        axes.annotate(count, point, (4, -10), textcoords="offset points", fontsize=7)
    axes.set(
        xlabel=f"probability of {plain(judged)}, with each point's count",
        ylabel="share that is true",
        title=f"Calibration, with an error of {metrics['calibration_error']:.3f}",
    )


def overlay(image: np.ndarray, evidence: np.ndarray | None = None) -> str:
    """A channel-first image with its evidence in yellow. Of a volume, the slice with most evidence."""
    evidence = np.zeros(image.shape[1:]) if evidence is None else evidence
    if image.ndim == 4:
        depth = int(evidence.sum((1, 2)).argmax()) if evidence.any() else len(evidence) // 2
        image, evidence = image[:1, depth], evidence[depth]
    pixels = np.moveaxis(image if len(image) == 3 else image[:1], 0, -1)
    opacity = 0.55 * evidence[..., None] ** 2
    return embed(pixels * (1 - opacity) + HEAT * opacity)


def relation_section(snapshots: Mapping[int, np.ndarray]) -> Section:
    figure = new_figure(2 * len(snapshots), 4.2)
    grid = figure.subplots(2, len(snapshots), squeeze=False)
    for column, (epoch, matrices) in enumerate(snapshots.items()):
        for row, role in enumerate(("student", "teacher")):
            grid[row, column].imshow(matrices[row], vmin=matrices.min(), vmax=np.quantile(matrices, 0.95))
            grid[row, column].set(title=f"{role}, epoch {epoch}", xticks=[], yticks=[])
    text = (
        "The same labeled training cases each time, ordered by class. Blocks on the diagonal are classes that cohere."
    )
    return Section("Relation matrices", text, plots=[embed(figure)])
