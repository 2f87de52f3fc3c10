"""Secure aggregation and `min_sites` among real processes that are killed, stopped and started again."""

import json
import signal
from contextlib import suppress

import psutil
import pytest

from tests.flare import FOUR
from tests.hospitals import Hospitals
from tests.programs import wait_for

VICTIM = FOUR[2]


def started(pflfe, data, folder, sites, **keys):
    hospitals = Hospitals(pflfe, data, folder, sites)
    hospitals.serve()
    for site in sites:
        hospitals.join(site, *["--secure_aggregation", "false"] * (keys.get("secure_aggregation") is False))
    hospitals.federate(**keys)
    return hospitals


def rounds(folder):
    return [json.loads(line) for line in (folder / "out/rounds.jsonl").read_text().splitlines()]


def freeze_at(hospitals, site, direction, word):
    """Stops the site's processes while that is its last message. A step takes only milliseconds."""
    family = psutil.Process(hospitals.processes[site].pid).children(recursive=True)

    def there():
        message = hospitals.last_message(site)
        return message.get("direction") == direction and word in (message.get("step"), *message)

    while hospitals.processes["job"].poll() is None:
        if there():
            for process in family:
                process.send_signal(signal.SIGSTOP)
            if there():
                return
            for process in family:
                process.send_signal(signal.SIGCONT)
    pytest.fail(f"The job ended first: {hospitals.said('job')}")


def another_round(hospitals):
    done = hospitals.rounds()
    wait_for(lambda: hospitals.rounds() > done, 300)


@pytest.mark.slow
def test_with_no_flag_updates_leave_masked_and_a_killed_site_changes_no_weight(pflfe, data, tmp_path):
    with started(pflfe, data, tmp_path, FOUR[:3], rounds=12, silence_seconds=8) as hospitals:
        another_round(hospitals)
        freeze_at(hospitals, VICTIM, "received", "stage")
        hospitals.kill(VICTIM)
        hospitals.join(VICTIM)
        hospitals.assert_as_in_one_process(data, rounds=12)
        assert "Resuming after round" in hospitals.said("job") and "withheld" in hospitals.said("job")
        for site in FOUR[:3]:
            sent = [entry for entry in hospitals.audit(site) if entry["direction"] == "sent"]
            assert sum("masked" in entry for entry in sent) >= 12
            assert not any(
                {*entry, *entry.get("figures", ())} & {"tensors", "dice", "validation_dice"} for entry in sent
            )


@pytest.mark.slow
def test_a_kill_at_each_step_of_secure_aggregation_changes_no_weight(pflfe, data, tmp_path):
    keys = {"secure_aggregation": True, "rounds": 24}
    with started(pflfe, data, tmp_path, FOUR[:3], **keys, silence_seconds=8) as hospitals:
        for moment in (("received", "stage"), ("sent", "offer"), ("sent", "masked"), ("sent", "seed")):
            another_round(hospitals)
            freeze_at(hospitals, VICTIM, *moment)
            hospitals.kill(VICTIM)
            hospitals.join(VICTIM)
            wait_for(lambda: "Joined" in hospitals.said(VICTIM), 300)
        another_round(hospitals)
        freeze_at(hospitals, VICTIM, "sent", "seed")
        hospitals.kill("server")
        for process in psutil.Process(hospitals.processes[VICTIM].pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.resume()
        hospitals.serve()
        hospitals.assert_as_in_one_process(data, **keys)


@pytest.mark.slow
@pytest.mark.parametrize("secure", [False, True])
def test_the_others_finish_without_a_site_that_is_killed_for_good(pflfe, four_sites, tmp_path, secure):
    keys, others = {"secure_aggregation": secure, "min_sites": 3, "rounds": 6}, [*FOUR[:2], FOUR[3]]
    with started(pflfe, four_sites, tmp_path, FOUR, **keys, silence_seconds=20) as hospitals:
        another_round(hospitals)
        freeze_at(hospitals, VICTIM, "received", "stage")
        hospitals.kill(VICTIM)
        assert [hospitals.status(party) for party in ("job", *others)] == [0] * 4, hospitals.said("job")
        assert f"{VICTIM} was absent at the end" in hospitals.said("job")
        assert [rounds(tmp_path)[index]["contributors"]["supervise"] for index in (0, -1)] == [FOUR, others]
        assert all((tmp_path / site / "sites" / site / "models/model.pt").is_file() for site in others)


@pytest.mark.slow
@pytest.mark.parametrize("secure", [False, True])
def test_a_site_returns_and_ends_with_a_bundle(pflfe, four_sites, tmp_path, secure):
    keys = {"secure_aggregation": secure, "min_sites": 3, "rounds": 60 if secure else 100, "algorithm": "fedper"}
    with started(pflfe, four_sites, tmp_path, FOUR, **keys, silence_seconds=20) as hospitals:
        another_round(hospitals)
        freeze_at(hospitals, VICTIM, "received", "stage")
        hospitals.kill(VICTIM)
        hospitals.join(VICTIM, "--secure_aggregation", secure)
        assert [hospitals.status(party) for party in ("job", *FOUR)] == [0] * 5, hospitals.said("job")
        assert [VICTIM] in [entry["absent_sites"] for entry in rounds(tmp_path)]
        assert rounds(tmp_path)[-1]["contributors"]["supervise"] == FOUR
        assert (tmp_path / VICTIM / "sites" / VICTIM / "models/model.pt").is_file()
