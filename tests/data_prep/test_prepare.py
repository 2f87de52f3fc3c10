import gzip
import json
import shutil

import numpy as np
import pytest
from monai.data import load_decathlon_datalist
from PIL import Image
from scipy import ndimage

from data_prep.errors import InputError
from data_prep.phantoms import write_dicom_series
from data_prep.sites import draft
from data_prep.sites.datalist import load_site
from data_prep.sites.prepare import prepare
from tests.support import POLYP, PROSTATE, disc, lopsided, save_picture, save_volume, snapshot, volume, write_site


def places(site):
    return {case.id: case.place for case in site.cases}


def test_a_site_is_repeatable_movable_and_loads_in_monai(tmp_path):
    source = write_site(tmp_path / "site", range(10))
    before = snapshot(source)
    for out in ("first", "second"):
        prepare(PROSTATE, source, tmp_path / out)
    assert snapshot(source) == before
    first, second = snapshot(tmp_path / "first"), snapshot(tmp_path / "second")
    assert [path.name for path in first | second if first.get(path) != second.get(path)] == ["key.txt"]
    moved = (tmp_path / "first" / "site").rename(tmp_path / "moved")
    entries = load_decathlon_datalist(moved / "datalist.json", data_list_key="training")
    assert len(entries) == 7
    assert all((moved / entry[key]).is_file() for entry in entries for key in ("image", "label"))


def test_no_identifier_reaches_the_prepared_data(tmp_path):
    for seed in range(3):
        folder = tmp_path / "site" / f"SECRET{seed}"
        write_dicom_series(volume(seed), folder, f"SECRET-ID-{seed}", PatientName="SECRET", SeriesDescription="SECRET")
        save_volume(lopsided(), tmp_path / "site" / f"SECRET{seed}_mask.nii")
    outcome = prepare(PROSTATE, tmp_path / "site", tmp_path / "out")
    assert len(outcome.sites[0].cases) == 3
    for path, content in snapshot(tmp_path / "out").items():
        assert b"SECRET" not in bytes(path) + (gzip.decompress(content) if path.suffix == ".gz" else content)
    assert "SECRET1/000.dcm,SECRET-ID-1" in (tmp_path / "out-private" / "site" / "cases.csv").read_text()


def test_names_stay_text_in_the_page_and_the_private_table(tmp_path):
    source = write_site(tmp_path / "<b>site", range(3), "=cmd{}", "=cmd{}_mask")
    prepare(PROSTATE, source, tmp_path / "out")
    page = (tmp_path / "out" / "<b>site" / "report.html").read_text()
    assert "&lt;b&gt;site" in page and "<b>" not in page and page.count("<img") == 3
    assert ",'=cmd0" in (tmp_path / "out-private" / "<b>site" / "cases.csv").read_text()


def test_the_page_points_out_an_outlier(tmp_path):
    source = write_site(tmp_path / "site", range(8))
    save_volume(volume(3).voxels * np.float32(50), source / "case3.nii.gz")
    prepare(PROSTATE, source, tmp_path / "out")
    assert (tmp_path / "out" / "site" / "report.html").read_text().count('class="remarked"') == 1


def test_new_cases_are_the_only_ones_read_and_no_old_one_moves(tmp_path, monkeypatch):
    source = write_site(tmp_path / "site", range(6))
    before = places(prepare(PROSTATE, source, tmp_path / "out").sites[0])
    write_site(source, range(6, 9))
    read, convert = [], draft.convert
    monkeypatch.setattr(draft, "convert", lambda case, *rest: read.append(case.name) or convert(case, *rest))
    after = places(prepare(PROSTATE, source, tmp_path / "out", seed=5).sites[0])
    assert sorted(read) == ["case6.nii.gz", "case7.nii.gz", "case8.nii.gz"]
    assert len(after) == 9 and before.items() <= after.items()


def test_a_mended_mask_is_taken_up(tmp_path):
    source = write_site(tmp_path / "site", range(3))
    prepare(PROSTATE, source, tmp_path / "out")
    save_volume(lopsided()[::-1], source / "case1_segmentation.nii.gz")
    (site,) = prepare(PROSTATE, source, tmp_path / "out").sites
    (mended,) = [case for case in site.cases if case.id == volume(1).digest()]
    assert np.array_equal(mended.read()[1], lopsided()[::-1])


def test_images_without_masks_are_kept_and_many_of_them_raise_a_doubt(tmp_path):
    source = write_site(write_site(tmp_path / "site", range(3)), [3], mask=None)
    outcome = prepare(PROSTATE, source, tmp_path / "out")
    assert len(outcome.sites[0].section("unlabelled")) == 1
    assert outcome.warnings == ["site: 1 image(s) have no mask and are kept as unlabelled: case3.nii.gz"]
    write_site(source, range(4, 8), mask=None)
    assert "layout" in prepare(PROSTATE, source, tmp_path / "out").warnings[1]


