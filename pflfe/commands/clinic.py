"""Using a site's model."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pflfe.commands.values import parsed
from pflfe.exits import require_extra

_NOT_FOR_AN_OUTLINE = ("clearml", "ignite", "matplotlib", "mlflow", "pandas", "tensorboard", "tensorboardX")


def segment(scan: Path, *, model: Path, output_dir: Path, **keys: str) -> None:
    """Outline new scans with a site's bundle.

    Args:
        scan: a file, a DICOM series or study, a zip, or a folder of them.
        model: the site's bundle, RUN/sites/SITE, or a published zip.
        output_dir: gets a folder per scan, with its report, mask and measurements.
        keys: --psa, --rtstruct, --probabilities, --series, --acquisition, --channel, --device or --trust.
    """
    with _quick_imports():
        from pflfe.clinic.site_bundle import load_config
        from pflfe.clinic.strangers import naming_zips

    config = load_config(model, parsed(keys))
    config.override({"input": scan, "output_dir": output_dir})
    with naming_zips():
        config.get("evaluator").run()


def serve(*, model: Path | None = None, task: str | None = None, **keys: str) -> None:
    """Keep a site's model loaded behind a web page and a DICOM node.

    Args:
        model: the site's bundle, RUN/sites/SITE, or a published zip.
        task: in place of a model, to draw the first masks by hand: prostate, polyp, fundus or a bundle's folder.
        keys: --port, --dicom_port, --ae_title, --pacs AE@HOST:PORT, --store, --keep_days, --max_upload_mb,
            --hold_for_review, --organisation, --session_minutes, --quiet_seconds, --retry_seconds, --rtstruct,
            --device, --trust. Beyond this machine also --host, --senders, --token_file, --user_header, and for TLS
            --certificate, --key and --dicom_ca, or --protected_network where something else encrypts.
    """
    from data_prep.errors import InputError
    from data_prep.schema import build
    from pflfe.service.settings import ServeSettings

    if bool(model) == bool(task):
        raise InputError("Give --model RUN/sites/SITE or, to draw the first masks without one, --task prostate.")
    of_the_model: dict[str, str] = {name: keys.pop(name) for name in ("rtstruct", "device", "trust") if name in keys}
    senders = [sender for sender in keys.pop("senders", "").split(",") if sender.strip()]
    settings = build(ServeSettings, {**keys, "senders": senders})
    require_extra("serve", "cheroot", "flask", "pynetdicom", "python_multipart")

    from pflfe.clinic.site_model import open_model, open_task
    from pflfe.clinic.strangers import naming_zips
    from pflfe.service import serve as service

    if model:
        with naming_zips():
            service.serve(open_model(model, parsed(of_the_model)), settings)
    else:
        service.serve(
            open_task(str(task), settings.organisation or "unnamed", of_the_model.get("rtstruct", False)), settings
        )


def account(store: Path, name: str | None = None, *, remove: bool = False) -> None:
    """Give a reader an account or a new password, which is asked for or read from a pipe.

    Args:
        store: the store of `pflfe serve`, which may be running.
        name: as reports are to give it. Without one, the accounts are listed.
        remove: end this reader's account and sessions.
    """
    require_extra("serve", "flask")
    from pflfe.service.accounts import accounts_in, asked_password, set_account

    if name is not None:
        set_account(store, name, None if remove else asked_password())
    print(f"{store} has accounts for: {', '.join(accounts_in(store)) or 'nobody'}.")


def accesses(store: Path, *, patient: str | None = None) -> None:
    """List who opened, signed or deleted what.

    Args:
        store: the store of `pflfe serve`, which may be running.
        patient: only the scans with this patient ID.
    """
    from pflfe.console import print_table
    from pflfe.service.access_log import COLUMNS, AccessLog

    print_table([list(COLUMNS), *([line[key] for key in COLUMNS] for line in AccessLog(store).read(patient))])


def reviewed(store: Path, out: Path) -> None:
    """Write the scans that were accepted or corrected as an archive for `pflfe prep`.

    Args:
        store: the store of `pflfe serve`, which may be running.
        out: a new folder, or one that this command wrote, which then grows. It may lie in the site's own archive.
    """
    from pflfe.service.archive import export_reviewed

    counts, displaced = export_reviewed(store, out)
    if displaced:
        print(f"{displaced} correction(s) were left out, as another upload of the same scan has a later one.")
    held = f"{counts['corrected']} drawn or corrected and {counts['accepted']} accepted scan(s)"
    print(f"{out} holds {held}, with patient IDs.")


@contextmanager
def _quick_imports() -> Iterator[None]:
    """MONAI imports every optional package that is installed, and an outline needs none of those that log or plot.

    The garbage collector would search all that PyTorch and MONAI define, many times over and again at the exit.
    """
    if "monai" in sys.modules:
        yield
        return
    hidden = [name for name in _NOT_FOR_AN_OUTLINE if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
