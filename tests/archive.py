"""A PACS in this process that answers queries, by DICOM and by DICOMweb, and the studies that it holds."""

import io
import json
import re
import threading
from contextlib import contextmanager
from copy import deepcopy
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import IPPROTO_TCP, TCP_NODELAY
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.uid import MRImageStorage, RTStructureSetStorage, generate_uid
from pynetdicom import AE, StoragePresentationContexts, build_context, evt, sop_class

from data_prep.phantoms import write_dicom_series
from data_prep.scan import LPS_TO_RAS
from tests.support import volume

SAGITTAL = {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}
T1 = {"EchoTime": 10, "RepetitionTime": 500}
DIFFUSION = {"ScanningSequence": "EP", "ImageType": ["ORIGINAL", "PRIMARY", "DIFFUSION"]}
ADC = {"ScanningSequence": "EP", "ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]}
_UIDS = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}


def series(folder, patient, number=1, seed=0, **tags):
    """An axial T2 of six slices, unless `tags` say otherwise."""
    tags = {"SeriesNumber": number, "AccessionNumber": f"A{patient}"} | tags
    return list(map(pydicom.dcmread, write_dicom_series(volume(seed), folder / f"{number}", patient, **tags)))


def item(**tags):
    (dataset := Dataset()).update(tags)
    return dataset


def structure_set(images, number=90, name="Prostate", width=6, **tags):
    """A box of `width` x 5 x 3 voxels."""
    shared = ("PatientID", "PatientName", "StudyInstanceUID", "StudyDate", "StudyTime", "AccessionNumber")
    dataset = item(**{keyword: images[0].get(keyword) for keyword in shared}, Modality="RTSTRUCT", SeriesNumber=number)
    dataset.update({"SOPClassUID": RTStructureSetStorage, "SOPInstanceUID": generate_uid()})
    dataset.update({"SeriesInstanceUID": generate_uid(), **tags})
    drawn_on = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=images[0].SeriesInstanceUID)])
    dataset.ReferencedFrameOfReferenceSequence = [item(RTReferencedStudySequence=[drawn_on])]
    dataset.StructureSetROISequence = [item(ROINumber=1, ROIName=name)]
    contours = []
    for k in (1, 2, 3):
        corners = np.array([(2.5, 2.5, k, 1), (2.5 + width, 2.5, k, 1), (2.5 + width, 7.5, k, 1), (2.5, 7.5, k, 1)])
        points = (corners @ (LPS_TO_RAS @ volume().affine).T)[:, :3].round(4).ravel().tolist()
        contours.append(item(ContourGeometricType="CLOSED_PLANAR", ContourData=points))
    dataset.ROIContourSequence = [item(ReferencedROINumber=1, ContourSequence=contours)]
    dataset.save_as(content := io.BytesIO(), implicit_vr=True, enforce_file_format=True)
    return pydicom.dcmread(io.BytesIO(content.getvalue()))


def single(image, patient, **tags):
    """A study of one image."""
    own = deepcopy(image)
    own.update({uid: generate_uid() for uid in _UIDS.values()} | {"PatientID": patient} | tags)
    return own


def encoded(dataset):
    dataset.save_as(content := io.BytesIO())
    return content.getvalue()


def _matches(held, keyword, asked):
    held = str(held or "")
    if keyword in ("StudyDate", "StudyTime") and "-" in asked:
        return bool(held) and asked.split("-")[0] <= held <= asked.split("-")[1]
    return any(fnmatchcase(held.lower(), each.lower().replace("[", "[[]")) for each in re.split(r"[\\,]", asked))


