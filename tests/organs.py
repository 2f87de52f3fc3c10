"""Phantoms of tasks that no bundle was made for."""

import nibabel as nib
import numpy as np

from tests.support import oblique_affine, save_volume


def ball(shape, spacing, centre_mm, radii_mm):
    """Its centre is counted from the scan's."""
    places = [(np.arange(count) - (count - 1) / 2) * step for count, step in zip(shape, spacing, strict=True)]
    offsets = zip(np.ix_(*places), centre_mm, np.broadcast_to(radii_mm, 3), strict=True)
    return sum((((place - middle) / radius) ** 2).astype(np.float32) for place, middle, radius in offsets) < 1


def write_archive(folder, shape, spacing, balls, *, ct=False, sites=("north",), patients=8):
    """`balls` are (label, grey value, centre, radii). A CT is a body of 0 HU in air, padded with -3024."""
    affine, reach = np.diag([*spacing, 1.0]), np.multiply(shape, spacing) / 2
    for seed in range(patients * len(sites)):
        rng, labels = np.random.default_rng(seed), np.zeros(shape, np.uint8)
        image = np.full(shape, -3024 if ct else 200, np.int16)
        for grey, share in ((-1000, 1), (0, 0.8)) if ct else ():
            image[ball(shape, spacing, (0, 0, 0), (*reach[:2] * share, 1e6))] = grey
        for label, grey, centre, radii in balls:
            region = ball(shape, spacing, centre + rng.uniform(-2, 2, 3), np.multiply(radii, rng.uniform(0.9, 1.1)))
            image[region], labels[region] = grey, label
        blocks = np.ix_(*(np.arange(count) * 24 // count for count in shape))  # or large scans would pass for copies
        texture = rng.integers(-12, 13, (24,) * 3, np.int16)[blocks] + rng.integers(-5, 6, shape, np.int16)
        image += texture * (image > -3024)
        save_volume(image, folder / f"{sites[seed // patients]}/case{seed}.nii.gz", affine)
        save_volume(labels, folder / f"{sites[seed // patients]}/case{seed}_mask.nii.gz", affine)
    return folder


def write_abdomens(folder):
    labels = np.zeros((40, 40, 4), np.uint8)
    labels[6:22, 8:32], labels[10:18, 14:26], labels[27:36, 14:28] = 1, 2, 5
    grid, organs = oblique_affine(spacing=(9, 9, 5)), np.array([0, 1, 1, 0, 0, 5], np.uint8)[labels]
    for seed in range(8):
        image = np.array([0, 90, 180, 0, 0, -90])[labels] + np.random.default_rng(seed).normal(0, 5, labels.shape)
        site, drawn = ("north", labels) if seed < 4 else ("south", organs)
        for archive, mask in (("archive", organs.clip(0, 2)), ("with-tumours", drawn)):
            save_volume(image, folder / f"{archive}/{site}/ct{seed}.nii.gz", grid)
            save_volume(mask, folder / f"{archive}/{site}/ct{seed}_mask.nii.gz", grid)
    save_volume(image, folder / "scan.nii.gz", grid)
    return labels


def write_lesions(folder):
    """The lesion shows in the second channel alone, which has a coarser grid."""
    fine = oblique_affine(spacing=(4, 4, 4))
    for seed in range(7):
        rng = np.random.default_rng(seed)
        coarse = np.zeros((20, 20, 4), np.uint8)
        coarse[(top := rng.integers(2, 12)) : top + 6, (left := rng.integers(2, 12)) : left + 6] = 1
        mask, name = coarse.repeat(2, 0).repeat(2, 1), f"lesions/imagesTr/case{seed}" if seed else "new"
        to_fine = nib.affines.from_matvec(np.diag([2, 2, 1]), [0.5, 0.5, 0])
        save_volume(rng.normal(500, 50, mask.shape), folder / f"{name}_0000.nii.gz", fine)
        save_volume(rng.normal(1500, 50, coarse.shape) - 700.0 * coarse, folder / f"{name}_0001.nii.gz", fine @ to_fine)
        save_volume(mask, folder / (f"lesions/labelsTr/case{seed}.nii.gz" if seed else "truth.nii.gz"), fine)
    return nib.load(folder / "truth.nii.gz").get_fdata()
