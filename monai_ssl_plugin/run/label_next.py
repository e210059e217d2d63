"""label_next.csv: the unlabeled cases, in the order in which labels would teach most."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import write_csv
from monai_ssl_plugin.inferers.traits import Traits
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.metrics.herding import labeling_order
from monai_ssl_plugin.progress import quiet
from monai_ssl_plugin.run.splits import labeled_contents
from monai_ssl_plugin.run.trained import data_source

LABEL_NEXT = "label_next.csv"


def already_labeled(task: Task, cases: Sequence[Case]) -> set[Case]:
    """Those with a label in the data as it is now, or in the run's own data, whatever they are called here."""
    contents, files = labeled_contents(task.options.bundle_root), set()
    try:
        with quiet():
            source = data_source(task, labels=True)
            listed = task.job.reader.read(source)
        # A scan that merely has no annotation is not known to be healthy.
        unsure = set(source.undecided if source.unannotated is None else ())
        files = {case.path for case in listed if case.labeled and case not in unsure}
    except InputError:
        pass  # new cases need no labels
    return {case for case in cases if case.path in files or (contents and contents.issuperset(case.digests))}


def write_label_next(
    folder: Path,
    doubts: Mapping[Case, float],
    traits: Mapping[Case, Traits],
    labeled: set[Case],
    unusual: Mapping[Case, str],
) -> None:
    features, is_labeled = _features(list(traits.values())), np.array([case in labeled for case in traits])
    open_cases = [case for case in traits if case not in labeled]
    order = labeling_order(features[~is_labeled], np.array([doubts[case] for case in open_cases]), features[is_labeled])
    rows = ([case.id, doubts[case], unusual.get(case, "")] for case in (open_cases[k] for k in order))
    write_csv(folder / LABEL_NEXT, ["id", "doubt", "unusual"], rows)


def _features(traits: Sequence[Traits]) -> np.ndarray:
    """The network's features if it gave any. A kind that a case lacks has the others' mean."""
    examples = {name: row for own in traits for name, row in own.items()}
    blocks = []
    for name in [name for name in examples if name.endswith("features")] or examples:
        mean = np.mean([own[name] for own in traits if name in own], axis=0)
        blocks.append(np.array([own.get(name, mean) for own in traits], np.float32))
    return np.nan_to_num(np.concatenate(blocks, 1))
