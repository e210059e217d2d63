"""Random turns of a patch that keep its labels."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from monai_ssl_plugin.geometry.symmetry import Symmetry


class Turns:
    """Draws matrices from the allowed symmetries, and from the rotations that lie between them."""

    def __init__(self, symmetries: Sequence[Symmetry]) -> None:
        self.matrices = np.array([symmetry.affine((1, 1, 1))[:3, :3] for symmetry in symmetries])
        self.exchanged = np.flatnonzero((np.diagonal(self.matrices, axis1=1, axis2=2) == 0).any(0))
        self.is_sided = bool((self.matrices >= 0).all((0, 1)).any())
        """Whether some axis is never mirrored."""

    def upright(self, rng: np.random.Generator) -> np.ndarray:
        return self.matrices[rng.integers(len(self.matrices))]

    def tilted(self, rng: np.random.Generator, degrees: float) -> np.ndarray:
        """A symmetry, then a rotation by up to ``degrees`` about each axis."""
        return Rotation.from_rotvec(rng.uniform(-degrees, degrees, 3), degrees=True).as_matrix() @ self.upright(rng)

    def free(self, rng: np.random.Generator, degrees: float) -> np.ndarray:
        """Any rotation among the axes that the symmetries exchange. The others are only tilted."""
        count, turn = len(self.exchanged), np.eye(3)
        # With its columns' signs drawn anew, the Q of a Gaussian matrix is uniform over rotations and reflections.
        turn[np.ix_(self.exchanged, self.exchanged)] = np.linalg.qr(rng.normal(size=(count, count)))[0]
        return turn @ (self.upright(rng) if count == 3 else self.tilted(rng, degrees))
