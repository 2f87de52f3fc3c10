import shutil

import numpy as np
import pytest

from data_prep.errors import InputError
from data_prep.phantoms import write_dicom_series
from data_prep.sites.layout import find_sites
from data_prep.sites.prepare import prepare
from tests.support import FUNDUS, POLYP, PROSTATE, ZONES, disc, photograph, save_picture, volume, write_site


def pairs(source, task=PROSTATE, **options):
    (site,) = find_sites(source, task, options)
    assert not site.listing.faults
    return {case.name: [mask.path.relative_to(source).as_posix() for mask in case.masks] for case in site.listing.cases}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("Case{}", "Case{}_segmentation"),
        ("Case{}", "Case{}_Segmentation"),
        ("Case{}", "case{}_mask"),
        ("{}", "{}_gt"),
        ("images/{}", "masks/{}"),
        ("Original/{}", "Ground Truth/{}"),
        ("imagesTr/prostate_{}", "labelsTr/prostate_{}"),
        ("imagesTr/prostate_{}_0000", "labelsTr/prostate_{}"),
        ("volume-{}", "segmentation-{}"),
        ("patient {}/t2", "patient {}/t2_seg"),
        ("patient {}/image", "patient {}/label"),
        ("Hélène Ü {}", "Hélène Ü {}_mask"),
        ("Zo\u00eb {}", "Zoe\u0308 {} mask"),
    ],
)
def test_common_layouts_pair_without_configuration(tmp_path, image, mask):
    numbers = (1, 2, 11)
    write_site(tmp_path, numbers, image, mask)
    assert pairs(tmp_path) == {f"{image.format(n)}.nii.gz": [f"{mask.format(n)}.nii.gz"] for n in numbers}


def test_a_folder_per_site_gives_sites(tmp_path):
    write_site(tmp_path / "North", (1, 2))
    write_site(tmp_path / "Süd", (3, 4, 5), "images/{}", "masks/{}")
    assert [(site.name, site.labelled) for site in find_sites(tmp_path, PROSTATE, {})] == [("North", 2), ("Süd", 3)]


def test_sites_may_be_named_like_classes(tmp_path):
    write_site(write_site(tmp_path / "pz", range(3)).with_name("tz"), range(3), None)
    for case in range(3):
        write_dicom_series(volume(case), tmp_path / f"tz/case{case}", f"patient{case}")
    assert [(site.name, site.labelled) for site in find_sites(tmp_path, ZONES, {})] == [("pz", 3), ("tz", 3)]


def test_groups_that_lie_in_no_site_or_miss_a_case_are_refused(tmp_path):
    write_site(tmp_path / "North", (1, 2, 3))
    write_site(tmp_path / "South", (4, 5, 6))
    (table := tmp_path / "groups.csv").write_text("case,group\ncase1,a\ncase2,\n")
    with pytest.raises(InputError, match="lies in no site"):
        find_sites(tmp_path, PROSTATE, {})
    table.rename(tmp_path / "North/groups.csv")
    north = find_sites(tmp_path, PROSTATE, {})[0].listing
    assert [case.group for case in north.cases] == ["a", ""] and "no row for 1 case(s), such as case3" in north.faults[
        0
    ]


def test_dicom_folders_and_zips_pair_with_masks_of_their_name(tmp_path):
    write_site(tmp_path, (1, 2), None)
    write_dicom_series(volume(1), tmp_path / "case1" / "series", "one")
    write_dicom_series(volume(2), tmp_path / "case2", "two")
    shutil.make_archive(tmp_path / "case2", "zip", tmp_path / "case2")
    shutil.rmtree(tmp_path / "case2")
    assert pairs(tmp_path) == {"case1": ["case1_segmentation.nii.gz"], "case2.zip": ["case2_segmentation.nii.gz"]}


def test_nnunet_channels_need_a_choice(tmp_path):
    write_site(tmp_path, (1,), "imagesTr/a{}_0000", "labelsTr/a{}")
    write_site(tmp_path, (1,), "imagesTr/a{}_0001", None)
    assert "--channel" in find_sites(tmp_path, PROSTATE, {})[0].listing.faults[0]
    assert pairs(tmp_path, channel=1) == {"imagesTr/a1_0001.nii.gz": ["labelsTr/a1.nii.gz"]}


def test_the_flat_folder_of_cvc_colondb(tmp_path):
    for name in ("1.tiff", "p1.tiff", "cp1.tiff", "2.tif", "p2.tiff", "cp2.tiff"):
        save_picture(photograph(), tmp_path / name)
    assert pairs(tmp_path, POLYP) == {"1.tiff": ["p1.tiff"], "2.tif": ["p2.tiff"]}


