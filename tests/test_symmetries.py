import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, Invertd

from monai_ssl_plugin import AnchorGrid, CubeSymmetry, CubeSymmetryd, RandCubeSymmetry, RandCubeSymmetryd
from monai_ssl_plugin.geometry.symmetry import symmetries

GROUP = [(3, index) for index in range(48)] + [(2, index) for index in range(8)]
SHAPE = (4, 5, 7)


def numbered(dims):
    affine = torch.eye(4, dtype=torch.double)
    affine[:3] = torch.randn(3, 4)
    return MetaTensor(torch.arange(np.prod(SHAPE[:dims])).reshape(1, *SHAPE[:dims]), affine=affine)


@pytest.mark.parametrize("dims", [2, 3])
def test_all_are_different_and_the_first_is_the_identity(dims):
    image = numbered(dims)
    results = [CubeSymmetry(index)(image) for d, index in GROUP if d == dims]
    assert torch.equal(results[0], image)
    assert len({(result.shape, result.numpy().tobytes()) for result in results}) == len(results)


@pytest.mark.parametrize(("dims", "index"), GROUP)
def test_inverse_is_exact_for_every_dtype(dims, index):
    for dtype in (torch.bool, torch.uint8, torch.uint16, torch.int64, torch.bfloat16, torch.float64):
        image = MetaTensor(
            (torch.rand(2, *SHAPE[:dims], dtype=torch.double) * 3).floor().to(dtype), affine=numbered(3).affine
        )
        turn = CubeSymmetry(index)
        restored = turn.inverse(turn(image))
        assert restored.dtype == dtype
        assert torch.equal(restored.as_tensor().double(), image.as_tensor().double())
        assert torch.allclose(restored.affine, image.affine)
        assert not restored.applied_operations


@pytest.mark.parametrize(("dims", "index"), GROUP)
def test_every_voxel_keeps_its_world_position(dims, index):
    def positions(image):
        indices = np.indices(image.shape[1:]).reshape(dims, -1)[:, image.numpy().ravel().argsort()]
        return image.affine.numpy()[:, :dims] @ indices + image.affine.numpy()[:, 3:]

    image = numbered(dims)
    np.testing.assert_allclose(positions(CubeSymmetry(index)(image)), positions(image), atol=1e-9)


@pytest.mark.parametrize(("dims", "index"), GROUP)
def test_boxes_stay_on_their_voxels(dims, index):
    box = torch.tensor([[1, 0, 2][:dims] + [2, 3, 6][:dims]])
    image = torch.zeros(1, *SHAPE[:dims])
    image[(0, *map(slice, box[0, :dims], box[0, dims:]))] = 1
    turn = CubeSymmetryd("image", index, box_keys="box")
    result = turn({"image": image, "box": box})
    lit = result["image"][0].nonzero()
    assert result["box"].tolist() == [lit.amin(0).tolist() + (lit.amax(0) + 1).tolist()]
    assert turn.inverse(result)["box"].tolist() == box.tolist()


@pytest.mark.parametrize("index", range(48))
def test_targets_of_a_turned_patch_are_the_turned_targets(index):
    anchors, shape, symmetry = AnchorGrid([2, 4], [[4, 6], [8, 12]]), (16, 24, 32), symmetries(3)[index]
    generator = torch.Generator().manual_seed(index)
    centers, sizes = torch.rand(2, 3, 3, generator=generator) * 16, 3 + torch.rand(2, 3, 3, generator=generator) * 8
    boxes, labels = torch.cat([centers - sizes / 2, centers + sizes / 2], -1), torch.tensor([[0, 1, -1], [1, 0, -2]])
    plain = anchors.targets(boxes, labels, shape, 2)
    turned = anchors.targets(symmetry.boxes(boxes, shape), labels, symmetry.shape(shape), 2)
    assert (plain.scores == 1).any()
    assert torch.equal(turned.scores, anchors.turn(plain.scores, shape, symmetry))
    torch.testing.assert_close(turned.share, anchors.turn(plain.share, shape, symmetry))
    moved = anchors.turn_output(plain.deltas, shape, symmetry)
    torch.testing.assert_close(turned.deltas * (turned.share > 0), moved * (turned.share > 0))


def test_compose_and_invertd_undo_random_symmetries():
    pipeline = Compose([RandCubeSymmetryd("image", box_keys="box"), RandCubeSymmetryd("image", box_keys="box")])
    pipeline.set_random_state(1)
    image, box = numbered(3), torch.tensor([[0.0, 1, 2, 3, 4, 5]])
    for turned in [pipeline({"image": image, "box": box}) for _ in range(10)]:
        predicted = Invertd("pred", pipeline, orig_keys="image")({**turned, "pred": turned["image"] + 1})["pred"]
        assert torch.equal(predicted.long(), image + 1)
        restored = pipeline.inverse(turned)
        assert torch.equal(restored["image"], image)
        assert torch.equal(restored["box"], box)


def test_random_symmetries_are_uniform():
    turn, image = RandCubeSymmetry().set_random_state(0), torch.arange(8).reshape(1, 2, 2, 2)
    counts = np.unique([turn(image).flatten().tolist() for _ in range(2400)], axis=0, return_counts=True)[1]
    assert len(counts) == 48
    assert 25 < counts.min() <= counts.max() < 80


def test_an_index_outside_the_group_is_refused():
    with pytest.raises(ValueError, match=r"0\.\.7 in 2D, got 8"):
        CubeSymmetry(8)(torch.zeros(1, 2, 2))


@pytest.mark.parametrize("index", range(24, 48, 5))
def test_a_large_volume_turns_as_numpy_turns_it(index):
    image, symmetry = torch.rand(1, 97, 98, 99), symmetries(3)[index]
    expected = np.flip(image[0].numpy().transpose(symmetry.order), np.flatnonzero(symmetry.flips))
    assert np.array_equal(CubeSymmetry(index)(image)[0], expected)
