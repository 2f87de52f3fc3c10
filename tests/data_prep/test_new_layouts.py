"""Small synthetic archives that release 0.5.0 misread. They are not in the repository, so these tests can skip."""

import numpy as np
import pytest

from data_prep.sites.prepare import prepare
from pflfe.catalog import read_task
from tests.data_prep.test_more_cases import values
from tests.support import REAL, needs_real_data

pytestmark = needs_real_data
CASES = REAL / "new-cases"


@pytest.mark.parametrize(
    "name",
    [
        "a_mask_file_for_each_lesion",
        "bids_mask_named_seg_manual",
        "channel_keys_that_are_words",
        "fourteen_bit_radiograph",
        "pet_channel_called_ct",
    ],
)
def test_prep_gives_what_is_expected(name, tmp_path):
    outcome = prepare(read_task(str(CASES / name / "task")), CASES / name / "input", tmp_path / "data")
    (site,), (mask,) = outcome.sites, (CASES / name).glob("expected_mask.*")
    assert not outcome.faults
    assert [np.array_equal(values(case.label) > 0, values(mask) > 0) for case in site.cases] == [True] * 3
    for image in (CASES / name).glob("expected_image.*"):
        assert any(
            np.abs(np.atleast_3d(values(case.image)) - np.atleast_3d(values(image))).max() <= 2 for case in site.cases
        )
