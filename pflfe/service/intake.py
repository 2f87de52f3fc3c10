"""Collect the images that senders bring into studies, and queue each once it is complete."""

import hashlib
import io
import time

from pydicom import dcmread

from data_prep.remarks import Remark
from data_prep.storage import atomic, sync
from pflfe.service.job import Job, error_fields
from pflfe.service.jobs import Store
from pflfe.service.migrate import rename_old_instances

_ABORTED_SECONDS = 3600
_BROKE_OFF = Remark("transfer_broke_off", "The transfer broke off.", "Send the study again.")


def add_instance(store: Store, study: str, name: str, content: bytes, sender: object) -> bool:
    """False if the study would grow too large. A late or changed image has its study segmented again."""
    identifier = _identifier(study)
    path = store.input(identifier) / _file_name(content)
    with store.changed:
        job = store.find(identifier) or Job(identifier, "dicom", name, "receiving")
        if sender not in store.senders.get(identifier, {}):
            rename_old_instances(path.parent, _file_name)
        # The very same image changes nothing, whatever becomes of its transfer.
        if job.state in ("receiving", "failed") or not (path.is_file() and path.read_bytes() == content):
            # The newest copy of an instance wins. Some anonymisers give all slices one UID, so not within one transfer.
            brought = store.senders.get(identifier, {}).get(sender, set())
            earlier = set(path.parent.glob(f"{path.name.partition('-')[0]}-*")) - (brought - {path})
            size = job.size + len(content) - sum(each.stat().st_size for each in earlier)
            if size > store.settings.max_bytes:
                return False
            if job.state != "receiving" or not store.holds(job) or job.name != name:
                store.update(job, state="receiving", name=name, attempts=0, only=None, **error_fields(None))
                sync(store.root)
            with atomic(path) as scratch:
                scratch.write_bytes(content)
            for each in earlier - {path}:
                each.unlink()
            sync(path.parent)
            job.received, job.size = time.time(), size
        store.senders.setdefault(identifier, {}).setdefault(sender, set()).add(path)
    return True


def note_unused_mask(store: Store, study: str) -> None:
    with store.changed:
        if (job := store.find(_identifier(study))) and not job.unused_mask:
            store.update(job, unused_mask=True)


def sender_left(store: Store, sender: object, *, aborted: bool) -> None:
    with store.changed:
        for identifier in [name for name, senders in store.senders.items() if sender in senders]:
            del store.senders[identifier][sender]
            if not store.senders[identifier]:
                del store.senders[identifier]
            if (job := store.find(identifier)) and job.state == "receiving":
                store.update(job, received=time.time(), aborted=aborted)
            elif job and job.state == "done" and not aborted:  # another model may be served by now
                store.update(job, state="queued", received=time.time(), attempts=0, only=None)


def queue_complete_studies(store: Store) -> None:
    """DICOM has no sign for a study's end: it is complete once its senders have left in order and stayed away."""
    with store.changed:
        for sender in [each for senders in store.senders.values() for each in senders if not each.is_alive()]:
            sender_left(store, sender, aborted=True)
        for job in (job for job in store.jobs() if job.state == "receiving" and job.id not in store.senders):
            away = time.time() - job.received
            if job.aborted and away >= _ABORTED_SECONDS:
                store.update(job, state="failed", **error_fields(_BROKE_OFF))
            elif not job.aborted and away >= store.settings.quiet_seconds:
                store.update(job, state="queued")


def _identifier(study: str) -> str:
    return hashlib.sha256(study.encode()).hexdigest()[:16]


def _file_name(content: bytes) -> str:
    """From the instance's UID, and then its place."""
    header = dcmread(io.BytesIO(content), force=True, specific_tags=["SOPInstanceUID", "ImagePositionPatient"])
    parts = header.get("SOPInstanceUID") or content, header.get("ImagePositionPatient")
    return "-".join(hashlib.sha256(repr(part).encode()).hexdigest()[:20] for part in parts) + ".dcm"
