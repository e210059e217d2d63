"""Weighted box fusion, for ensembles of detectors."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from monai_ssl_plugin.geometry.boxes import NMS_IOU, overlapping_pairs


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
    np.add.at(boxes, findings, found[:, :6] * weights[:, None])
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
