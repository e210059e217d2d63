"""The table, verdict and plots of ``monai-ssl compare``."""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import read_json, write_json, write_text
from monai_ssl_plugin.metrics.bootstrap import TOO_FEW
from monai_ssl_plugin.metrics.paired import Estimate, Score, estimate, gap_closed, paired_difference, verdict
from monai_ssl_plugin.report.page import Section, embed, format_cell, markdown_table, new_figure, plain, write_page

BASELINE, UPPER_BOUND = "supervised", "all labels"
TEACHERS = "eval/teachers.json"
SENTENCES = {
    "better": "{name} is better than the supervised baseline",
    "worse": "{name} is worse than the supervised baseline",
    "no evidence": "There is no evidence that {name} differs from the supervised baseline",
    "too few patients": "There are too few patients to tell whether {name} differs from the supervised baseline",
}


@dataclass
class Recipe:
    name: str
    keys: dict[str, str]
    runs: list[Path]
    """A folder for each seed."""
    curve: str | None = None
    """``labeled`` or ``unlabeled``, if the recipe is only a point on that curve."""

    @cached_property
    def record(self) -> dict[str, Any]:
        return read_json(self.runs[0] / "eval/bootstrap.json")

    def scores(self, split: str) -> dict[str, list[Score]]:
        """For each figure, such as ``both/auc``, every seed's score."""
        scores: dict[str, list[Score]] = {}
        for run in self.runs:
            found = self._results(run)
            for name, draws in found["draws"][split].items():
                value = reduce(dict.get, name.split("/"), found["metrics"][split])
                if value is not None:
                    scores.setdefault(name, []).append(Score(value, np.array(draws, float)))
        return scores

    def _results(self, run: Path) -> dict[str, Any]:
        return read_json(run / "eval/bootstrap.json") | {"metrics": read_json(run / "eval/metrics.json")}

    def seconds(self) -> float | None:
        return float(np.mean([read_json(run.with_suffix(".json"))["seconds"] for run in self.runs]))

    def with_teachers(self) -> list[Recipe]:
        """Itself, after its teachers' ensemble if every run has scored one."""
        has_teachers = all((run / TEACHERS).exists() for run in self.runs)
        return [_Teachers(f"{self.name}'s teacher ensemble", self.keys, self.runs)] * has_teachers + [self]


class _Teachers(Recipe):
    def _results(self, run: Path) -> dict[str, Any]:
        return read_json(run / TEACHERS)

    def seconds(self) -> None:
        return None


def write_comparison(out: Path, recipes: list[Recipe]) -> str:
    """Write results.json, .md and .png, and report.html. Returns the Markdown."""
    split = next((name for name in ("test", "val") if recipes[0].record["draws"].get(name)), None)
    if split is None:
        raise InputError("the data has no labeled val or test case to compare on")
    for recipe in recipes:
        if recipe.record["patients"].get(split) != recipes[0].record["patients"][split]:
            raise InputError(f"'{recipe.name}' has other {split} cases than the baseline. Give both a `split` column")
    rows = _rows([shown for recipe in recipes if not recipe.curve for shown in recipe.with_teachers()], split)
    if not rows:
        raise InputError(f"no figure is defined on the {split} cases")
    main = [
        row for row in rows if row["name"] != UPPER_BOUND and row["verdict"] and not row["figure"].endswith("accuracy")
    ]
    sentences = [
        f"{SENTENCES[row['verdict']].format(name=row['name'])}: {row['figure']} {_signed(row['difference'])}."
        + " This is one seed, and another may differ by more." * (row["seeds"] == 1)
        for row in main
        if "=" not in row["name"]
    ]
    note = f"Scored on {split}. Intervals are 95%, over seeds and patients; with one seed, over patients only."
    note += " Val also chose the checkpoints, so these figures are optimistic." * (split == "val")
    note += f" {TOO_FEW}" * any(row["verdict"] == "too few patients" for row in rows)
    if any(row["seconds"] is None for row in rows):
        note += " Teachers see no unlabeled case, so only what their student adds to them is due to the unlabeled data."
    if any(row["name"] == UPPER_BOUND for row in rows):
        note += f" Gap closed is over the seeds shared with '{UPPER_BOUND}', and given only if that beats the baseline."
    table = [["Recipe", "Figure", "Seeds", "Score", "Difference", "Gap closed", "Verdict", "Minutes a run"]]
    for row in rows:
        difference = _signed(row["difference"]) if row["difference"] else ""
        gap = "" if row["gap_closed"] is None else f"{row['gap_closed']:.0%}"
        table.append(
            [
                row["name"],
                row["figure"],
                row["seeds"],
                format_cell(row["score"]),
                difference,
                gap,
                row["verdict"] or "",
                "" if row["seconds"] is None else f"{row['seconds'] / 60:.1f}",
            ]
        )
    curves = [
        _curve(recipes, kind, split) for kind in ("labeled", "unlabeled") if any(r.curve == kind for r in recipes)
    ]
    plot = _plot(rows)
    plot.savefig(out / "results.png", dpi=100)
    write_json(out / "results.json", {"split": split, "rows": rows})
    write_page(
        out / "report.html",
        "Did the unlabeled data help?",
        sentences,
        [Section("Scores", note, table, [embed(plot)]), *curves],
    )
    text = "\n".join([markdown_table(table), "", note, "", *sentences]) + "\n"
    write_text(out / "results.md", text)
    return text


