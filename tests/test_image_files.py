"""NIfTI, pictures and slides as people save them, and damaged files of every format."""

import gzip
import hashlib
import struct
import zlib
from contextlib import suppress

import imagecodecs
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from helpers import DIRECTIONS, load
from PIL import Image, ImageOps, PngImagePlugin

from monai_ssl_plugin.cases.cohort import split_cohort
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import read_header, read_image
from monai_ssl_plugin.formats.slides import tissue_tiles
from monai_ssl_plugin.jobs.classification.plan import plan_classification

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])


def noise(*shape, top=256, seed=0):
    return np.random.default_rng(seed).integers(0, top, shape).astype(np.uint8 if top <= 256 else np.uint16)


def affine(direction="oblique", origin=(5, -7, 30)):
    return nib.affines.from_matvec(DIRECTIONS[direction] * [0.7, 0.9, 2.5], origin)


def center_of_voxel(path, index):
    return read_header(path).grid.to_world(np.array(index[::-1]) + 0.5)


@pytest.mark.parametrize("codes", [(0, 0), (1, 1), (2, 1), (1, 2), (2, 0), (0, 1)])
@pytest.mark.parametrize("unit", ["mm", "meter", "micron"])
def test_nifti_lies_where_simpleitk_puts_it(tmp_path, codes, unit):
    image, path = nib.Nifti1Image(noise(4, 5, 6), None), tmp_path / "x.nii"
    image.set_sform(affine("sagittal"), codes[0])
    image.set_qform(affine("oblique", (1, 2, 3)), codes[1])
    image.header.set_xyzt_units(unit)
    image.to_filename(path)
    expected = sitk.ReadImage(path)
    assert np.allclose(center_of_voxel(path, (3, 1, 4)), expected.TransformIndexToPhysicalPoint((3, 1, 4)), rtol=1e-5)
    assert np.array_equal(read_image(path)[0], sitk.GetArrayFromImage(expected))


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize("order", "<>")
def test_nifti_padding_takes_the_lowest_value(tmp_path, kind, suffix, order):
    voxels, path = noise(4, 5, 6).astype(np.float32) - 900, tmp_path / f"x{suffix}"
    voxels[0], voxels[1, 1] = np.nan, np.inf
    kind(voxels, FLIP @ affine(), kind.header_class(endianness=order)).to_filename(path)
    finite = np.isfinite(voxels)
    assert np.array_equal(read_image(path)[0].T, np.where(finite, voxels, voxels[finite].min()))
    assert np.allclose(center_of_voxel(path, (3, 1, 4)), (affine() @ [3, 1, 4, 1])[:3], atol=1e-4)


def test_nifti_channels_and_scale(tmp_path):
    voxels, path = noise(4, 5, 6, 3), tmp_path / "x.nii.gz"
    colors = np.ascontiguousarray(voxels).view([(name, "u1") for name in "RGB"])[..., 0]
    for stored in (voxels, voxels[:, :, :, None], colors):
        nib.Nifti1Image(stored, FLIP).to_filename(path)
        assert np.array_equal(read_image(path), voxels.T) and read_header(path).channels == 3
    nib.Nifti1Image(voxels / 7, FLIP, dtype=np.int16).to_filename(path)
    assert np.allclose(read_image(path), voxels.T / 7, atol=1e-3)


def test_nifti_that_was_packed_in_blocks(tmp_path):
    content = nib.Nifti1Image(voxels := noise(9, 9, 9), FLIP).to_bytes()
    (tmp_path / "x.nii.gz").write_bytes(gzip.compress(content[:500]) + gzip.compress(content[500:]))
    assert np.array_equal(read_image(tmp_path / "x.nii.gz")[0], voxels.T)


@pytest.mark.parametrize(("at", "shear"), [((0, 1), 0.001), ((1, 2), 0.002), ((1, 2), -0.9), ((0, 1), 0.2)])
def test_a_sheared_nifti_is_read_onto_a_square_grid(tmp_path, at, shear):
    voxels, sheared, path = np.zeros((20, 22, 12), np.uint8), np.eye(4), tmp_path / "x.nii"
    voxels[9:16, 10:17, 5:10], sheared[at] = 2, shear
    nib.Nifti1Image(voxels, FLIP @ affine() @ sheared).to_filename(path)
    grid, ours = read_header(path).grid, read_image(path)[0]
    axes = grid.affine[:3, :3] / grid.spacing
    assert np.allclose(axes.T @ axes, np.eye(3)) and (grid.shape == voxels.shape[::-1]) == (abs(shear) < 0.01)
    assert ours.shape == grid.shape and ours.sum() == voxels.sum()
    assert np.allclose(
        grid.to_world(np.argwhere(ours).mean(0) + 0.5), (affine() @ sheared @ [12, 13, 7, 1])[:3], atol=0.3
    )


def planned(folder, save):
    """The plan for two classes of four images, and the first case as the network gets it."""
    for k in range(8):
        (folder / "ab"[k % 2]).mkdir(exist_ok=True, parents=True)
        save(folder / "ab"[k % 2] / f"x{k}", k)
    cohort = split_cohort(list(load(folder, "classification").values()))
    plan = plan_classification(cohort, 16, 8)
    return plan, plan.decode(cohort[0])


