import numpy as np
import pytest
import torch
from scipy.ndimage import affine_transform

from monai_ssl_plugin.data.cutting import cut_into
from monai_ssl_plugin.data.scan_store import ScanStore
from monai_ssl_plugin.geometry.symmetry import symmetries

CPU = torch.device("cpu")
VOXELS = np.random.default_rng(0).random((2, 50, 62, 74)).astype(np.float16)


def by_scipy(voxels, origin, to_scan, shape, order=1):
    offset = origin + to_scan.sum(1) / 2 - 0.5
    channels = voxels.astype(float)
    return np.stack([affine_transform(c, to_scan, offset, shape, order=order, mode="grid-constant") for c in channels])


def placements(count, shape):
    """Turned, mirrored and zoomed, about points in and around the scan."""
    rng = np.random.default_rng(1)
    for _ in range(count):
        to_scan = np.linalg.qr(rng.normal(size=(3, 3)))[0] * rng.choice([-1, 1], 3) * 1.7 ** rng.uniform(-1, 1, 3)
        yield rng.uniform(-10, 80, 3) - to_scan @ shape / 2, to_scan


def test_an_upright_patch_is_a_plain_crop():
    patch = cut_into(torch.empty(2, 8, 8, 8), torch.from_numpy(VOXELS), np.array([3.0, -2, 5]), np.eye(3))
    np.testing.assert_array_equal(patch[:, :, 2:], VOXELS[:, 3:11, :6, 5:13])
    assert not patch[:, :, :2].any()


def test_crops_are_exact_under_every_symmetry():
    rng, shape = np.random.default_rng(0), (6, 8, 10)
    for symmetry in symmetries(3):
        place = rng.integers(-4, 60, 3).astype(float), symmetry.affine((0, 0, 0))[:3, :3]
        patch = cut_into(torch.empty(2, *shape), torch.from_numpy(VOXELS), *place)
        np.testing.assert_array_equal(patch, by_scipy(VOXELS, *place, shape))


@pytest.mark.parametrize(("count", "shape"), [(40, (8, 8, 8)), (10, (1, 20, 9)), (4, (53, 30, 101))])
def test_resampling_is_trilinear(count, shape):
    for place in placements(count, shape):
        patch = cut_into(torch.full((2, *shape), torch.nan), torch.from_numpy(VOXELS), *place)
        np.testing.assert_allclose(patch, by_scipy(VOXELS, *place, shape), rtol=0, atol=1e-3)


def test_a_mask_takes_its_nearest_voxels():
    mask, shape = (VOXELS[:1] * 4).astype(np.uint8) * 60, (50, 20, 20)
    for place in placements(5, shape):
        patch = cut_into(torch.empty(1, *shape), torch.from_numpy(mask), *place, nearest=True)
        assert set(patch.unique().tolist()) <= {0, 60, 120, 180, 240}
        assert (patch.numpy() == by_scipy(mask, *place, shape, order=0)).mean() > 0.999


def test_a_sent_block_gives_exactly_the_kept_scan_s_patch():
    store = ScanStore([VOXELS, VOXELS].__getitem__, 2, (10, 50, 12))
    store.keep(CPU, VOXELS.nbytes * 1.9)
    crops = [(np.array([start, 5.0, 70]), np.eye(3)[[1, 0, 2]]) for start in (-70, -3, 20, 70)]
    for place in [*placements(30, store.shape), *crops]:
        kept, sent = (store.read(store.order(scan, *place)) for scan in (0, 1))
        assert kept.block is None and sent.block.numel() < VOXELS.size
        assert torch.equal(*store.cut([kept, sent], CPU))
