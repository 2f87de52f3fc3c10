"""Find a patient's earlier signed studies: by PatientID and its issuer, with name and date of birth as a check."""

from collections.abc import Mapping

from data_prep.sites.people import real_id
from pflfe.clinic.course import Study
from pflfe.service.jobs import Store
from pflfe.service.record import Entry
from pflfe.service.wording import words_of

Patient = Mapping[str, str]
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


def compared(one: Patient, other: Patient) -> str | None:
    """Empty for one patient, None for two, and otherwise the doubt."""
    name, born = _agree(*(_name(each) for each in (one, other))), _agree(one["birth_date"], other.get("birth_date"))
    issuers = one["issuer"], other.get("issuer", "")
    if not real_id(one["id"]) or one["id"] != other["id"]:
        return "The name and date of birth agree, and the ID does not." if name and born else None
    if all(issuers) and issuers[0] != issuers[1]:
        return "The ID is of another issuer." if name and born is not False else None
    if name is False or born is False:
        return f"The ID agrees, and the {'name' if name is False else 'date of birth'} does not."
    if issuers[0] != issuers[1]:
        return "Only one of the two IDs names its issuer."
    return "" if name or born else "There is no name or date of birth to check the ID by."


def _name(patient: Patient) -> list[str]:
    """The family name and the first given one, as titles and middle names come and go."""
    family, _, given = patient["name"].partition(" / ")[0].partition("(")[0].partition(",")
    return words_of(family.replace("-", " ")) + words_of(given)[:1] if real_id(patient["name"]) else []


def _agree(one: object, other: object) -> bool | None:
    return one == other if one and other else None


def _visit(patient: Patient) -> tuple[str, ...]:
    return patient["id"], patient.get("study", ""), patient["study_date"]


def _named(patient: Patient) -> str:
    born = patient.get("birth_date") and f"born {patient['birth_date']}"
    return ", ".join(filter(None, (patient["name"], f"ID {patient['id']} {patient.get('issuer', '')}".strip(), born)))
