"""A run's splits: drawn, inherited or resumed, and recorded for the runs that descend from it."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from monai_ssl_plugin.cases.case import SPLITS, Case, Cohort
from monai_ssl_plugin.cases.cohort import as_cohort, split_cohort
from monai_ssl_plugin.cases.lineage import NO_LINEAGE, UNKNOWN_LINEAGE, Lineage, Seen
from monai_ssl_plugin.cases.splits import split_problems
from monai_ssl_plugin.errors import refuse
from monai_ssl_plugin.files import read_json, write_csv, write_json
from monai_ssl_plugin.formats.tables import Table
from monai_ssl_plugin.jobs.options import TrainingOptions
from monai_ssl_plugin.run.record import read_record

SPLITS_FILE, LINEAGE_FILE = "eval/splits.csv", "eval/lineage.json"
COLUMNS = ["id", "patient", "split", "labeled", "content"]


def new_splits(cases: list[Case], options: TrainingOptions) -> tuple[Cohort, Lineage]:
    """The cohort of a run that begins, and all that its model will have seen."""
    earlier = read_lineage(options.start_from) if options.start_from else NO_LINEAGE
    fold = None if options.splits_from else options.fold
    _take_listed(cases, options.splits_from)
    cohort = split_cohort(cases, options.data_seed, fold, options.folds, *options.fractions, earlier)
    return cohort, earlier.then(cohort, None if options.fold is None else [options.fold, options.folds])


def resumed_splits(cases: list[Case], options: TrainingOptions) -> Cohort:
    """The cohort with the run's recorded splits. Those that the data states stay, so that a change is noticed."""
    recorded = {seen.id: seen.split for seen in _read_splits(options.output_dir)}
    _take_listed(cases, options.splits_from)
    is_stated = options.fold is None or options.splits_from
    for case in cases:
        # A case that the record lacks was left out of training, or is new.
        case.split = (case.split if is_stated else None) or recorded.get(case.id, "train")
    return as_cohort(cases, options.data_seed, *options.fractions)


def record_splits(run: Path, cohort: Sequence[Case], lineage: Lineage) -> None:
    rows = ([c.id, c.patient, c.split, "yes" if c.labeled else "no", " ".join(c.digests)] for c in cohort)
    write_csv(run / SPLITS_FILE, COLUMNS, rows)
    write_json(run / LINEAGE_FILE, asdict(lineage))


def read_lineage(model: Path) -> Lineage:
    """Of a run folder, or of the one that a file of weights lies in. An archive holds nothing about any patient."""
    run = model.parents[1] if model.is_file() and model.parent.name == "models" else model
    if (run / LINEAGE_FILE).exists():
        content = read_json(run / LINEAGE_FILE)
        return Lineage(
            **content
            | {"seen": [Seen(id, patient, split, tuple(digests)) for id, patient, split, digests in content["seen"]]}
        )
    if (run / SPLITS_FILE).exists():
        options = record.options if (record := read_record(run)) else {}
        fold = None if options.get("fold") is None else [options["fold"], options["folds"]]
        return Lineage(_read_splits(run), not options.get("start_from"), fold)
    return UNKNOWN_LINEAGE


def labeled_contents(run: Path) -> set[str]:
    """The hashes of the images that had a label in a run. An archive has none."""
    rows = Table(run / SPLITS_FILE, "|".join(COLUMNS)).rows if (run / SPLITS_FILE).exists() else []
    return {digest for row in rows if row["labeled"] == "yes" for digest in row["content"].split()}


def _read_splits(run: Path) -> list[Seen]:
    rows = Table(run / SPLITS_FILE, "|".join(COLUMNS)).rows
    return [Seen(row["id"], row["patient"], row["split"], tuple(row["content"].split())) for row in rows]


def _take_listed(cases: list[Case], path: Path | None) -> None:
    if path is None:
        return
    table = Table(path, "id|split")
    table.require("id", "split")
    listed = {row["id"]: row["split"].casefold() for row in table.rows}
    refuse([f"{row.place}: split must be train, val or test" for row in table.rows if listed[row["id"]] not in SPLITS])
    refuse([] if any(case.id in listed for case in cases) else [f"{path} lists none of these cases. Do the ids match?"])
    for case in cases:
        case.split = listed.get(case.id, case.split)
    refuse(split_problems(cases))
