"""Making probabilities mean what they say, and measuring how well they do."""

from typing import Any, Self

import numpy as np
from pydantic import BaseModel
from scipy.special import expit, log_softmax, logit, softmax
lazy from scipy.optimize import minimize

# A network's fp32 probabilities reach 0 and 1, which have no logit.
LEAST = 1e-9
# How far a fit is expected to move the scale's logarithm and each offset. They keep a small val from overfitting.
SCALE_SPREAD, OFFSET_SPREAD = 0.5, 1.0
BINS = 10


class Calibration(BaseModel):
    """One factor on the logits, and an offset for each class."""

    scale: float = 1.0
    offsets: list[float]
    multi_label: bool = False

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """The calibrated probabilities. Classes are on the last axis."""
        logits = self.scale * self._logits(scores) + self.offsets
        return expit(logits) if self.multi_label else softmax(logits, -1)

    def fitted(self, truth: np.ndarray, scores: np.ndarray) -> Self:
        """This one, followed by the most probable correction given these cases."""
        logits = self.scale * self._logits(scores) + self.offsets
        spreads = np.r_[SCALE_SPREAD, np.full(len(self.offsets), OFFSET_SPREAD)]

        def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
            scaled = np.exp(values[0]) * logits
            moved = scaled + values[1:]
            if self.multi_label:
                loss, errors = (np.logaddexp(0, moved) - truth * moved).sum(), expit(moved) - truth
            else:
                loss, errors = -log_softmax(moved, 1)[truth].sum(), softmax(moved, 1) - truth
            slope = np.r_[(errors * scaled).sum(), errors.sum(0)]
            return loss + ((values / spreads) ** 2).sum() / 2, slope + values / spreads**2

        values = minimize(cost, np.zeros(len(spreads)), jac=True, method="L-BFGS-B").x
        factor = np.exp(values[0])
        offsets = factor * np.array(self.offsets) + values[1:]
        return self.model_copy(
            update={"scale": round(float(factor * self.scale), 4), "offsets": offsets.round(4).tolist()}
        )

    def _logits(self, scores: np.ndarray) -> np.ndarray:
        scores = np.asarray(scores, float).clip(LEAST, 1 - LEAST)
        return logit(scores) if self.multi_label else np.log(scores)


def reliability(claimed: np.ndarray, happened: np.ndarray) -> dict[str, Any]:
    """The expected calibration error over equal bins of probability, and the bins that have a case."""
    bins = np.minimum(claimed.ravel() * BINS, BINS - 1).astype(int)
    counts, claims, hits = (np.bincount(bins, values, BINS) for values in (None, claimed.ravel(), happened.ravel()))
    used = counts > 0
    return {
        "calibration_error": float(np.abs(claims - hits).sum() / counts.sum()),
        "calibration_curve": {
            "probability": (claims[used] / counts[used]).round(4).tolist(),
            "frequency": (hits[used] / counts[used]).round(4).tolist(),
            "count": counts[used].tolist(),
        },
    }
