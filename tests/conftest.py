import functools
from types import SimpleNamespace

import processes
import pytest
import torch
from drawing import blank_plots, real_plots
from helpers import ball_cohort, train


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def plots(request):
    with real_plots() if request.node.get_closest_marker("draws") else blank_plots():
        yield


@pytest.fixture
def quick_starts(monkeypatch):
    """The runs of `compare` and `cross-validate` skip their imports."""
    quick = SimpleNamespace(run=lambda words, **_: processes.run(*words[1:]))
    monkeypatch.setattr("monai_ssl_plugin.commands.trainings.subprocess", quick)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A bundle's run with `method: paper` on its generated set. Tests must leave it unchanged."""

    @functools.cache
    def run(bundle):
        with real_plots():
            return train(bundle, tmp_path_factory.mktemp(bundle) / "run", method="paper")

    return run


@pytest.fixture(scope="session")
def ball_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("balls")
    keys = {"epochs": 4, "steps_per_epoch": 100, "spacing": 1.0}
    return train("focalmix", folder / "run", dataset_dir=ball_cohort(folder / "data"), **keys)
