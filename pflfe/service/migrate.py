"""From a stored job of format 1 to today's. Release 0.2 wrote an earlier form of it."""

from pathlib import Path
from typing import Any

from pydicom import dcmread

from pflfe.clinic.patient import patient_of

# Format 1 kept only the sentence of an error. These are the words after which its page offered a choice.
_CHOICES = {"its acquisition": "choose_acquisition", "its channel": "choose_channel", "series": "choose_series"}


def migrated_job(content: dict[str, Any], folder: Path) -> dict[str, Any]:
    if content.pop("format_version") != 1:
        return content
    psa, scans = content.pop("psa"), content["scans"]
    for each in (content, *scans):
        codes = (code for words, code in _CHOICES.items() if words in each["error"])
        each["error_code"] = next(codes, "bad_input" if each["error"] else "")
    for scan in scans:
        scan["flag_codes"] = ["of_format_1"] * len(scan["flags"])
    for scan in (scan for scan in scans if "patient" not in scan):
        report = folder / "results" / scan["name"] / "sr.dcm"
        scan["patient"] = patient_of(dcmread(report)) if report.is_file() else {}
    sent = [f"{scan['name']}/{name}" for scan in scans for name in scan["files"] if name.endswith(".dcm")]
    delivery = {name: {"state": "sent", "status": ""} for name in sent if content["pacs"] == "sent"}  # 0.2: all or none
    given = {} if psa is None else {"psa": psa}
    return {"offered": content["pacs"] is not None, "delivery": delivery, "given": given} | content
