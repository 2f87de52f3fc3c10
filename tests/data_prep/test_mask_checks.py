import re
import shutil

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from data_prep.phantoms import SCANNERS, make_phantom
from data_prep.readers.volumes import read_volume
from data_prep.scan import Scan
from data_prep.sites import page
from data_prep.sites.mask_checks import check_mask, edge_fit, site_doubts
from data_prep.sites.prepare import prepare
from tests.organs import ball
from tests.support import PROSTATE, REAL, disc, needs_real_data, save_volume


def without_a_slice(mask):
    return mask * (np.arange(mask.shape[2]) != mask.sum((0, 1)).argmax())


def with_a_slice_aside(mask):
    return without_a_slice(mask) + np.roll(mask - without_a_slice(mask), mask.shape[0] // 3, 0)


def test_edges_that_run_along_the_outline_give_1_and_those_across_it_minus_1():
    rows, columns = np.indices((40, 56))
    assert edge_fit(100.0 * disc(9)[None], disc(9)[None]) == pytest.approx(1)
    assert edge_fit(rows[None], (columns < 20)[None]) == pytest.approx(-1)


def test_the_page_shows_every_case_with_doubts_first_and_leads_to_both_files(tmp_path, monkeypatch):
    spoiled = {0: without_a_slice, 1: with_a_slice_aside, 2: lambda mask: np.roll(mask, 12, 0)}
    for number in range(9):
        scan, mask = make_phantom(SCANNERS["synthetic-a"], np.random.default_rng(number))
        save_volume(scan.voxels, tmp_path / f"site/Surname{number}.nii", scan.affine)
        save_volume(
            spoiled.get(number, np.copy)(mask.astype(np.uint8)),
            tmp_path / f"site/Surname{number}_mask.nii",
            scan.affine,
        )
    monkeypatch.setattr(page, "_CASES_ON_A_PAGE", 5)
    outcome = prepare(PROSTATE, tmp_path / "site", tmp_path / "out")
    assert any("lists 3 mask(s)" in warning for warning in outcome.warnings)
    first, second = ((tmp_path / "out/site" / name).read_text() for name in ("report.html", "report-2.html"))
    assert (first.count("<img"), second.count("<img")) == (5, 4) and "Surname" not in first
    doubted = re.findall(r'<figure id="(.*?)"', first)[:3]
    private = (tmp_path / "out-private/site/report.html").read_text()
    rows = [private.split(f'id="{case}"')[1].split("</figure>")[0] for case in doubted]
    assert {name for row in rows for name in re.findall(r">[^<]*(Surname\w+)", row)} == {
        f"Surname{number}{ending}" for number in spoiled for ending in ("", "_mask")
    }


@needs_real_data
def test_real_masks_raise_no_doubt_and_spoiled_ones_do(tmp_path):
    shutil.copytree(REAL / "prostate/HK", tmp_path / "HK")
    (site,) = prepare(PROSTATE, tmp_path / "HK", tmp_path / "out").sites
    cases = {case.id: (read_volume(case.image), np.asarray(nib.load(case.label).dataobj) > 0) for case in site.cases}
    checked = {name: check_mask(*pair) for name, pair in cases.items()}
    assert not any(site_doubts(checked).values())
    for name, (scan, mask) in cases.items():
        assert "reverse order" in " ".join(check_mask(scan, mask[:, :, ::-1])[1])
        assert site_doubts(checked | {name: check_mask(scan, np.roll(mask, 12, 0))})[name]


def stack(radii, columns):
    """A disc on each axial slice."""
    rows, across = np.indices((64, 64))
    return np.stack([np.hypot(rows - 32, across - at) < radius for radius, at in zip(radii, columns, strict=True)], -1)


def doubts_of(mask, structure):
    voxels = 100.0 * structure + np.random.default_rng(0).normal(0, 10, structure.shape)
    return check_mask(Scan(voxels, np.diag([1.0, 1.0, 3.0, 1.0])), mask)


def test_a_jump_is_doubted_only_where_the_image_does_not_make_it_too():
    radii = [0, 5, 9, 10, 9, 5, 0]
    straight, crooked = stack(radii, [25] * 7), stack(radii, [25, 25, 25, 37, 25, 25, 25])
    assert doubts_of(crooked, crooked)[1] == []
    assert doubts_of(crooked, straight)[1] == ["The mask jumps aside from one slice to the next: slice 4, 5."]


def test_a_full_width_end_is_doubted_where_the_structure_goes_on_unless_most_masks_end_so():
    cone, longer = stack([0, 4, 7, 10, 0, 0], [30] * 6), stack([0, 4, 7, 10, 10, 8], [30] * 6)
    unfinished, with_the_scan = doubts_of(cone, longer), doubts_of(cone[..., :4], cone[..., :4])
    assert doubts_of(cone, cone)[1] == []
    few, most = (site_doubts({"own": unfinished} | dict.fromkeys(names, with_the_scan)) for names in ("a", "abc"))
    assert "were not drawn: slice 4" in few["own"][0] and not few["a"] and not any(most.values())


def test_a_mask_of_thin_lines_is_judged_at_their_own_width():
    checked, rng = {}, np.random.default_rng(0)
    for number in range(6):
        lines = np.abs(ndimage.gaussian_filter(rng.normal(size=(500, 500)), 12)) < 0.002
        picture = np.stack([120 - 40 * lines + rng.normal(0, 8, lines.shape)] * 3, -1).astype(np.uint8)
        checked[number] = check_mask(Scan(picture), lines if number else np.roll(lines, 7, 0))
    assert [number for number, doubts in site_doubts(checked).items() if doubts] == [0]


def test_a_mask_is_judged_in_the_channel_that_shows_its_structure():
    """The CT shows a vessel that lies two slices away, and nothing of the lesion."""
    mask = ball((40, 40, 16), (2, 2, 2), (6, -4, 4), 9)
    scan = Scan(np.roll(mask, 2, 2) * 50.0, np.diag([2, 2, 2, 1.0]), other_channels=[mask * 9.0])
    assert check_mask(scan, mask)[1] == []
    assert "fits its image better" in check_mask(Scan(scan.voxels, scan.affine), mask)[1][-1]