@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGBA", ".png"), ("P", ".png"), ("RGB", ".jpg"), ("RGB", ".tif"), ("RGB", ".webp")]
)
@pytest.mark.parametrize("every", [1, 3])
def test_gray_images_saved_in_color_are_gray(tmp_path, mode, suffix, every):
    def save(path, k):
        Image.fromarray(noise(16, 16, seed=k)).convert("L" if k % every else mode).save(path.with_suffix(suffix))

    plan, _ = planned(tmp_path, save)
    assert (plan.depths, plan.flips) == ([1], False)


@pytest.mark.parametrize(("colored", "flips"), [(np.s_[:], True), (np.s_[3:5, 3:9], False)])
def test_a_colored_arrow_does_not_mirror_radiographs(tmp_path, colored, flips):
    def save(path, k):
        pixels = noise(16, 16, 1, seed=k).repeat(3, -1)
        pixels[colored][..., 0] = 255
        Image.fromarray(pixels).save(path.with_suffix(".png"))

    plan, _ = planned(tmp_path, save)
    assert (plan.depths, plan.flips) == ([3], flips)


DEEP_WRITERS = {
    "png": lambda path, pixels: path.write_bytes(imagecodecs.png_encode(pixels)),
    "alpha.png": lambda path, pixels: path.write_bytes(imagecodecs.png_encode(np.dstack([pixels, pixels[..., 0]]))),
    "tif": lambda path, pixels: tifffile.imwrite(path, pixels, photometric="rgb", compression="lzw", byteorder=">"),
    "planes.tif": lambda path, pixels: tifffile.imwrite(
        path, pixels.transpose(2, 0, 1), photometric="rgb", planarconfig=2
    ),
}


@pytest.mark.parametrize("ending", DEEP_WRITERS)
def test_color_keeps_its_16_bits(tmp_path, ending):
    def save(path, k):
        DEEP_WRITERS[ending](path.with_name(f"{path.name}.{ending}"), noise(16, 16, 3, top=4096, seed=k))

    plan, first = planned(tmp_path, save)
    assert plan.depths == [3] and np.allclose(first, noise(16, 16, 3, top=4096).transpose(2, 0, 1) / 4095, atol=3e-3)


@pytest.mark.parametrize("bands", [2, 4, 5])
@pytest.mark.parametrize("keys", [{"imagej": True}, {"photometric": "minisblack", "planarconfig": "separate"}])
def test_every_band_of_a_micrograph_reaches_the_network(tmp_path, bands, keys):
    def save(path, k):
        tifffile.imwrite(path.with_suffix(".tif"), noise(bands, 16, 16, seed=k), **keys)

    plan, first = planned(tmp_path, save)
    assert plan.depths == [bands] and np.allclose(first, noise(bands, 16, 16) / 255, atol=1e-3)


def page_by_page(path, voxels):
    with tifffile.TiffWriter(path) as file:
        for page in voxels:
            file.write(page)
        file.write(voxels[0, ::4, ::4])


def by_pillow(path, voxels):
    first, *others = map(Image.fromarray, voxels)
    first.save(path, save_all=True, append_images=others, compression="tiff_lzw")


IMAGEJ = {"imagej": True, "resolution": (2, 4), "metadata": {"axes": "ZYX", "spacing": 3, "unit": "um"}}
OME = {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3}}
STACK_WRITERS = {
    "plain": (tifffile.imwrite, (1, 1, 1)),
    "pages": (page_by_page, (1, 1, 1)),
    "pillow": (by_pillow, (1, 1, 1)),
    "imagej": (lambda path, voxels: tifffile.imwrite(path, voxels, **IMAGEJ), (3e-3, 2.5e-4, 5e-4)),
    "ome": (lambda path, voxels: tifffile.imwrite(path, voxels, **OME), (3e-3, 2.5e-4, 5e-4)),
}


@pytest.mark.parametrize("writer", STACK_WRITERS)
@pytest.mark.parametrize("top", [256, 4096])
def test_a_tiff_stack_is_a_volume(tmp_path, writer, top):
    write, spacing = STACK_WRITERS[writer]
    plan, first = planned(tmp_path, lambda path, k: write(path.with_suffix(".tif"), noise(6, 12, 16, top=top, seed=k)))
    path = tmp_path / "a/x0.tif"
    assert np.array_equal(read_image(path)[0], noise(6, 12, 16, top=top))
    assert np.allclose(read_header(path).grid.spacing, spacing)
    assert plan.shape == [8, 8, 8] and first.all()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cut short"):
        read_image(path)


def test_a_stack_keeps_its_channels_apart(tmp_path):
    voxels, path = noise(5, 2, 6, 7), tmp_path / "x.tif"
    tifffile.imwrite(path, voxels, imagej=True, metadata={"axes": "ZCYX"})
    assert np.array_equal(read_image(path), voxels.swapaxes(0, 1))
    tifffile.imwrite(path, voxels[0], imagej=True, metadata={"axes": "CYX"})
    assert np.array_equal(read_image(path), voxels[0]) and read_header(path).grid is None