@pytest.mark.parametrize("told_by", ["name", "dicom"])
def test_scans_of_one_patient_stay_together(tmp_path, told_by):
    for seed in range(12):
        name = f"patient{seed // 3}_visit{seed}" if told_by == "name" else f"x{seed}"
        if told_by == "dicom":
            write_dicom_series(volume(seed), tmp_path / "site" / name, f"id{seed // 3}", StudyInstanceUID=f"1.{seed}")
        write_site(tmp_path / "site", [seed], name if told_by == "name" else None, f"{name}_mask")
    found = places(prepare(PROSTATE, tmp_path / "site", tmp_path / "out").sites[0])
    assert len({(seed // 3, found[volume(seed).digest()]) for seed in range(12)}) == len(set(found.values())) == 4


def test_the_same_scan_in_two_sites_is_reported_and_lies_in_one_split(tmp_path):
    write_site(tmp_path / "source" / "a", range(8))
    write_site(tmp_path / "source" / "b", range(4, 14), "other{}", "other{}_mask")
    outcome = prepare(PROSTATE, tmp_path / "source", tmp_path / "out")
    first, second = map(places, outcome.sites)
    assert [first[twin] == second[twin] for twin in first.keys() & second.keys()] == [True] * 4
    assert ["3 more such" in warning for warning in outcome.warnings if "is a duplicate of" in warning] == [True]
    assert "4 pair(s)" in (tmp_path / "out/b/report.html").read_text()


def test_a_resized_and_recompressed_copy_is_a_near_duplicate(tmp_path):
    for seed in range(5):
        smooth = ndimage.gaussian_filter(np.random.default_rng(seed % 4).normal(size=(192, 192, 3)), (3, 3, 0))
        size = (192, 192) if seed < 4 else (150, 150)
        picture = Image.fromarray((128 + 300 * smooth).clip(0, 255).astype(np.uint8)).resize(size)
        save_picture(picture, tmp_path / "site" / f"{seed}.jpg", quality=90)
        save_picture(disc(9, size), tmp_path / "site" / f"{seed}_mask.png")
    (warning,) = prepare(POLYP, tmp_path / "site", tmp_path / "out").warnings
    assert "near duplicate" in warning and "0.jpg" in warning and "4.jpg" in warning


def test_a_site_too_small_says_how_many_it_needs(tmp_path):
    outcome = prepare(PROSTATE, write_site(tmp_path / "site", range(2)), tmp_path / "out")
    assert not outcome.sites and "at least 3" in outcome.faults[0] and "it has 2" in outcome.faults[0]


def test_all_faults_are_listed_and_the_good_cases_written(pflfe, tmp_path, capsys):
    source = write_site(tmp_path / "site", range(6))
    (source / "case0.nii.gz").write_bytes(b"")
    save_volume(lopsided()[1:], source / "case1_segmentation.nii.gz")
    with pytest.raises(SystemExit, match=r"2 fault.*--skip_bad"):
        pflfe("prep", "prostate", source, tmp_path / "out")
    printed = capsys.readouterr().err
    assert "case0.nii.gz" in printed and "case1_segmentation.nii.gz" in printed
    assert len(load_site(tmp_path / "out" / "site").cases) == 4
    pflfe("prep", "prostate", source, tmp_path / "out", "--skip_bad")


def test_an_output_inside_the_source_is_refused(tmp_path):
    with pytest.raises(InputError, match="overlaps the source"):
        prepare(PROSTATE, write_site(tmp_path, range(3)), tmp_path / "out")


def test_a_later_format_is_refused_by_name(data, tmp_path):
    path = shutil.copytree(data / "synthetic-a", tmp_path / "site") / "datalist.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        load_site(path.parent)


def test_a_site_may_have_no_masks_but_may_not_lose_them_all(tmp_path):
    source = write_site(tmp_path / "site", range(3), mask="")
    outcome = prepare(PROSTATE, source, tmp_path / "bare")
    assert len(outcome.sites[0].section("unlabelled")) == 3 and "layout" in outcome.warnings[-1]
    assert prepare(PROSTATE, write_site(source, range(3)), tmp_path / "out").sites
    before = snapshot(tmp_path / "out")
    for mask in source.glob("*segmentation*"):
        mask.unlink()
    assert "it has 0" in prepare(PROSTATE, source, tmp_path / "out").faults[0]
    assert snapshot(tmp_path / "out") == before
