"""A command that starts while the job of a killed one is ending."""

import contextlib
import itertools
from types import SimpleNamespace

import pytest

from data_prep.storage import write_json
from pflfe.flare import attempts
from tests.support import TINY


@pytest.mark.parametrize("ends_at_call", [1, 2], ids=["before it is stopped", "after the folder is claimed"])
def test_it_reports_that_jobs_scores_and_waits_for_nobody(pflfe, tmp_path, monkeypatch, capsys, ends_at_call):
    (tmp_path / "federation.yaml").write_text("server: localhost\nsites: [a, b, c]\n")
    pflfe("provision", tmp_path / "federation.yaml", tmp_path / "kits")
    out, calls = tmp_path / "out", itertools.count(1)
    command = ("federate", tmp_path / "kits/coordinator", "prostate", out, "--wait_seconds", 0)

    def list_jobs():
        if (out / "rounds.jsonl").exists() and next(calls) == ends_at_call:
            write_json(out / "metrics.json", {"dice_acli": None, "sites": {"a": {"test_cases": 3, "dice": 0.625}}})
        return []

    session = SimpleNamespace(list_jobs=list_jobs, get_system_info=lambda: SimpleNamespace(client_info=[]))
    monkeypatch.setattr(attempts, "admin_session", lambda _: contextlib.nullcontext(session))
    with pytest.raises(SystemExit, match="No answer from a, b, c"):
        pflfe(*command, **TINY)
    (out / "rounds.jsonl").touch()
    pflfe(*command, **TINY)
    assert "0.625" in capsys.readouterr().out
