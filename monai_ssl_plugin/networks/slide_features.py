"""Slides that are given as a foundation model's features.

A patient is one array of pictures, so feature vectors travel in *sheets*: the room of a picture, filled with rows of a
flag and a vector. The flag is 1, or negative in a row that is empty.
"""

import numpy as np
import torch
from torch import nn

ATTENTION_CHANNELS = 128


def rows_per_sheet(image_size: int, channels: int) -> int:
    return 3 * image_size**2 // (channels + 1)


def as_sheets(vectors: np.ndarray, image_size: int) -> np.ndarray:
    """``(sheets, 3, size, size)`` from ``(tiles, channels)``. Vectors are dealt out, so each sheet spans the slide."""
    tiles, channels = vectors.shape
    rows = rows_per_sheet(image_size, channels)
    count = -(-tiles // rows)
    table = np.full((rows * count, channels + 1), -1, np.float16)
    table[:tiles, 0], table[:tiles, 1:] = 1, vectors
    sheets = np.full((count, 3 * image_size**2), -1, np.float16)
    sheets[:, : rows * (channels + 1)] = table.reshape(rows, count, -1).swapaxes(0, 1).reshape(count, -1)
    return sheets.reshape(count, 3, image_size, image_size)


class FeatureBagEncoder(nn.Module):
    """Projects a slide's feature vectors and pools them by gated attention (Ilse et al. 2018), as CLAM does."""

    def __init__(self, channels: int, width: int, image_size: int) -> None:
        super().__init__()
        self.channels, self.rows, self.shape = channels, rows_per_sheet(image_size, channels), [width, 1, 1]
        self.project = nn.Sequential(nn.Linear(channels, width), nn.GELU(), nn.LayerNorm(width))
        self.attention = nn.Sequential(
            nn.Linear(width, 2 * ATTENTION_CHANNELS), nn.GLU(), nn.Tanh(), nn.Linear(ATTENTION_CHANNELS, 1)
        )
        self.pooled = nn.Identity()

    def forward(self, bags: torch.Tensor, dense: bool = False) -> torch.Tensor:
        """As a ``BagEncoder``: from ``(patients, 3, sheets, size, size)`` to ``(patients, width, 1, 1)``."""
        sheets = bags.transpose(1, 2).flatten(2)[:, :, : self.rows * (self.channels + 1)]
        table = sheets.unflatten(2, [self.rows, self.channels + 1]).flatten(1, 2)
        tiles = self.project(table[:, :, 1:])
        # A finite floor, or a patient with no slide would get NaN.
        scores = self.attention(tiles).masked_fill(table[:, :, :1] < 0, -1e4)
        return self.pooled((tiles * scores.softmax(1)).sum(1)[:, :, None, None])
