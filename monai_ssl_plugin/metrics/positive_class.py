"""Which of two classes is the finding, so that sensitivity and specificity have their usual meaning."""

import re
from collections.abc import Collection, Sequence

_WORDS = {
    -2: "normal healthy health control controls ctrl hc cn nc negative neg none absent false clear clean intact "
    "background other others rest wildtype wild wt stable alive good ok",
    -1: "benign low lgg mild early nevus naevus nevi nv",
    1: "malignant cancer cancerous carcinoma melanoma tumor tumour metastasis metastatic lesion disease diseased sick "
    "ill infected affected pathologic pathological anomaly positive pos present true yes high severe",
}
CONCERN = {word: level for level, words in _WORDS.items() for word in words.split()}
NEGATIONS = ("no", "non", "not", "un", "ab", "without", "free")


def positive_class(classes: Sequence[str]) -> str:
    """The class whose name is more worrying. If the names don't tell, the later one.

    Example:
        >>> positive_class(["cancer", "healthy"]), positive_class(["0", "1"])
        ('cancer', '1')
    """
    stems = CONCERN.keys() | {word for name in classes for word in _words(name)}
    return max(reversed(classes), key=lambda name: _concern(name, stems))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _concern(name: str, stems: Collection[str]) -> int:
    words = [part for word in _words(name) for part in _split_negation(word, stems)]
    # A qualifier outweighs its noun: a benign tumor, cancer negative.
    level = min((CONCERN[word] for word in words if word in CONCERN), default=0)
    if any(word in NEGATIONS for word in words):
        return 1 if level < 0 else -2
    return level


def _split_negation(word: str, stems: Collection[str]) -> list[str]:
    """``notumor`` is two words, and ``nodule`` is one."""
    parts = ([prefix, word.removeprefix(prefix)] for prefix in NEGATIONS if word.startswith(prefix))
    return next((pair for pair in parts if pair[1] in stems), [word])
