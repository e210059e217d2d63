"""The classes of masks that have no legend. One mask can't tell what its values mean, but a whole data set can."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.formats.marks import DEFAULT_LABEL
from monai_ssl_plugin.formats.masks import BINARY_VALUES
from monai_ssl_plugin.progress import log

NUMBERED = re.compile(r"(.*?)[ _#-]*(\d{1,9})")
MIN_COUNTED = 3
# Masks that count their lesions have the odd deleted number or stray voxel.
COUNTING_SHARE = 0.9


def settle_classes(cases: Sequence[Case]) -> None:
    """Rename the lesions of such masks, which so far are called by their value or by their segment's name."""
    cases = [case for case in cases if case.mask and case.legend and case.legend.names is None]
    spellings: dict[str, str] = {}
    for name, _ in Counter(name for case in cases for name in case.lesions.labels).most_common():
        spellings.setdefault(name.casefold(), name)
    numbers: dict[str, dict[Case, list[int]]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        for name in case.lesions.labels:
            if match := NUMBERED.fullmatch(name):
                numbers[spellings.setdefault(match[1].casefold(), match[1])][case].append(int(match[2]))
    merged: set[str] = set()
    for stem, masks in numbers.items():
        if not stem and _are_binary(list(masks.values())):
            merged.add(stem)
        elif _count_lesions(list(masks.values())):
            merged.add(stem)
            log.info(f"The masks number their lesions 1, 2, 3, ..., so these are one class, '{stem or DEFAULT_LABEL}'.")

    def settled(name: str) -> str:
        if (match := NUMBERED.fullmatch(name)) and (stem := spellings[match[1].casefold()]) in merged:
            return stem or DEFAULT_LABEL
        return spellings[name.casefold()]

    for case in cases:
        case.lesions = replace(case.lesions, labels=np.array([settled(name) for name in case.lesions.labels], object))


def _are_binary(masks: list[list[int]]) -> bool:
    return all(len(set(values)) == 1 and values[0] in BINARY_VALUES for values in masks)


def _count_lesions(masks: list[list[int]]) -> bool:
    """Does each mask go 1, 2, 3, ... with one lesion to a number, and stop at a number of its own?"""
    tops = {max(values) for values in masks}
    gapless = np.mean([len(set(values)) == max(values) for values in masks])
    single = np.mean([parts == 1 for values in masks for parts in Counter(values).values()])
    return len(tops) > 1 and max(tops) >= MIN_COUNTED and bool(min(gapless, single) >= COUNTING_SHARE)
