"""Configs that name transforms.CloserLook get the way of looking that its arguments chose."""

import pytest
import torch

import pflfe as api
from pflfe.recipe.old_looks import with_ways_of_looking
from tests.support import TINY


@pytest.mark.parametrize(
    ("kind", "stored", "name", "kept"),
    [
        ("volume", {"size": "$@side // 4", "margin": 1.6, "peak": 0.5}, "FindThenOutline", ["size", "margin"]),
        (
            "volume",
            {"size": "@side", "candidates": None, "_disabled_": 0},
            "FindThenOutline",
            ["size", "_disabled_"],
        ),
        ("picture", {"size": 64, "candidates": 2, "mirrored": True}, "FindThenOutline", ["size", "candidates"]),
        ("picture", {"candidates": 2, "peak": 0.75, "enlarge": 2}, "CropToCandidates", ["candidates", "peak"]),
        ("picture", {"size": "@unset", "candidates": 0, "peak": 0.5, "mirrored": True}, "CropToRegion", ["mirrored"]),
        ("volume", {"margin": 2}, None, []),
    ],
)
def test_each_keeps_the_arguments_that_it_read(kind, stored, name, kept):
    def config(look):
        return {"task": {"kind": kind}, "side": 256, "unset": None, "closer_look": look, "inline": {"look": look}}

    today = config(name and {"_target_": f"pflfe.looks.{name}"} | {key: stored[key] for key in kept})
    assert with_ways_of_looking(config({"_target_": "transforms.CloserLook"} | stored)) == today
    assert with_ways_of_looking(today) == today


def test_a_users_own_config_trains_as_it_did(prepared, tmp_path):
    (preset := tmp_path / "mine.yaml").write_text("closer_look: {_target_: transforms.CloserLook, margin: 1.8}")
    for name, given in (("old", preset), ("new", None)):
        api.train("fundus", prepared["fundus"], tmp_path / name, preset=given, **TINY)
    old, new = (torch.load(next((tmp_path / name).glob("sites/*/models/model.pt"))) for name in ("old", "new"))
    torch.testing.assert_close(old, new, rtol=0, atol=0)
