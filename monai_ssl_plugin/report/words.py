"""The parts of a report that explain it to a reader who doesn't know our terms."""

from collections.abc import Mapping

from monai_ssl_plugin.report.page import Section

TERMS = {
    "val": "Cases that were kept out of training and chose the model. Their scores are a little too high.",
    "test": "Cases that had no part in training or in any choice. Quote these scores.",
    "95% interval": "The figures in brackets: how far the score might move with other patients of the same kind.",
    "Epoch": "A stretch of training, after which the model is scored on val.",
    "Loss": "The error that training lowers. Only its trend means something.",
}


def plan_section(plan: Mapping[str, str]) -> Section:
    return Section(
        "Plan",
        "How the model takes its images, as worked out from its training data.",
        [["What", "Chosen"], *plan.items()],
    )


def terms_section(glossary: Mapping[str, str]) -> Section:
    return Section("What the terms mean", table=[["Term", "Meaning"], *{**glossary, **TERMS}.items()])
