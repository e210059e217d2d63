"""``monai-ssl label-first``: which cases to label when none has a label, and so there is no model to ask."""

from argparse import Namespace

import numpy as np
import torch
import torch.nn.functional as F

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.data.picture_prep import square_picture
from monai_ssl_plugin.errors import InputError, refuse
from monai_ssl_plugin.files import write_csv
from monai_ssl_plugin.formats.images import read_header, read_image
from monai_ssl_plugin.geometry.symmetry import Symmetry
from monai_ssl_plugin.jobs.registry import fitting_jobs
from monai_ssl_plugin.metrics.herding import CANDIDATES, labeling_order
from monai_ssl_plugin.networks.backbones import Standardize, timm_network
from monai_ssl_plugin.progress import attempt_all, log, progress
from monai_ssl_plugin.run.machine import choose_device

BACKBONE, PICTURE_SIZE, VOLUME_SIZE, BATCH = "vit_small_patch14_dinov2.lvd142m", 98, 12, 64


def main(arguments: Namespace) -> None:
    if arguments.output.exists():
        raise InputError(f"{arguments.output} exists already. Remove it, or choose another --output")
    source = Source(arguments.data, labels=False)
    cases = fitting_jobs(arguments.data)[0].reader.read(source)
    refuse(source.problems)
    cases = [cases[k] for k in np.sort(np.random.default_rng(0).permutation(len(cases))[:CANDIDATES])]
    outcomes = dict(zip(cases, attempt_all(_thumbnail, cases, "Reading", threads=2), strict=True))
    thumbnails = {case: outcome for case, outcome in outcomes.items() if not isinstance(outcome, InputError)}
    for case in (case for case in cases if case not in thumbnails):
        log.warning(f"Case '{case.id}' is left out: {outcomes[case]}")
    if len({thumbnail.shape for thumbnail in thumbnails.values()}) != 1:
        raise InputError(f"{arguments.data} must have readable images of one kind: 2D pictures, or volumes")
    images, cases = torch.stack(list(thumbnails.values())), list(thumbnails)
    pretrained = {"true": True, "false": False}.get(arguments.pretrained.casefold(), arguments.pretrained)
    features = _encoded(images, pretrained) if images.ndim == 4 and pretrained else images.flatten(1).float().numpy()
    order = labeling_order(features, np.ones(len(cases)), features[:0])
    write_csv(arguments.output, ["id", "image"], ([cases[k].id, str(cases[k].path)] for k in order))
    print(f"Label from the top: {arguments.output.resolve()}")


def _thumbnail(case: Case) -> torch.Tensor:
    pixels, grid = read_image(case.path), read_header(case.path).grid
    if grid is None:
        return torch.from_numpy(square_picture(pixels, 3, PICTURE_SIZE))
    volume = Symmetry(*grid.upright_turn()).image(torch.from_numpy(pixels[:1].astype(np.float32)))
    small = F.adaptive_avg_pool3d(volume, VOLUME_SIZE)
    return (small - small.mean()) / small.std().clamp(min=1e-6)


@torch.no_grad()
def _encoded(images: torch.Tensor, pretrained: bool | str) -> np.ndarray:
    encoder, device = timm_network(BACKBONE, pretrained, PICTURE_SIZE, num_classes=0), choose_device("auto")
    network = torch.nn.Sequential(Standardize(encoder), encoder).to(device).eval()
    return torch.cat(
        [network(batch.to(device).float()).cpu() for batch in progress(images.split(BATCH), "Encoding")]
    ).numpy()
