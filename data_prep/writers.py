"""Write images and masks with fresh headers, so that nothing but geometry is carried over."""

from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image


def write_image(array: np.ndarray, affine: np.ndarray | None, folder: Path, stem: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    if affine is None:
        path = folder / f"{stem}.png"
        Image.fromarray(array).save(path, compress_level=1)
        return path
    path = folder / f"{stem}.nii.gz"
    image = nib.Nifti1Image(array, affine, dtype=array.dtype)
    image.set_qform(affine, code="scanner")
    image.set_sform(affine, code="scanner")
    image.header.set_xyzt_units("mm")
    nib.save(image, path)
    return path
