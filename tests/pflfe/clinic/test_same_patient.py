"""Whether two studies are one patient's. The names are made up."""

import pytest
from pydicom import Dataset

from pflfe.clinic.patient import patient_of, same_details
from pflfe.clinic.same_patient import compared, contradict

HIM = {
    "PatientName": "Testová^Jan",
    "PatientID": "P1",
    "IssuerOfPatientID": "north",
    "PatientBirthDate": "19500101",
    "PatientSex": "M",
    "StudyDate": "20240301",
}


def patient(**tags):
    header = Dataset()
    header.update(HIM | tags)
    return patient_of(header)


def both_ways(one, other):
    assert compared(one, other) == compared(other, one) and contradict(one, other) == contradict(other, one)
    return compared(one, other)


@pytest.mark.parametrize(
    ("tags", "expected", "contradicts"),
    [
        ({}, "", False),
        ({"PatientName": "TESTOVA^JAN^Middle^Dr"}, "", False),
        ({"PatientName": "Testová^Jan^^^Jr"}, "", False),
        ({"PatientName": "Testová^Jan^Middle", "PatientBirthDate": ""}, "no whole name", False),
        ({"PatientBirthDate": ""}, "", False),
        ({"PatientBirthDate": "19000101"}, "", False),
        ({"PatientSex": ""}, "", False),
        ({"PatientSex": "O"}, "", False),
        ({"PatientSex": "F"}, "the sex does not", True),
        ({"PatientName": "Testová^Petr"}, "the name does not", True),
        ({"PatientBirthDate": "19500102"}, "the date of birth does not", True),
        ({"PatientName": "", "PatientBirthDate": ""}, "no name or date of birth", False),
        ({"IssuerOfPatientID": ""}, "Only one", False),
        ({"IssuerOfPatientID": "south"}, "another issuer", True),
        ({"PatientID": "P2"}, "the ID does not", True),
        ({"IssuerOfPatientID": "south", "PatientName": "Other"}, None, True),
        ({"PatientID": "P2", "PatientBirthDate": ""}, None, True),
    ],
)
def test_two_studies_are_one_patients_in_doubt_or_not(tags, expected, contradicts):
    found = both_ways(patient(), patient(**tags))
    assert expected in found if expected else found == expected
    assert contradict(patient(), patient(**tags)) == contradicts


@pytest.mark.parametrize(
    "names",
    [
        ("Kim^Min Su", "Kim^Min Ho"),
        ("Kim^Min-Su", "Kim^Min^Ho"),
        ("Na^Min", "Na^Ho"),
        ("김^민수", "김^민호"),
        ("김^민 수", "김^민 소"),
        ("शर्मा^राम", "शर्मा^रोहित"),
        ("शर्मा^राम", "शर्मा^रमा"),
        ("குமார்^ராம்", "குமார்^ரமா"),
        ("ใจดี^มานะ", "ใจดี^มานี"),
        ("Nguyễn^Văn Hùng", "Nguyễn^Văn Hưng"),
        ("حسن^محمد علي", "حسن^محمد عمر"),
        ("Иванов^Иван^Петрович", "Иванов^Иван^Павлович"),
        ("Wang^Wei=王^伟", "Wang^Wei=王^薇"),
        ("ヤマダ^ケン", "ヤマダ^ゲン"),
        ("Li^Nan", "Lin^An"),
        ("Li^Wei", "Wei^Li"),
        ("Smith^John^A", "Smith^John^B"),
        ("Smith^John^^^Jr", "Smith^John^^^Sr"),
        ("Smith^J", "Smith^John"),
        ("Doe^John", "Doe^Jane"),
        ("Smith^John", "Smith"),
        ("Smith^John", "王^伟"),
        ("Anonymous^1", "Anonymous^2"),
    ],
)
def test_other_names_are_a_doubt_whatever_else_agrees(names):
    pair = (patient(PatientName=name, PatientBirthDate="19500317") for name in names)
    assert both_ways(*pair) == "The ID agrees, and the name does not."


@pytest.mark.parametrize(
    "names",
    [
        ("Kim^Min Su", "KIM^MINSU"),
        ("Kim^Min-Su", "Kim^Min^Su"),
        ("Li^Na", "LI^NA^^^"),
        ("Müller^Jürgen", "MUELLER^JUERGEN"),
        ("Müller^Jürgen", "Muller^Jurgen^^Dr"),
        ("Groß^Søren", "GROSS^SOEREN"),
        ("Dvořák^Łukasz", "Dvorák^Lukasz"),
        ("Yılmaz^İpek", "YILMAZ^IPEK"),  # noqa: RUF001
        ("Nguyễn^Đức", "Nguyen^Duc"),
        ("O\u2019Brien^Sea\u0301n", "OBRIEN^SEÁN"),
        ("van der Berg^Jan", "Vanderberg^Jan"),
        ("Smith^John", "John Smith"),
        ("Smith^John", "SMITH, JOHN"),
        ("Παππάς^Νίκος", "ΠΑΠΠΑΣ^ΝΙΚΟΣ"),
        ("Фёдоров^Пётр", "ФЕДОРОВ^ПЕТР"),
        ("शर्मा^राम", "शर्मा^राम"),
        ("أحمد^عَلي", "احمد^علی"),
        ("山田^太郎", "山田\u3000太郎"),
        ("Yamada^Tarou=山田^太郎=やまだ^たろう", "=山田^太郎"),
        ("ﾔﾏﾀﾞ^ﾀﾛｳ", "やまだ^たろう"),
    ],
)
def test_a_respelt_name_is_evidence_enough(names):
    assert both_ways(*(patient(PatientName=name, PatientBirthDate="") for name in names)) == ""


@pytest.mark.parametrize("born", ["", "19000101", "18581117", "00010101", "19700101", "20240301", "99991231"])
@pytest.mark.parametrize(
    "name", ["", "Anonymous", "ANON^PATIENT", "Anonymized^^", "Doe^John", "No^Name", "N.N.", "Patient 7", "匿名", "P1"]
)
def test_placeholders_are_no_evidence(name, born):
    nobody = patient(PatientName=name, PatientBirthDate=born)
    assert "name or date of birth to check the ID by" in compared(nobody, nobody) and not contradict(nobody, nobody)


def test_a_real_date_of_birth_stands_in_for_a_name_but_not_for_an_id():
    unnamed = patient(PatientName="Anonymous", PatientBirthDate="19500317")
    nobody = unnamed | {"id": "ANONYMOUS"}
    assert compared(unnamed, unnamed) == "" and compared(nobody, nobody) is None


def test_a_patient_that_an_earlier_release_stored_is_still_the_same():
    stored = {key: patient()[key] for key in ("name", "id", "study_date", "accession")}
    assert both_ways(stored, patient(IssuerOfPatientID="")) == "" and same_details(stored, patient())
    assert not same_details(stored, patient(PatientID="P2")) and not same_details({}, patient())
