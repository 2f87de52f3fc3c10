import csv

import pytest
import torch

from pflfe.site.validation import fisher_ratio


def test_the_ratio_by_hand():
    features = torch.tensor([[3.0, 4], [3, -4], [-6, 8], [-6, -8]])
    assert fisher_ratio(features, torch.tensor([1.0, 1, 0, 0])) == pytest.approx(1.2**2 / (2 * 0.8**2))
    assert fisher_ratio(features, torch.full((4,), 0.5)) == 0


def test_a_run_logs_it_before_and_after_enhancement_and_training_raises_it(run):
    first, *_, last = (
        row for row in csv.DictReader((run / "history.csv").read_text().splitlines()) if row["site"] == "synthetic-a"
    )
    assert last["separation_before"] != last["separation_after"]
    assert float(last["separation"]) > float(first["separation_before"])
