"""Read one case, check it, write its anonymous copy, and measure it."""

import hashlib
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from data_prep.dicom.structures import referenced_series
from data_prep.readers.masks import read_labels
from data_prep.readers.scans import read_scan
from data_prep.scan import Scan
from data_prep.sites.cases import Case
from data_prep.storage import FORMAT_VERSION
from data_prep.task import ReadOptions, Task
from data_prep.thumbnails import COLOURS, thumbnail
from data_prep.writers import write_image

THUMBNAIL = 128


@dataclass
class Record:
    """What is known of a converted case. Only `name` and `patient` may identify someone."""

    name: str
    patient: str
    stamp: str
    digest: str
    suffix: str
    shape: list[int]
    spacing: list[float] | None
    intensities: list[float]  # minimum, 99th percentile, maximum
    sizes: list[float] | None  # per class: mL, or percent of the picture. None without a mask
    texture: str
    notes: list[str]
    flags: list[str]
    id: str = ""


def stamp(case: Case, task: Task, options: ReadOptions) -> str:
    """Changes whenever the case would convert differently, and needs no reading."""
    paths = [*case.image.files, *(mask.path for mask in case.masks)]
    # A header file stands for the data file beside it.
    paths += [data for path in paths if path.suffix.lower() in (".mhd", ".nhdr") for data in _data_files(path)]
    files = [(path.name, (status := path.stat()).st_size, status.st_mtime_ns) for path in paths if path.exists()]
    facts = (FORMAT_VERSION, case.name, files, [mask.target for mask in case.masks], task, options)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def _data_files(header: Path) -> list[Path]:
    return [header.with_suffix(suffix) for suffix in (".raw", ".zraw", ".raw.gz")]


def convert(case: Case, task: Task, options: ReadOptions, folder: Path, case_stamp: str) -> Record:
    """Writes image, label and thumbnail into `folder`."""
    dicom_masks = [mask for mask in case.masks if mask.is_dicom and task.kind == "volume"]
    scan = read_scan(case.image, task, options, {uid for mask in dicom_masks for uid in referenced_series(mask.path)})
    labels = read_labels(case.masks, scan, task, options) if case.masks else None
    image = write_image(scan.voxels, scan.affine, folder, "image")
    sizes, outlines = None, []
    if labels is not None:
        write_image(labels, scan.affine, folder, "label")
        outlines = list(zip(task.regions(labels), itertools.cycle(COLOURS)))
        sizes = [scan.size_of(region) for region, _ in outlines]
    thumbnail(scan, outlines, THUMBNAIL).save(folder / "thumbnail.jpg", quality=85)
    sample = scan.voxels[::3, ::3]
    intensities = [float(value) for value in (scan.voxels.min(), np.percentile(sample, 99), scan.voxels.max())]
    return Record(
        name=case.name,
        patient=scan.patient,
        stamp=case_stamp,
        digest=scan.digest(),
        suffix=image.name.removeprefix("image"),
        shape=list(scan.shape),
        spacing=scan.spacing,
        intensities=intensities,
        sizes=sizes,
        texture=_texture(scan),
        notes=scan.notes,
        flags=scan.flags,
    )


def _texture(scan: Scan) -> str:
    """The signs of the middle slice's fine detail: they survive rescaling and JPEG, and differ between scans."""
    slices = scan.as_viewed(scan.voxels)
    middle = slices[len(slices) // 2]
    grey = Image.fromarray(np.ascontiguousarray(middle[..., 1] if middle.ndim == 3 else middle, np.float32))
    small = np.asarray(grey.resize((48, 48), Image.Resampling.BOX))
    detail = ndimage.laplace(small)
    floor = 0.1 * np.abs(detail).mean()
    return np.packbits([detail > floor, detail < -floor]).tobytes().hex()
