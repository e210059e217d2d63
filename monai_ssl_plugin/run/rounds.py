"""The scores of a run and of those on the same data that it started from."""

from pathlib import Path
from typing import Any

from monai_ssl_plugin.cases.case import Cohort
from monai_ssl_plugin.files import read_json, write_json
from monai_ssl_plugin.report.page import Section
from monai_ssl_plugin.run.evaluation import Evaluation
from monai_ssl_plugin.run.splits import read_lineage

ROUNDS = "eval/rounds.json"
NOTE = "Each round started from the one before. Scores compare as far as the val and test cases are the same."


def record_round(evaluation: Evaluation, cohort: Cohort) -> list[Section]:
    """Write the run's list of rounds. Returns the report's section about it, from the second round on."""
    task, options = evaluation.task, evaluation.task.options
    own: dict[str, Any] = {"Labeled training cases": len(cohort.labeled())}
    for split, metrics in evaluation.metrics.items():
        title, figure = next(iter(task.headline(metrics).items()))
        own |= {f"{split} cases": len(evaluation.cases[split]), f"{split} {title}": figure}
    rounds = [*_earlier(options.start_from, cohort), own]
    write_json(options.output_dir / ROUNDS, rounds)
    columns = list(dict.fromkeys(name for row in rounds for name in row))
    cells = (
        [k, *(tuple(v) if isinstance(v := row.get(name), list) else v for name in columns)]
        for k, row in enumerate(rounds, 1)
    )
    return [Section("Score by round", NOTE, [["Round", *columns], *cells])] if len(rounds) > 1 else []


def _earlier(start: Path | None, cohort: Cohort) -> list[dict[str, Any]]:
    if start is None or not (start / ROUNDS).is_file() or not read_lineage(start).by_content(cohort):
        return []
    return read_json(start / ROUNDS)
