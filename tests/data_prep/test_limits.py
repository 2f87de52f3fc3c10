"""The oversized files here are headers alone: only a refusal from the header can name the limit."""

import struct
import zipfile
import zlib

import nibabel as nib
import pydicom
import pytest

from data_prep import limits
from data_prep.dicom import files
from data_prep.errors import InputError
from data_prep.phantoms import write_dicom_series
from data_prep.readers.scans import read_scan
from tests.support import POLYP, PROSTATE, photograph, save_picture, volume, write_site


def assert_past_the_limit(path, task=PROSTATE):
    with pytest.raises(InputError, match=f"{path.name}.*the limit of"):
        read_scan(path, task)


def test_nifti(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((4000, 4000, 4000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(400))
    assert_past_the_limit(tmp_path / "huge.nii")


def test_nrrd(tmp_path):
    (tmp_path / "huge.nrrd").write_text("NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4000 4000 4000\nencoding: raw\n\n")
    assert_past_the_limit(tmp_path / "huge.nrrd")


def test_dicom(tmp_path):
    write_dicom_series(volume(), tmp_path / "huge", "patient", Rows=16000, Columns=16000)
    assert_past_the_limit(tmp_path / "huge")


@pytest.mark.parametrize("side", [9000, 60000])
def test_picture(tmp_path, side):
    content = bytearray(save_picture(photograph(), tmp_path / "huge.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    assert_past_the_limit(tmp_path / "huge.png", POLYP)


def test_a_small_file_that_claims_the_largest_volume(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((1024, 1024, 512))
    header.set_data_offset(352)
    (tmp_path / "hollow.nii").write_bytes(header.binaryblock + bytes(100))
    with pytest.raises(InputError, match="claims more voxels than it holds"):
        read_scan(tmp_path / "hollow.nii", PROSTATE)


def test_a_deflated_dicom_file_with_padding(tmp_path, monkeypatch):
    for path in write_dicom_series(volume(), tmp_path / "series", "patient", DataSetTrailingPadding=bytes(2**20)):
        dataset = pydicom.dcmread(path)
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
        dataset.save_as(path, implicit_vr=False, little_endian=True)
    assert read_scan(tmp_path / "series", PROSTATE).shape == (14, 12, 6)
    monkeypatch.setattr(files, "MAX_INFLATED_DICOM_BYTES", 2**19)
    assert_past_the_limit(tmp_path / "series")


def test_file_count(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILES", 5)
    assert_past_the_limit(write_site(tmp_path / "many", range(3)))


def test_unpacked_size(tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.zip", "w") as archive:
        archive.writestr("scan.nii", b"0")
        archive.filelist[0].file_size = limits.MAX_UNPACKED_BYTES + 1
    assert_past_the_limit(tmp_path / "huge.zip")


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "..\\escaped", "{folder}/escaped"])
def test_a_zip_cannot_write_outside_its_folder(tmp_path, monkeypatch, name):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with zipfile.ZipFile(tmp_path / "scan.zip", "w") as archive:
        archive.writestr(name.format(folder=tmp_path), b"0")
    with pytest.raises(InputError, match="leads outside"):
        read_scan(tmp_path / "scan.zip", PROSTATE)
    assert [path.name for path in tmp_path.iterdir()] == ["scan.zip"]
