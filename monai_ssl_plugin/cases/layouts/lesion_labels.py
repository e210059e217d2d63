"""Detection's last step in every layout: Slicer's corrections, then the scans that still have no annotation."""

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.slicer import add_markups
from monai_ssl_plugin.cases.layouts.source import Source


def finish(cases: list[Case], source: Source) -> None:
    marked = add_markups(cases, source)
    undecided = [case for case in source.undecided if case not in marked]
    if source.unannotated == "unlabeled":
        for case in undecided:
            case.hide_labels()
    elif source.unannotated == "healthy":
        for case in undecided:
            case.labeled = True
    elif doubtful := [case.id for case in undecided if case.labeled]:
        source.problems.append(
            f"{len(doubtful)} scans have no annotation, such as '{doubtful[0]}'. Say what they are: --unannotated"
            " healthy, --unannotated unlabeled, or a column 'labeled' (yes or no) in cases.csv"
        )