class Archive:
    """It ignores case, as some do. `before_sending` is told how many objects went before, and may return "break"."""

    def __init__(self, objects, cap=None, says_capped=False, unknown=()):
        self.objects, self.cap, self.says_capped, self.unknown = list(objects), cap, says_capped, unknown
        self.queries, self.sent, self.before_sending = [], [], lambda count: None
        self.authorization, self.status = None, None

    def matching(self, keys):
        asked = {keyword: value for keyword, value in keys.items() if value and keyword not in self.unknown}
        return [each for each in self.objects if all(_matches(each.get(k), k, v) for k, v in asked.items())]

    def find(self, level, keys):
        self.queries.append((level, keys))
        groups, answers = {}, []
        for each in self.matching(keys):
            groups.setdefault(each.get(_UIDS[level]), []).append(each)
        for own in groups.values():
            known = {
                "ModalitiesInStudy": sorted({each.Modality for each in own}),
                "NumberOfStudyRelatedSeries": len({each.SeriesInstanceUID for each in own}),
                "NumberOfStudyRelatedInstances": len(own),
                "NumberOfSeriesRelatedInstances": len(own),
            }
            answers.append(item(**{k: known.get(k, own[0].get(k)) for k in keys if k not in self.unknown}))
        return answers

    def sending(self, keys):
        """Yields None where the connection is to break."""
        for each in self.matching(keys):
            verdict = self.before_sending(len(self.sent))
            self.sent.append(each)
            if verdict != "skip":
                yield None if verdict == "break" else each


@contextmanager
def by_dicom(archive, port=0, move_port=None, ways=("Find", "Get", "Move"), tls=None):
    def keys(event):
        asked = {each.keyword: str(each.value or "") for each in event.identifier}
        asked.pop("SpecificCharacterSet", None)
        return asked.pop("QueryRetrieveLevel"), asked

    def find(event):
        answers = archive.find(*keys(event))
        if archive.status:
            yield archive.status, None
        for answer in answers[: archive.cap]:
            answer.SpecificCharacterSet = "ISO_IR 192"
            yield 0xFF00, answer
        if archive.says_capped and len(answers) > archive.cap:
            yield 0xA700, None

    def get(event):
        yield len(archive.matching(keys(event)[1]))
        for each in archive.sending(keys(event)[1]):
            if each is None:
                event.assoc.abort()
                return
            yield 0xFF00, each

    def move(event):
        options = {"contexts": [build_context(MRImageStorage), build_context(RTStructureSetStorage)]}
        options |= {"evt_handlers": [at_once], "tls_args": tls and (tls[1], "127.0.0.1")}
        yield ("127.0.0.1", move_port, options) if move_port and event.move_destination == "PFLFE" else (None, None)
        yield from get(event)

    at_once = evt.EVT_CONN_OPEN, lambda event: event.assoc.dul.socket.socket.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
    node = AE("PACS")
    for way in ways:
        node.add_supported_context(getattr(sop_class, f"StudyRootQueryRetrieveInformationModel{way}"))
    for context in StoragePresentationContexts:
        node.add_supported_context(context.abstract_syntax, scu_role=True, scp_role=True)
    handlers = [(evt.EVT_C_FIND, find), (evt.EVT_C_GET, get), (evt.EVT_C_MOVE, move), at_once]
    server = node.start_server(("127.0.0.1", port), False, tls and tls[0], handlers)
    try:
        yield f"PACS@127.0.0.1:{server.server_address[1]}"
    finally:
        node.shutdown()


@contextmanager
def by_web(archive, port=0, tls=None):
    """It gives no length, so that a broken answer looks like a whole one."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            parts, query = url.path.split("/")[2:], parse_qsl(url.query)
            keys = dict(zip(_UIDS.values(), parts[1::2], strict=False))
            if status := archive.status or (self.headers["Authorization"] != archive.authorization and 401):
                self.begin(status, Location=f"/elsewhere{self.path}")
            elif len(parts) % 2:
                keys = {value: "" for name, value in query if name == "includefield"} | keys
                keys |= {name: value for name, value in query if name[0].isupper()}
                answers = archive.find(list(_UIDS)[len(parts) // 2], keys)[: archive.cap]
                self.begin(200, **{"Content-Type": "application/dicom+json"})
                page = answers[int(dict(query).get("offset", 0)) :]
                self.wfile.write(json.dumps([each.to_json_dict() for each in page]).encode())
            else:
                self.begin(200, **{"Content-Type": 'multipart/related; type="application/dicom"; boundary=between'})
                for each in archive.sending(keys):
                    content = encoded(each) if each else encoded(archive.sent[-1])[:-20]
                    self.wfile.write(b"--between\r\nContent-Type: application/dicom\r\n\r\n" + content)
                    if each is None:
                        return
                    self.wfile.write(b"\r\n")
                self.wfile.write(b"--between--")

        def begin(self, status, **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls:
            server.socket = tls[0].wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_address[1]}/dicom-web"
        finally:
            server.shutdown()
