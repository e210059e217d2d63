"""One self-contained HTML page. Text is escaped, and pictures are embedded."""

import base64
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
lazy from jinja2 import Template
lazy from PIL import Image

from monai_ssl_plugin.files import write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Section:
    title: str
    text: str = ""
    table: Sequence[Sequence[Any]] = ()
    """The first row is the header."""
    plots: list[str] = field(default_factory=list)
    gallery: list[tuple[str, str]] = field(default_factory=list)
    """Small pictures, each with its caption."""


def write_page(path: Path, title: str, notices: Sequence[str], sections: Sequence[Section]) -> None:
    template = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"), autoescape=True)
    write_text(path, template.render(title=title, notices=notices, sections=sections, cell=format_cell))


def format_cell(value: Any, form: str = ".3f") -> str:
    """Text, a number, or a number with its interval."""
    if isinstance(value, tuple):
        number, interval = value
        return format_cell(number, form) + (f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else "")
    return "not defined" if value is None else f"{value:{form}}" if isinstance(value, float) else str(value)


def as_markdown(value: Any) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\`*|<>\[\]&]|\b_|_\b)", r"\\\1", " ".join(format_cell(value).split()))


def markdown_table(table: Sequence[Sequence[Any]]) -> str:
    header, *rows = (f"| {' | '.join(map(as_markdown, row))} |" for row in table)
    return "\n".join([header, "|" + "---|" * len(table[0]), *rows])


def new_figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure  # takes half a second, which only reports should pay

    return Figure(figsize=(width, height), layout="constrained")


def plain(text: str) -> str:
    """Text that matplotlib won't read as a formula, or as a legend entry to hide."""
    return text.replace("$", r"\$").removeprefix("_")


def embed(picture: Figure | Image.Image | np.ndarray) -> str:
    """A data URI. An array is ``(height, width)`` or ``(height, width, 3)``, in [0, 1]."""
    buffer = io.BytesIO()
    if isinstance(picture, np.ndarray):
        picture = to_picture(picture)
    if isinstance(picture, Image.Image):
        picture.save(buffer, "png")
    else:
        picture.savefig(buffer, format="png", dpi=100)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def to_picture(values: np.ndarray) -> Image.Image:
    return Image.fromarray((values.astype(np.float32).clip(0, 1) * 255).astype(np.uint8)).convert("RGB")
