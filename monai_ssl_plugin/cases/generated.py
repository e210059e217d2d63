"""What the jobs' generated data sets are made from."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter


def roles(labeled: int, unlabeled: int, val: int, test: int) -> list[tuple[str, bool]]:
    return (
        [("train", True)] * labeled + [("train", False)] * unlabeled + [("val", True)] * val + [("test", True)] * test
    )


def spotted_picture(rng: np.random.Generator, kind: int, tint: tuple[float, float, float]) -> Image.Image:
    """A noisy picture whose spots are larger and fewer for a higher ``kind``."""
    pattern = gaussian_filter(rng.normal(size=(48, 48)), 0.8 * 2**kind, mode="wrap")
    pixels = (0.35 + 0.45 * (pattern > pattern.std() / 2))[..., None] * tint + rng.normal(0, 0.05, (48, 48, 3))
    return Image.fromarray((pixels.clip(0, 1) * 255).astype(np.uint8))
