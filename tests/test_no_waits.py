"""No method's training step makes the host wait for the device, and `compile` needs one graph for it."""

import pytest
import torch
from helpers import train
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from pretend_device import DEVICE, pretend_device

from monai_ssl_plugin.jobs.registry import JOBS
from monai_ssl_plugin.run import machine

METHODS = [(job.name, method) for job in JOBS for method in job.training_options.METHODS]
# Every schedule has reached its last stage when the second epoch starts.
STEPS = 4


class Trained(BaseException):
    """Ends a run before its evaluation."""


def watch_training(monkeypatch, job, run, **keys):
    """The trainer, and each step's waits and prepared batch. A step runs from its loading to its last handler."""
    plain_run, steps, batches = SupervisedTrainer.run, [], []

    def watched_run(trainer):
        prepare = trainer.prepare_batch
        trainer.prepare_batch = lambda *args: batches.append(prepare(*args)) or batches[-1]
        trainer.add_event_handler(Events.GET_BATCH_STARTED, lambda: waits.clear())
        trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: steps.append(list(waits)))
        trainer.add_event_handler(Events.ITERATION_COMPLETED(once=2 * STEPS), lambda: trainer.terminate())
        plain_run(trainer)
        raise Trained(trainer)

    monkeypatch.setattr(SupervisedTrainer, "run", watched_run)
    monkeypatch.setattr(machine, "choose_device", lambda _: DEVICE)
    with pytest.raises(Trained) as stop, pretend_device() as waits:
        train(job, run, num_workers=0, epochs=2, steps_per_epoch=STEPS, **keys)
    return stop.value.args[0], steps, batches


def count_graphs(trainer, batches):
    """The count of graphs after each batch, when the trainer's network is compiled as MONAI does it."""
    graphs, counts = [], []
    torch.compiler.reset()
    if getattr(trainer.network, "rotate", None):
        trainer.network.rotate = None  # its second derivatives can't be compiled, and the options refuse to try
    compiled = torch.compile(trainer.network, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for inputs, _, *more in batches:
        args, kwargs = more or ((), {})
        trainer.inferer(inputs, compiled.train(), *args, **kwargs)
        counts.append(len(graphs))
    return counts


@pytest.mark.parametrize(("job", "method"), METHODS)
def test_a_step_has_no_wait_and_one_graph(monkeypatch, tmp_path, job, method):
    trainer, steps, batches = watch_training(monkeypatch, job, tmp_path, method=method)
    assert next(trainer.network.parameters()).untyped_storage().pretended
    # The first step may send constants to the device.
    assert steps[1:] == [[]] * (2 * STEPS - 1)
    assert count_graphs(trainer, batches[STEPS:]) == [1] * STEPS


@pytest.mark.parametrize(
    ("work", "count"),
    [
        (lambda x: (x * 2).sum().item(), 1),
        (lambda x: bool(x.any()), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: x[[1, 0]], 1),
        (lambda x: x.nonzero(), 1),
        (lambda x: x.tolist(), 1),
        (lambda x: x.cpu().sum().item(), 1),
        (lambda x: torch.ones(2).to(x.device), 1),
        (lambda x: x.new_tensor([1.0]), 1),
        (lambda x: x.copy_(torch.ones(2, 2)), 1),
        (lambda x: torch.linalg.inv(x), 1),
        (lambda x: torch.linalg.matrix_exp(x), 1),
        (lambda x: torch.autograd.grad(x.requires_grad_().square().sum(), x)[0].max().item(), 1),
        (lambda x: torch.linalg.inv_ex(x), 0),
        (lambda x: x[torch.arange(2).to(x.device, non_blocking=True)].where(x > 0, 0), 0),
        (lambda x: torch.ones(2).sum().item(), 0),
    ],
)
def test_the_pretend_device_knows_a_wait(work, count):
    with pretend_device() as waits:
        work(torch.eye(2, device=DEVICE))
    assert len(waits) == count
