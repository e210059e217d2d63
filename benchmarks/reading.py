"""``python -m benchmarks.reading`` prints the processor time that finding, checking and decoding images takes.

It calls only ``formats.images``, so it also runs against an older checkout on ``PYTHONPATH``. The files are in the
page cache.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
import SimpleITK as sitk
from PIL import Image
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate

from monai_ssl_plugin.formats.images import find_images, read_header, read_image

SLICES, SIDE, PICTURES, REPEATS = 300, 512, 5000, 3


def ct_slice(number: int) -> np.ndarray:
    body = np.hypot(*np.indices((SIDE, SIDE)) - SIDE / 2) < SIDE * 0.4
    return (body * 1000 + np.random.default_rng(number).normal(50, 10, body.shape)).clip(0).astype(np.int16)


def write_series(folder: Path, compressed: bool = False) -> None:
    """Each slice has a real scanner's header, of about 260 elements."""
    dataset = pydicom.dcmread(str(get_testdata_file("CT_small.dcm", download=False)))
    dataset.Rows = dataset.Columns = SIDE
    for number in range(SLICES):
        dataset.SOPInstanceUID, dataset.ImagePositionPatient = uid.generate_uid(), [0, 0, number]
        dataset.PixelData = ct_slice(number).tobytes()
        if compressed:
            frame = imagecodecs.jpeg8_encode(ct_slice(number).view(np.uint16), lossless=True, bitspersample=16)
            dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate([frame]), uid.JPEGLosslessSV1
        dataset.save_as(folder / f"{number}.dcm", enforce_file_format=True)


def write_nifti(folder: Path) -> None:
    sitk.WriteImage(sitk.GetImageFromArray(np.stack(list(map(ct_slice, range(SLICES))))), folder / "scan.nii.gz")


def write_pictures(folder: Path, suffix: str) -> None:
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (PICTURES, 28, 28, 3), np.uint8)):
        Image.fromarray(pixels).save(folder / f"{number}{suffix}")


INPUTS: dict[str, Callable[[Path], None]] = {
    f"DICOM, {SLICES} slices of {SIDE} x {SIDE}": write_series,
    "the same as lossless JPEG": partial(write_series, compressed=True),
    "the same as .nii.gz": write_nifti,
    f"{PICTURES:,} PNG of 28 x 28": partial(write_pictures, suffix=".png"),
    f"{PICTURES:,} JPEG of 28 x 28": partial(write_pictures, suffix=".jpg"),
}


def least_seconds(work: Callable[[Path], Any], paths: list[Path]) -> float:
    def once() -> float:
        started = time.process_time()
        for path in paths:
            work(path)
        return time.process_time() - started

    return min(once() for _ in range(REPEATS))


def main() -> None:
    print("| input | find, s | header, s | decode, s | all, s |\n" + "|---" * 5 + "|")
    for name, write in INPUTS.items():
        with tempfile.TemporaryDirectory() as temporary:
            write(folder := Path(temporary))
            paths = find_images(folder)
            times = [
                least_seconds(find_images, [folder]),
                *(least_seconds(f, paths) for f in (read_header, read_image)),
            ]
            print(f"| {name} | {' | '.join(f'{seconds:.3f}' for seconds in (*times, sum(times)))} |", flush=True)


if __name__ == "__main__":
    main()
