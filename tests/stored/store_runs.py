"""Store a small run of each bundle in the current format. Run it once for each new format version."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
from helpers import BRIEF, BUNDLES, ball_cohort, edit_rows, predict, read_rows, train

from monai_ssl_plugin.jobs.registry import find_job
from monai_ssl_plugin.run.record import FORMAT_VERSION


def compressible(content):
    """Large tensors repeat their first values, which keeps the archive small."""
    if isinstance(content, dict):
        for key, value in content.items():
            if key not in ("found", "chosen"):  # detections must stay boxes, and pseudo-masks must unpack
                compressible(value)
    elif isinstance(content, torch.Tensor) and content.numel() > 61:
        content.copy_(content.flatten()[torch.arange(content.numel()) % 61].view(content.shape))
    return content


def few_of_each_role(rows):
    roles = {}
    for row in rows:
        roles.setdefault((row["split"], bool(row.get("label") or row.get("mask"))), []).append(row)
    return [row for role in roles.values() for row in role[:3]]


def write_data(bundle, folder):
    if bundle == "focalmix":
        ball_cohort(folder, 3)
        edit_rows(folder / "cases.csv", lambda rows: rows[1].update(labeled="no") or rows[2].update(split="val"))
        return
    find_job(bundle).generate(folder)
    edit_rows(folder / "cases.csv", few_of_each_role)
    kept = {cell for row in read_rows(folder / "cases.csv") for cell in row.values()}
    for image in folder.glob("*/*"):
        if image.relative_to(folder).as_posix() not in kept:
            image.unlink()


with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as runs:
    for bundle in BUNDLES:
        run, keys = Path(runs) / bundle, {"method": "auto", **BRIEF}
        write_data(bundle, run / "data")
        train(bundle, run, dataset_dir=run / "data", cache_dir=scratch, **keys)
        for name in ("models/model.pt", "state/checkpoint.pt"):
            torch.save(compressible(torch.load(run / name)), run / name)
        predict(run, run / "data", Path(scratch, bundle))
        shutil.copy(Path(scratch, bundle, "predictions.csv"), run / "expected.csv")
        (run / "keys.json").write_text(json.dumps(keys))
        shutil.rmtree(run / "cache", ignore_errors=True)
        for name in ("report.html", "train.log"):
            (run / "eval" / name).unlink()
    shutil.make_archive(str(Path(__file__).with_name(f"format{FORMAT_VERSION}")), "zip", runs)
