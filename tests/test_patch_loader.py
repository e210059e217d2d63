import pickle

import numpy as np
import pytest
import torch
from helpers import ball_cohort, load

from monai_ssl_plugin import CaseDataset, LesionPatches, collate_patches, epoch_loader
from monai_ssl_plugin.data.patches import Stream
from monai_ssl_plugin.jobs.detection.plan import plan_detection


@pytest.fixture
def patches(tmp_path):
    cases = list(load(ball_cohort(tmp_path, 3), "detection").values())
    cases[2].labeled = False
    plan = plan_detection(cases[:2], 16, 3, 2)
    return LesionPatches(CaseDataset(cases, plan, tmp_path / "cache"), plan, 3, 4, 1, first_unlabeled_step=4)


def test_every_epoch_is_the_plain_loader_s_and_draws_nothing_from_training_s_random_state(patches):
    loader = epoch_loader(patches, collate_fn=collate_patches)
    for epoch in range(3):
        patches.set_epoch(epoch)
        state, batches = torch.get_rng_state(), list(loader)
        assert torch.equal(state, torch.get_rng_state()) and len(batches) == len(loader) == 3
        assert len(patches.stores["image"].kept) == (3 if epoch else 0)
        assert [batch["annotated"] for batch in batches] == [[4, 4, 4], [4, 3, 3], [3, 3, 3]][epoch]
        plain = list(torch.utils.data.DataLoader(patches, 4, collate_fn=collate_patches))
        torch.testing.assert_close(batches, plain, rtol=0, atol=0)


def test_a_worker_s_old_copy_gives_the_new_epoch_and_pseudo_labels(patches):
    store, cpu = patches.stores["image"], torch.device("cpu")
    store.keep(cpu, patches.scans.array(0).nbytes)
    worker = pickle.loads(pickle.dumps(patches))
    assert store.kept and not worker.stores["image"].kept
    patches.set_epoch(2)
    patches.annotations[2] = np.array([[9.0, 9, 9, 15, 15, 15]]), np.array([0])
    patches.unlabeled = Stream([2], np.array([[2, 12.0, 12, 12]]))
    for index, drawn in enumerate(patch for batch in patches.batch_sampler for patch in batch):
        item = worker[drawn]
        assert item["annotated"]
        torch.testing.assert_close(item | {"image": store.cut([item["image"]], cpu)[0]}, patches[index], rtol=0, atol=0)


def test_workers_last_only_if_a_sampler_tells_them_what_changed(patches):
    assert epoch_loader(patches, num_workers=1).persistent_workers
    assert epoch_loader(range(4), [[0, 1]], num_workers=1).persistent_workers
    assert not epoch_loader(range(4), num_workers=1, batch_size=2).persistent_workers
