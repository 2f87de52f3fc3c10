"""A file that looks like a scan or a picture is read, or is listed as not read."""

import shutil

import numpy as np
import pytest

from data_prep.errors import InputError
from data_prep.readers.sources import survey
from data_prep.sites.prepare import prepare
from tests.support import POLYP, PROSTATE, disc, photograph, save_picture, save_volume, volume, write_site

VIDEO = b"\0\0\0\x18ftypmp42" + bytes(64)


def stills(folder):
    for case in range(3):
        save_picture(photograph(case), folder / f"frames/{case}.png")
        save_picture(disc(9).astype(np.uint8), folder / f"masks/{case}.png")
    return folder


@pytest.mark.parametrize(
    "name", ["frames/clip.MP4", "frames/clip", "videos/1.avi", "frames/7.heic", "more.zip", "7.nii"]
)
def test_prep_lists_it_as_a_fault_and_writes_the_rest(tmp_path, name):
    (path := stills(tmp_path / "site") / name).parent.mkdir(exist_ok=True)
    save_volume(volume().voxels, path) if name.endswith(".nii") else path.write_bytes(VIDEO)
    outcome = prepare(POLYP, tmp_path / "site", tmp_path / "data")
    assert len(outcome.sites[0].cases) == 3 and [fault.partition(": was not read")[0] for fault in outcome.faults] == [
        str(path)
    ]


def test_among_volumes_another_format_is_a_fault_and_a_preview_a_warning(tmp_path):
    (write_site(tmp_path / "site", range(3)) / "case7.mgz").write_bytes(b"\x1f\x8b")
    save_picture(photograph(), tmp_path / "site/preview.png")
    outcome = prepare(PROSTATE, tmp_path / "site", tmp_path / "data")
    assert "case7.mgz: was not read" in outcome.faults[0] and "preview.png: 1 picture(s)" in outcome.warnings[0]


def test_papers_copies_and_a_discs_viewer_are_not_listed(tmp_path, phantoms):
    for name in ("notes.txt", "paper.pdf", "frames.zip", "frames.mp4", "frames/1.npz"):
        (stills(tmp_path / "site") / name).write_bytes(b"text")
    shutil.copytree(phantoms / "new-scan", tmp_path / "disc/IMAGES")
    for name in ("DICOMDIR", "logo.png", "help.avi"):
        (tmp_path / "disc" / name).write_bytes(b"text")
    assert survey(tmp_path / "site", POLYP).unread == survey(tmp_path / "disc", PROSTATE).unread == []


def test_a_folder_of_videos_alone_says_what_to_do(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/clip.mp4").write_bytes(VIDEO)
    with pytest.raises(InputError, match=r"clip\.mp4: was not read.*Save its frames"):
        prepare(POLYP, tmp_path / "site", tmp_path / "data")