def _rows(recipes: list[Recipe], split: str) -> list[dict[str, Any]]:
    scores, rows = {recipe.name: recipe.scores(split) for recipe in recipes}, []
    for figure, baseline in scores[BASELINE].items():
        upper, resampled = scores.get(UPPER_BOUND, {}).get(figure, []), len(baseline[0].draws) > 0
        for recipe in recipes:
            runs = scores[recipe.name][figure]
            difference = None if recipe.name == BASELINE else paired_difference(runs, baseline)
            rows.append(
                {
                    "name": recipe.name,
                    "figure": figure,
                    "seeds": len(runs),
                    "values": [run.value for run in runs],
                    "score": estimate(runs),
                    "difference": difference,
                    "gap_closed": None if recipe.name in (BASELINE, UPPER_BOUND) else gap_closed(runs, baseline, upper),
                    "verdict": difference and (verdict(difference) if resampled else "too few patients"),
                    "seconds": recipe.seconds(),
                }
            )
    return rows


def _signed(difference: Estimate) -> str:
    return format_cell(difference, "+.3f")


def _plot(rows: list[dict[str, Any]]) -> Figure:
    rows = [row for row in rows if row["figure"] == rows[0]["figure"]]
    figure = new_figure(8, 1 + 0.35 * len(rows))
    axes = figure.add_subplot(
        xlabel=f"{rows[0]['figure'].upper()}: the mean, its 95% interval, and a cross for each seed"
    )
    for position, row in enumerate(reversed(rows)):
        if row["score"].interval:
            axes.plot(row["score"].interval, [position] * 2, color="C0")
        axes.plot(row["values"], [position] * row["seeds"], "x", color="gray")
        axes.plot(row["score"].mean, position, "o", color="C0")
    axes.axvline(rows[0]["score"].mean, color="gray", linestyle=":")
    axes.set_yticks(range(len(rows)), [plain(row["name"]) for row in reversed(rows)])
    return figure


def _curve(recipes: list[Recipe], kind: str, split: str) -> Section:
    name = next(iter(recipes[0].scores(split)))
    figure, table = new_figure(6, 3.6), [["Method", f"{kind.capitalize()} cases", name]]
    axes = figure.add_subplot(xlabel=f"{kind} training cases", ylabel=name)
    # A point with more seeds than its neighbors would differ from them by seed as well.
    seeds = min(len(recipe.runs) for recipe in recipes if recipe.curve == kind)
    for method in dict.fromkeys(recipe.keys["method"] for recipe in recipes if recipe.curve == kind):
        points = [r for r in recipes if r.name == method or (r.curve == kind and r.keys["method"] == method)]
        placed = [(r.record["counts"][kind], r) for r in points] + [(0, recipes[0])] * (kind == "unlabeled")
        pairs = [(count, estimate(r.scores(split)[name][:seeds])) for count, r in sorted(placed, key=itemgetter(0))]
        counts = [count for count, _ in pairs]
        axes.plot(counts, [score.mean for _, score in pairs], marker="o", label=plain(method))
        low, high = np.array([score.interval or [np.nan] * 2 for _, score in pairs]).T
        axes.fill_between(counts, low, high, alpha=0.15)
        table += [[method, str(count), format_cell(score)] for count, score in pairs]
    axes.legend()
    return Section(f"Against the count of {kind} cases", f"Seeds at each point: {seeds}.", table, [embed(figure)])