@pytest.mark.parametrize("masks", [("1_disc.png", "1_cup.png"), ("masks/OD/1.png", "masks/cup/1.png")])
def test_a_file_per_class(tmp_path, masks):
    save_picture(photograph(), tmp_path / ("images/1.jpg" if "/" in masks[0] else "1.jpg"))
    for name in masks:
        save_picture(disc(9).astype(np.uint8), tmp_path / name)
    (case,) = find_sites(tmp_path, FUNDUS, {})[0].listing.cases
    assert {mask.target: mask.path for mask in case.masks} == {"disc": tmp_path / masks[0], "cup": tmp_path / masks[1]}


@pytest.mark.parametrize(
    ("image", "mask", "others"),
    [
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", ["SegmentationObject/{}.png"]),
        ("{}_json/img.png", "{}_json/label.png", ["{}_json/label_viz.png"]),
        ("images_C1/{}.jpg", "masks_C1/{}_mask.jpg", ["bbox_image_C1/{}_mask_bbox.jpg"]),
        ("Training400/Glaucoma/g{}.jpg", "Annotation-Training400/Disc_Cup_Masks/Glaucoma/g{}.bmp", []),
        ("Bilder/{}.jpg", "Umrisse/{}.png", []),
    ],
)
def test_exports_of_labelling_tools_and_published_sets(tmp_path, image, mask, others):
    for number in range(3):
        save_picture(disc(9).astype(np.uint8) * 255, tmp_path / mask.format(number))
        for name in (image, *others):
            save_picture(photograph(number), tmp_path / name.format(number))
    assert pairs(tmp_path, POLYP) == {image.format(n): [mask.format(n)] for n in range(3)}


@pytest.mark.parametrize(
    ("image", "mask", "other"),
    [
        (("images/{0}/{0}_100{0}_t2w", "labels/{0}_100{0}", ("images/{0}/{0}_100{0}_adc", None))),
        (("s{}/mri", "s{}/segmentations/prostate", (None, "s{}/segmentations/urinary_bladder"))),
    ],
)
def test_other_sequences_and_other_organs_are_passed_over_aloud(tmp_path, image, mask, other):
    write_site(write_site(tmp_path, range(3), image, mask), range(3), *other)
    assert pairs(tmp_path) == {f"{image.format(n)}.nii.gz": [f"{mask.format(n)}.nii.gz"] for n in range(3)}
    assert "passed over" in find_sites(tmp_path, PROSTATE, {})[0].listing.warnings[0]


def test_od_may_be_the_right_eye(tmp_path):
    for number in range(3):
        save_picture(photograph(number), tmp_path / f"images/OD/{number}.jpg")
        save_picture(disc(9).astype(np.uint8) + disc(4), tmp_path / f"masks/OD/{number}.png")
    (site,) = prepare(FUNDUS, tmp_path, tmp_path.with_name(f"{tmp_path.name}-out")).sites
    assert [case.read()[1].max() for case in site.cases] == [2] * 3


def test_polygon_files_are_named_and_a_stray_mask_never_becomes_an_image(tmp_path):
    save_picture(photograph(), tmp_path / "site/a.jpg")
    (tmp_path / "site/a.json").write_text('{"shapes": [{"points": [[1, 1], [9, 1], [5, 7]]}]}')
    save_picture(disc(9), tmp_path / "site/b.png")
    outcome = prepare(POLYP, tmp_path / "site", tmp_path / "out")
    assert (
        not outcome.sites and "polygon files" in outcome.faults[0] and "b.png: looks like a mask" in outcome.faults[1]
    )


def test_a_mask_without_an_image_is_a_fault(tmp_path):
    write_site(write_site(tmp_path, (1, 2)), (3,), None)
    (fault,) = find_sites(tmp_path, PROSTATE, {})[0].listing.faults
    assert "case3_segmentation.nii.gz: this mask has no image" in fault


def test_a_site_file_sets_options_and_a_slip_in_it_is_named(tmp_path):
    (write_site(tmp_path, (1, 2)) / "site.yaml").write_text("labels: {1: background, '2': prostate}")
    assert find_sites(tmp_path, PROSTATE, {})[0].options.labels == {1: "background", 2: "prostate"}
    (tmp_path / "site.yaml").write_text("lables: {1: prostate}")
    (fault,) = find_sites(tmp_path, PROSTATE, {})[0].listing.faults
    assert "site.yaml" in fault and "Did you mean 'labels'" in fault
