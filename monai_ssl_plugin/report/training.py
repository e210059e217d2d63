"""The report's training curves."""

from collections.abc import Sequence

from monai_ssl_plugin.report.page import Section, embed, new_figure

COLUMNS = 4


def training_section(rows: Sequence[dict[str, float]], chosen_epoch: int) -> Section:
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if name not in ("epoch", "seconds")]
    lines = -(-len(names) // COLUMNS)
    figure = new_figure(10, 2 * lines)
    for position, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, COLUMNS, position)
        axes.plot(*zip(*((row["epoch"], row[name]) for row in rows if name in row), strict=True), marker=".")
        axes.axvline(chosen_epoch, color="gray", linestyle=":")
        axes.set_title(name.replace("_", " "), fontsize=10)
        axes.locator_params(axis="x", integer=True, nbins=5, min_n_ticks=1)
    return Section(
        "Training", f"By epoch. The dotted line is epoch {chosen_epoch}, whose model is kept.", plots=[embed(figure)]
    )
