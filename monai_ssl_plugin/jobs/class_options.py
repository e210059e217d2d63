"""The keys of the jobs that give a case its classes."""

from typing import Annotated, Literal

from pydantic import Field

from monai_ssl_plugin.jobs.options import Options


class DecisionOptions(Options):
    sensitivity: Annotated[float, Field(gt=0, le=1)] | Literal["auto"] = "auto"
    """With two classes or several labels, decide so as to reach this on val. `auto` serves balanced accuracy."""
