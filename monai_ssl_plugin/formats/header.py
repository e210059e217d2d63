"""The record that every format gives for an image."""

from dataclasses import dataclass

from monai_ssl_plugin.formats.grid import Grid


@dataclass(frozen=True)
class Header:
    """What a file says of itself before it is decoded."""

    grid: Grid | None
    """None for a 2D image."""
    shape: tuple[int, ...]
    """For a slide's features, the count of tiles."""
    channels: int
    digest: str
    """A hash of the content."""
