import os
from types import SimpleNamespace

import processes
import pytest
import torch
from drawing import blank_plots, real_plots
from filelock import FileLock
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
def once(tmp_path_factory):
    """A run that `make(folder)` trains into `folder/run`, in whichever worker asks first. Tests leave it unchanged."""
    own = tmp_path_factory.getbasetemp()
    root = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def run(name, make):
        with FileLock(root / f"{name}.lock"):
            if not (root / name / "done").exists():
                make(root / name)
                (root / name / "done").touch()
        return root / name / "run"

    return run


@pytest.fixture(scope="session")
def trained(once):
    """A bundle's run with `method: paper` on its generated set."""

    def run(bundle):
        with real_plots():
            # Tests look for the folder's name in archives, so it must not be the bundle's.
            return once(f"ward7_{bundle}", lambda folder: train(bundle, folder / "run", method="paper"))

    return run


@pytest.fixture(scope="session")
def ball_run(once):
    keys = {"epochs": 4, "steps_per_epoch": 100, "spacing": 1.0}
    return once("balls", lambda at: train("focalmix", at / "run", dataset_dir=ball_cohort(at / "data"), **keys))
