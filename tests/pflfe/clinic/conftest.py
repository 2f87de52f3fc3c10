import pytest

from data_prep.readers.scans import read_scan
from pflfe.clinic.site_model import open_model
from tests.support import PROSTATE


@pytest.fixture(scope="module")
def model(run):
    return open_model(run / "sites/synthetic-b")


@pytest.fixture(scope="module")
def scan(phantoms):
    return read_scan(phantoms / "new-scan", PROSTATE)