@pytest.mark.parametrize(
    ("name", "message"), [("x.tif", "different sizes"), ("x.png", "animation"), ("x.webp", "animation")]
)
def test_further_frames_are_not_dropped_in_silence(tmp_path, name, message):
    second = Image.fromarray(noise(8, 9 if name == "x.tif" else 8, seed=1))
    Image.fromarray(noise(8, 8)).save(tmp_path / name, save_all=True, append_images=[second])
    with pytest.raises(InputError, match=message):
        read_header(tmp_path / name)


@pytest.mark.parametrize(("suffix", "top"), [(".png", 256), (".jpg", 256), (".tif", 256), (".tif", 4096)])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_upright(tmp_path, suffix, top, orientation):
    path, exif = tmp_path / f"x{suffix}", Image.Exif()
    exif[274] = orientation
    Image.fromarray(noise(6, 9, top=top)).save(path, exif=exif)
    with path.open("rb") as file:
        expected = np.array(ImageOps.exif_transpose(Image.open(file)))
    assert np.array_equal(read_image(path)[0], expected) and read_header(path).shape == expected.shape


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_a_png_with_long_metadata_is_read(tmp_path, mode):
    path, notes, image = tmp_path / "x.png", PngImagePlugin.PngInfo(), Image.fromarray(noise(6, 9, 3)).convert(mode)
    notes.add_itxt("XML:com.adobe.xmp", "<x/>" * 400_000, zip=True)
    image.save(path, pnginfo=notes)
    expected = np.atleast_3d(image.convert("L" if mode in ("1", "L", "LA") else "RGB")).transpose(2, 0, 1)
    assert np.array_equal(read_image(path), expected)
    header = read_header(path)
    assert (header.channels, *header.shape) == expected.shape
    assert header.digest == hashlib.sha256(hashlib.sha256(path.read_bytes()).digest()).hexdigest()[:32]


@pytest.mark.parametrize(("length", "side", "message"), [(12, 4, "unreadable"), (13, 20_000, "above the limit")])
def test_a_png_with_a_bad_header_is_refused(tmp_path, length, side, message):
    chunk = b"IHDR" + struct.pack(">IIB4x", side, side, 8)
    (tmp_path / "x.png").write_bytes(b"\x89PNG\r\n\x1a\n" + length.to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4))
    for read in (read_header, read_image):
        with pytest.raises(InputError, match=message):
            read(tmp_path / "x.png")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "suffix", [".png", ".jpg", ".bmp", ".webp", ".tif", ".tiff", ".nii", ".nii.gz", ".dcm", ".nrrd"]
)
def test_a_damaged_file_is_bad_input_and_nothing_else(tmp_path, suffix):
    path, rng = tmp_path / f"x{suffix}", np.random.default_rng(0)
    if suffix in (".png", ".jpg", ".bmp", ".webp", ".tif"):
        Image.fromarray(noise(24, 24, 3)).save(path)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(noise(3, 24, 24, top=4096)), path)
    whole = path.read_bytes()
    for length in (0, 10, 100, len(whole) // 2, len(whole) * 9 // 10):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"^x\."):
            read_image(path)
    for _ in range(40):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(0, min(len(whole), 700), 3)] = rng.integers(0, 256, 3)
        path.write_bytes(damaged)
        with suppress(InputError):
            header = read_header(path)
            assert read_image(path).shape == (header.channels, *header.shape)


@pytest.mark.parametrize(
    ("density", "unit"), [((0, 1), "CENTIMETER"), ((0, 1), "INCH"), ((72, 1), "INCH"), ((1, 1), "NONE")]
)
def test_a_slide_with_no_real_resolution_needs_slide_mpp(tmp_path, density, unit):
    pixels, path = np.full((256, 256, 3), (190, 90, 160), np.uint8), tmp_path / "x.tif"
    tifffile.imwrite(path, pixels, tile=(64, 64), resolution=(density, density), resolutionunit=unit)
    with pytest.raises(InputError, match="slide_mpp"):
        tissue_tiles(path, 2, 32, 1.0)
    assert [tile.shape for tile in tissue_tiles(path, 2, 32, 1.0, 0.5)] == [(3, 64, 64)] * 2
    tifffile.imwrite(path, pixels, tile=(64, 64), resolution=(101_600, 101_600), resolutionunit="INCH")
    assert tissue_tiles(path, 1, 32, 1.0)[0].shape == (3, 128, 128)


@pytest.mark.parametrize(("folders", "patients"), [(10, 10), (2, 8)])
def test_many_folders_inside_the_classes_are_patients(tmp_path, folders, patients):
    for k in range(folders * 4):
        path = tmp_path / f"{'ab'[k % 2]}/p{k // 4}/x{k}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(4, 4, seed=k)).save(path)
    assert len({case.patient for case in load(tmp_path, "classification").values()}) == patients
