"""NIfTI, MetaImage and NRRD."""

import gzip
import logging
import re
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from data_prep.errors import InputError, reading
from data_prep.limits import check_size
from data_prep.scan import LPS_TO_RAS, Scan

NIFTI_SUFFIXES = (".nii.gz", ".nii")
VOLUME_SUFFIXES = (*NIFTI_SUFFIXES, ".mha", ".mhd", ".nrrd", ".nhdr")
_LONGEST_HEADER = 1 << 20
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}

logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)


def read_volume(path: Path, channel: int | None = None) -> Scan:
    nifti = path.name.lower().endswith(NIFTI_SUFFIXES)
    with reading(path, "NIfTI" if nifti else "MetaImage or NRRD"):
        scan = _read_nifti(path) if nifti else _read_with_itk(path)
    return one_channel(path, scan, channel)


def one_channel(path: Path, scan: Scan, channel: int | None) -> Scan:
    assert scan.affine is not None
    if not np.isfinite(scan.affine).all() or abs(np.linalg.det(scan.affine)) < 1e-12:
        raise InputError(f"{path}: its header gives no usable spacing or orientation. Export it again.")
    voxels = scan.voxels
    if voxels.dtype.kind not in "buif":
        raise InputError(f"{path}: holds colour or complex values, not grey levels. Export it as a grey volume.")
    voxels = voxels.reshape(*(*voxels.shape, 1, 1)[:3], -1)
    count = voxels.shape[3]
    if count > 1 and (channel is None or channel >= count):
        raise InputError(f"{path}: has {count} channels. Say which to use with --channel (0 to {count - 1}).")
    voxels = voxels[..., channel if count > 1 and channel else 0]
    scan.voxels = voxels.astype(np.float32 if voxels.itemsize == 8 else voxels.dtype.newbyteorder("="), copy=False)
    return scan


def _read_nifti(path: Path) -> Scan:
    with path.open("rb") as raw:
        # Go by content: files are often renamed from .nii.gz to .nii, and back.
        zipped = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        stream: Any = gzip.GzipFile(fileobj=raw) if zipped else raw
        form = nib.Nifti2Image if nib.Nifti2Header.may_contain_header(stream.read(540)) else nib.Nifti1Image
        stream.seek(0)
        image: Any = form.from_file_map(form.make_file_map({"image": stream}), mmap=False)
        check_size(path, image.shape)
        scan = from_nibabel(image)
        stream.read(1 << 16)  # gzip checks its checksum only on reaching the end
    return scan


def from_nibabel(image: Any) -> Scan:
    unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    scan = Scan(np.asarray(image.dataobj), np.diag([unit, unit, unit, 1.0]) @ image.affine)
    if not image.header["sform_code"] and not image.header["qform_code"]:
        scan.flags.append("The header gives no orientation, so left, right, front and back are assumed.")
    return scan


def _refuse_distant_data(path: Path) -> None:
    """A header may name any file as its voxels, so an uploaded one could read out the server's disk."""
    with path.open("rb") as stream:
        start = stream.read(_LONGEST_HEADER)
    header = re.split(rb"\r?\n\r?\n", start)[0] if start.startswith(b"NRRD") else start
    named = re.findall(rb"(?is)(?:ElementDataFile|data ?file)\s*[=:]\s*(LIST.*|[^\r\n]*)", header)
    if named and named[0].strip().upper() == b"LOCAL" and not start.startswith(b"NRRD"):
        return
    endless = len(header) == _LONGEST_HEADER
    if endless or any(re.search(rb"""(?m)^[\s"']*([/\\~]|\w:)|\.\.[/\\]""", name) for name in named):
        raise InputError(f"{path}: does not name a data file in its own folder. Put the two side by side.")


def _read_with_itk(path: Path) -> Scan:
    import SimpleITK as sitk  # slow to import, and most scans do not need it

    _refuse_distant_data(path)
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    check_size(path, (*reader.GetSize(), reader.GetNumberOfComponents()))
    return from_itk(reader.Execute())


def from_itk(image: Any) -> Scan:
    import SimpleITK as sitk

    rank = image.GetDimension()
    spatial = min(rank, 3)
    affine = np.eye(4)
    affine[:spatial, :spatial] = (np.reshape(image.GetDirection(), (rank, rank)) * image.GetSpacing())[:3, :3]
    affine[:spatial, 3] = image.GetOrigin()[:3]
    voxels = sitk.GetArrayFromImage(image).reshape(*image.GetSize()[::-1], -1)
    voxels = voxels.transpose(*reversed(range(rank)), rank)
    return Scan(voxels[:, :, None] if rank == 2 else voxels, LPS_TO_RAS @ affine)
