from copy import deepcopy

import pytest
import torch
from torch import nn

from monai_ssl_plugin import AutocastInferer, FeatureInferer, ReplayInferer
from monai_ssl_plugin.inferers.precision import place
from monai_ssl_plugin.jobs.registry import find_job
from monai_ssl_plugin.run import machine
from monai_ssl_plugin.run.training import Run


@pytest.mark.cuda
@pytest.mark.parametrize("accumulated", [1, 2])
@pytest.mark.parametrize("inferer", [AutocastInferer(), FeatureInferer()])
def test_replayed_steps_train_the_same_network(inferer, accumulated):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2)
    first = place(nn.Sequential(*layers), torch.device("cuda"))
    first[0].bias.requires_grad_(False)
    networks, replaying = [first, deepcopy(first)], ReplayInferer(inferer)
    batches = [torch.rand(4 + step // 8, 3, 8, 8, device="cuda") for step in range(24)]
    for network, infer in zip(networks, [inferer, replaying], strict=True):
        optimizer = torch.optim.SGD(network.parameters(), 0.1, 0.9, fused=True)
        for step, images in enumerate(batches, 1):
            outputs = infer(images, network)
            sum(output.square().mean() for output in outputs).backward()
            if step % accumulated == 0:
                optimizer.step()
                optimizer.zero_grad()
    assert len(replaying._recordings) == 2
    torch.testing.assert_close(*(network.state_dict() for network in networks), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("share", "keys", "expected"), [(4, {}, 1), (0.55, {}, 0.5), (0.55, {"batch_size": 6}, None)])
def test_medium_s_batch_fits_the_free_memory_and_stays_on_resuming(monkeypatch, tmp_path, share, keys, expected):
    full = find_job("detection").training_options.SIZES["medium"]["batch_size"]
    for free in (share, 0.01):
        monkeypatch.setattr(machine, "free_memory", lambda _, free=free: free * machine.MEDIUM_BYTES)
        run = Run("detection", output_dir=tmp_path, size="medium", device="cpu", **keys)
        torch.save({"epoch": 1}, run.checkpoint)
        run.close()
        assert run.options.batch_size == (full * expected if expected else 6)
