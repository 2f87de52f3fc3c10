"""Using a site's model."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pflfe.commands.values import parsed


def segment(scan: Path, *, model: Path, output_dir: Path, **keys: str) -> None:
    """Outline new scans with a site's bundle.

    Args:
        scan: a file, a DICOM series or study, a zip, or a folder of them.
        model: the site's bundle, RUN/sites/SITE.
        output_dir: gets a folder per scan, with its report, mask and measurements.
        keys: --psa, --rtstruct, --probabilities, --series, --acquisition, --channel or --device.
    """
    with _quick_imports():
        from pflfe.clinic.site_bundle import load_config

    config = load_config(model, parsed(keys))
    config.override({"input": scan, "output_dir": output_dir})
    config.get("evaluator").run()


def serve(*, model: Path, **keys: str) -> None:
    """Keep a site's model loaded behind a web page and a DICOM node.

    Args:
        model: the site's bundle, RUN/sites/SITE.
        keys: --port, --dicom_port, --ae_title, --pacs AE@HOST:PORT, --store, --keep_days, --max_upload_mb,
            --hold_for_review, --organisation, --quiet_seconds, --retry_seconds, --rtstruct, --device.
            Beyond this machine also --host, --token_file, --senders, and for TLS --certificate, --key and --dicom_ca,
            or --protected_network where something else encrypts.
    """
    from data_prep.schema import build
    from pflfe.exits import require_extra
    from pflfe.service.settings import ServeSettings

    of_the_model: dict[str, str] = {name: keys.pop(name) for name in ("rtstruct", "device") if name in keys}
    senders = [sender for sender in keys.pop("senders", "").split(",") if sender.strip()]
    settings = build(ServeSettings, {**keys, "senders": senders})
    require_extra("serve", "cheroot", "flask", "pynetdicom", "python_multipart")

    from pflfe.clinic.site_model import open_model
    from pflfe.service import serve as service

    service.serve(open_model(model, parsed(of_the_model)), settings)


def reviewed(store: Path, out: Path) -> None:
    """Write the scans that were accepted or corrected as an archive for `pflfe prep`.

    Args:
        store: the store of `pflfe serve`, which may be running.
        out: a new folder, or one that this command wrote, which then grows. It may lie in the site's own archive.
    """
    from pflfe.service.archive import export_reviewed

    counts = export_reviewed(store, out)
    print(f"{out} holds {counts['corrected']} corrected and {counts['accepted']} accepted scan(s), with patient IDs.")


@contextmanager
def _quick_imports() -> Iterator[None]:
    """The garbage collector would search all that PyTorch and MONAI define, many times over and again at the exit."""
    if "monai" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
