import json
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

import pydicom

from tests.programs import call, free_port, program, wait_for


def send(service, paths):
    return call("storescu", "127.0.0.1", service.dicom_port, *paths)


@contextmanager
def orthanc(folder, dicom_port, our_port):
    http_port = free_port()
    settings = {
        "StorageDirectory": str(folder),
        "IndexDirectory": str(folder),
        "HttpPort": http_port,
        "DicomPort": dicom_port,
        "RemoteAccessAllowed": False,
        "DicomAlwaysAllowStore": False,
        "DicomCheckModalityHost": True,
        "DicomModalities": {"pflfe": ["PFLFE", "127.0.0.1", our_port]},
    }
    folder.mkdir(exist_ok=True)
    (folder / "orthanc.json").write_text(json.dumps(settings))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, body=None):
        with direct.open(f"http://127.0.0.1:{http_port}{path}", body) as answer:
            return json.load(answer)

    def is_up():
        with suppress(OSError):
            return ask("/system")

    process = subprocess.Popen([program("Orthanc"), folder / "orthanc.json"], stderr=subprocess.DEVNULL)
    try:
        wait_for(is_up)
        yield ask
    finally:
        process.terminate()
        process.wait()


def modalities(ask, study):
    return sorted(series["MainDicomTags"]["Modality"] for series in ask(f"/studies/{study}/series"))


def test_orthanc_pushes_a_study_and_finds_our_results_in_it_also_after_both_were_down(start, study, tmp_path):
    program("Orthanc")
    pacs_port = free_port()
    keys = {"pacs": f"ORTHANC@127.0.0.1:{pacs_port}", "retry_seconds": 0.5, "dicom_port": free_port()}
    service = start(**keys, quiet_seconds=2)
    with orthanc(tmp_path / "pacs", pacs_port, service.dicom_port) as ask:
        (first,), (second,) = (
            {ask("/instances", path.read_bytes())["ParentStudy"] for path in study(name)} for name in "ab"
        )
        ask("/modalities/pflfe/echo", b"{}")
        ask("/modalities/pflfe/store", first.encode())
        wait_for(lambda: service.jobs(pacs="sent"))
        assert modalities(ask, first) == ["MR", "SEG", "SR"]
        ask("/modalities/pflfe/store", first.encode())  # now with our own results in it
        wait_for(lambda: service.jobs(pacs="sent"))
        assert modalities(ask, first) == ["MR", "SEG", "SR"]
        ask("/modalities/pflfe/store", second.encode())
        service.kill()
    service = start(service.store, **keys)
    wait_for(lambda: "retried" in service.log.read_text())
    assert len(service.jobs(pacs="waiting")) == 1
    with orthanc(tmp_path / "pacs", pacs_port, service.dicom_port) as ask:
        wait_for(lambda: len(service.jobs(pacs="sent")) == 2)
        assert modalities(ask, second) == ["MR", "SEG", "SR"]
    assert "PHANTOM" not in service.log.read_text()


def test_late_images_have_the_whole_study_segmented_again(service, study):
    paths = study("late")
    for part, frames in ((paths[:10], 10), (paths[10:], 16)):
        assert send(service, part)[0] == 0
        (job,) = wait_for(lambda: service.jobs(name="SYNTHETIC, PHANTOM late", state="done"))
        assert pydicom.dcmread(service.store / f"jobs/{job['id']}/results/study/seg.dcm").NumberOfFrames == frames


def test_studies_sent_at_once_all_come_back_apart(service, study):
    command = [program("storescu"), "127.0.0.1", str(service.dicom_port)]
    folders = [study(f"crowd{number}", PatientName="CROWD") for number in range(12)]
    senders = [subprocess.Popen([*command, *paths]) for paths in folders]
    assert [sender.wait() for sender in senders] == [0] * 12
    for number in range(12):
        (job,) = wait_for(lambda: service.jobs(name=f"CROWD crowd{number}", state="done"))  # noqa: B023
        seg = pydicom.dcmread(service.store / f"jobs/{job['id']}/results/study/seg.dcm")
        assert (seg.PatientID, seg.NumberOfFrames) == (f"crowd{number}", 16)


def test_a_study_past_the_size_limit_is_told_so(service, study):
    paths = study("large", ImageComments="x" * 10_000, EncapsulatedDocument=bytes(200_000))
    assert "OutOfResources" in call("storescu", "-v", "127.0.0.1", service.dicom_port, *paths)[1]
