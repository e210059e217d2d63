"""Which cases to label: those that stand for the most doubt which no labeled or chosen case stands for yet.

This is uncertainty herding (Bae, Oliveira and Sutherland, ICLR 2025), so any first part of the order is spread out.
"""

import heapq

import numpy as np

# The choice is made among so many cases, for so many places. The others follow by their doubt.
CANDIDATES, PLACES = 3000, 500


def labeling_order(features: np.ndarray, doubts: np.ndarray, labeled: np.ndarray) -> list[int]:
    """
    Args:
        features: a row for each unlabeled case.
        labeled: the features of the labeled cases.
    """
    shuffled = np.random.default_rng(0).permutation(len(doubts))
    by_doubt = shuffled[np.argsort(-doubts[shuffled], kind="stable")]
    if not len(candidates := by_doubt[:CANDIDATES]):
        return []
    center = features[candidates].mean(0, dtype=np.float32)
    points, known = _directions(features[candidates] - center), _directions(labeled[:CANDIDATES] - center)
    likeness, weights = _likeness(points, points), doubts[candidates].astype(np.float32) + 1e-3
    covered = _likeness(points, known).max(1, initial=0)

    def loss(k: int) -> float:
        return -float(np.maximum(likeness[k] - covered, 0) @ weights)

    # A case's gain only ever falls, so an old value is a bound, and few need to be worked out anew.
    waiting, chosen = sorted((loss(k), k) for k in range(len(points))), list[int]()
    while waiting and len(chosen) < PLACES:
        _, k = heapq.heappop(waiting)
        if waiting and (now := loss(k)) > waiting[0][0]:
            heapq.heappush(waiting, (now, k))
        else:
            chosen.append(int(candidates[k]))
            np.maximum(covered, likeness[k], out=covered)
    return list(dict.fromkeys([*chosen, *by_doubt.tolist()]))


def _directions(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def _likeness(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A Gaussian of the distance between unit vectors."""
    return np.exp(2 * a @ b.T - 2)
