"""From many boxes to one for each finding: within a detector's output, and across an ensemble."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from monai_ssl_plugin.geometry.boxes import NMS_IOU, BoxLimits, nms, overlapping_pairs

# A box has a vote if it overlaps the finding's best box this much, and has this share of its score.
VOTER_IOU, VOTER_SCORE = 0.3, 0.5


def one_box_a_finding(rows: np.ndarray, limits: BoxLimits, vote: bool) -> np.ndarray:
    """Non-maximum suppression of ``TiledDetector`` rows. With ``vote``, a box is the weighted mean of those like it."""
    kept = rows
    if limits.class_overlap > limits.overlap:
        classes = [rows[rows[:, 7] == label] for label in np.unique(rows[:, 7])]
        kept = np.concatenate([rows[:0], *(own[nms(own[:, :6], own[:, 6], limits.overlap)] for own in classes)])
    kept = kept[nms(kept[:, :6], kept[:, 6], limits.class_overlap)]
    if vote:
        best, voter, _ = overlapping_pairs(kept[:, :6].T, rows[:, :6].T, max(VOTER_IOU, limits.overlap))
        margins = (rows[voter, 6] / kept[best, 6] - VOTER_SCORE).clip(0, 1 - VOTER_SCORE)
        weights, shifts = margins * (rows[voter, 7] == kept[best, 7]), np.zeros((len(kept), 6))
        np.add.at(shifts, best, (rows[voter, :6] - kept[best, :6]) * weights[:, None])
        kept[:, :6] += shifts / np.bincount(best, weights, len(kept)).clip(min=1 - VOTER_SCORE)[:, None]
    return kept


def fuse_detections(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Several models' ``TiledDetector`` rows on one grid, as one model's: ``(N, 8)``, best first.

    A finding has at most one box from each model. Its box is their mean, weighted by score, and its class is the one
    with the most score. Its score is the mean over all models, where one that has no box there counts as 0.

    Example:
        >>> fuse_detections([np.array([[0, 0, 0, 4, 4, 4, 0.5, 0]]), np.empty((0, 8))]).tolist()
        [[0.0, 0.0, 0.0, 4.0, 4.0, 4.0, 0.25, 0.0]]
    """
    pooled = np.concatenate(rows)
    if not len(pooled):
        return pooled
    order = np.argsort(-pooled[:, 6], kind="stable")
    found, models = pooled[order].astype(float), np.repeat(np.arange(len(rows)), [len(part) for part in rows])[order]
    findings = _findings(found[:, :6], models)
    weights, classes = found[:, 6].clip(min=np.finfo(np.float32).tiny), found[:, 7].astype(int)
    boxes, votes = np.zeros((findings.max() + 1, 6)), np.zeros((findings.max() + 1, classes.max() + 1))
    weighted = found[:, :6] * weights[:, None]
    np.add.at(boxes, findings, weighted)
    np.add.at(votes, (findings, classes), weights)
    scores = np.bincount(findings, found[:, 6]) / len(rows)
    fused = np.c_[boxes / votes.sum(1, keepdims=True), scores, votes.argmax(1)]
    return fused[np.argsort(-scores, kind="stable")].astype(pooled.dtype)


def _findings(boxes: np.ndarray, models: np.ndarray) -> np.ndarray:
    """Each box's finding. The best box left starts one, and takes the free box of each model that it overlaps most."""
    first, second, iou = overlapping_pairs(boxes.T, boxes.T, NMS_IOU)
    neighbors = defaultdict(list)
    for pair in np.lexsort((second, -iou)):
        neighbors[first[pair]].append(second[pair])
    findings, count = np.full(len(boxes), -1), 0
    for seed in range(len(boxes)):
        if findings[seed] < 0:
            members = {models[seed]: seed}
            for box in neighbors[seed]:
                if findings[box] < 0:
                    members.setdefault(models[box], box)
            findings[list(members.values())], count = count, count + 1
    return findings
