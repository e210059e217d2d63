"""Drawing a report's plots is half of a short run's time, so only the shared runs and marked tests do it."""

from unittest.mock import patch

from matplotlib.figure import Figure
from PIL import Image

SAVE = Figure.savefig


def blank_plots():
    return patch.object(Figure, "savefig", lambda _, file, **__: Image.new("L", (1, 1)).save(file, "png"))


def real_plots():
    return patch.object(Figure, "savefig", SAVE)
