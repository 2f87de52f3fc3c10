"""Find a patient's earlier signed studies: by PatientID and its issuer, with name and date of birth as a check."""

from pflfe.clinic.course import Study
from pflfe.clinic.same_patient import Patient, compared
from pflfe.service.jobs import Store
from pflfe.service.record import Entry

_UNDATED = "One of the two studies has no date."


def earlier_studies(store: Store, patient: Patient) -> list[Study]:
    """The latest decision on each counts, also where a study came twice."""
    if not (patient.get("id") or patient.get("birth_date")):
        return []
    day, latest = patient["study_date"], dict[tuple[str, ...], tuple[Entry, Patient, str]]()
    for record in (record for job in store.jobs() for record in job.scans if record.decided):
        other, entry = record.patient, record.decided[-1]
        if not any(other.get(key) and other[key] == patient[key] for key in ("id", "birth_date")):
            continue
        if (doubt := compared(patient, other)) is None or _visit(other) == _visit(patient):
            continue
        known = latest.get(_visit(other))
        if not (day and other["study_date"] > day) and (not known or known[0].time < entry.time):
            latest[_visit(other)] = entry, other, doubt or _UNDATED * (not (day and other["study_date"]))
    return [
        Study(other["study_date"], entry.values, doubt, _named(other))
        for entry, other, doubt in latest.values()
        if entry.decision and entry.decision.verdict != "rejected"
    ]


def _visit(patient: Patient) -> tuple[str, ...]:
    return patient["id"], patient.get("study", ""), patient["study_date"]


def _named(patient: Patient) -> str:
    born = patient.get("birth_date") and f"born {patient['birth_date']}"
    return ", ".join(filter(None, (patient["name"], f"ID {patient['id']} {patient.get('issuer', '')}".strip(), born)))
