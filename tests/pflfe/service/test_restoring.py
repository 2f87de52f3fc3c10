"""Kills, backups and restores that were left unfinished: nothing is lost, and what is damaged is named."""

import errno
import json
import os
import shutil
import sqlite3
from contextlib import closing, contextmanager

import numpy as np
import pytest

from pflfe.service import backup, chores
from pflfe.service.settings import ServeSettings
from pflfe.service.store import Store
from tests.desk import Desk, series
from tests.support import ROOT, snapshot

RELEASES = [ROOT / f"tests/{each}/store" for each in ("format1/stored", "format1/stored-0.4", "format2/stored")]


@contextmanager
def killed_at_each_step(store, monkeypatch, *connections):
    """Gives copies of the store as a kill would leave it, one for each change of a file's name or of the database."""
    copies, busy, connect = [], [], sqlite3.connect

    def copy(statement="COMMIT"):
        if not busy and statement.startswith(("COMMIT", "INSERT INTO jobs", "INSERT INTO accesses")):
            busy.append(True)
            target = store.with_name(f"killed-{len(copies)}")
            copies.append(shutil.copytree(store, target, ignore=shutil.ignore_patterns(".reserve")))
            busy.clear()

    def after_a_copy(change):
        return lambda *arguments, **keys: (copy(), change(*arguments, **keys))[1]

    def traced(connection):
        connection.set_trace_callback(copy)
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", lambda *arguments, **keys: traced(connect(*arguments, **keys)))
        for name in ("replace", "rmdir"):
            patch.setattr(os, name, after_a_copy(getattr(os, name)))
        list(map(traced, connections))
        yield copies
        copy()
        busy.append(True)


def opened(folder):
    with closing(Store(ServeSettings(str(folder)))) as store:
        return list(store.jobs()), store.troubles()


def files(folder):
    return snapshot(folder / "jobs")


def actions(folder):
    return [json.loads(line)["action"] for line in min(folder.glob("accesses.jsonl*")).read_text().split("\n")[1:]]


def decisions(desk):
    return {row["job"]: row.get("review") for row in desk.rows()}


@pytest.fixture
def signed(desk, tmp_path):
    """Two patients' jobs, each with a correction."""
    jobs = [desk.upload(series(tmp_path / "b", "b", 1)), desk.receive(series(tmp_path / "c", "c", 2))]
    for job in jobs:
        desk.correct(job)
    return jobs


@pytest.mark.parametrize("release", RELEASES)
def test_a_migration_can_be_killed_at_any_point(release, tmp_path, monkeypatch):
    store = shutil.copytree(release, tmp_path / "store")
    with killed_at_each_step(store, monkeypatch) as copies:
        jobs, troubles = opened(store)
    assert len(jobs) == len(list(release.glob("jobs/*"))) and not troubles and len(copies) > 8
    for copy in copies:
        assert opened(copy) == (jobs, []) and files(copy) == files(store)
        assert sorted(actions(copy)) == sorted(actions(store))
    kept = [content for path, content in files(release).items() if path.name != "job.json"]
    assert set(kept) <= set(files(store).values())
    (store / "store.db").unlink()
    again, troubles = opened(store)
    entries = [{job.id: [record.entries for record in job.scans] for job in each} for each in (jobs, again)]
    assert entries[0] == entries[1] and not troubles


def test_one_damaged_job_of_an_earlier_release_is_named_and_is_migrated_once_it_is_restored(tmp_path, capsys):
    store = shutil.copytree(RELEASES[2], tmp_path / "store")
    first, second, *_ = labels = sorted(store.glob("jobs/*/job.json"))
    first.write_text("")
    second.unlink()
    before = [snapshot(path.parent) for path in (first, second)]
    assert len(opened(store)[0]) == len(labels) - 2 and [snapshot(path.parent) for path in (first, second)] == before
    said = capsys.readouterr().out
    assert first.parent.name in said and second.parent.name in said
    shutil.copytree(RELEASES[2], store, dirs_exist_ok=True)
    assert opened(store) == opened(shutil.copytree(RELEASES[2], tmp_path / "whole"))


def test_what_release_0_5_had_hidden_counted_or_stripped_is_migrated(tmp_path):
    store = shutil.copytree(RELEASES[2], tmp_path / "store")
    (path,) = (path for path in store.glob("jobs/*/job.json") if '"Wrong organ"' in path.read_text())
    (scan,) = (job := json.loads(path.read_text()))["scans"]
    own, decision = scan["entries"]
    scan |= {"shown": own["id"], "stripped": 1}
    path.write_text(json.dumps(job))
    gone = {"verdict": "corrected", "time": "2020", "dice": 0.5, "size_change_percent": 9, "weights": "ball0.25"}
    (store / "tally.json").write_text(json.dumps({"format_version": 2, "reviews": {"a": gone}, "withdrawn": ["b"]}))
    (store / "accounts.json").unlink()
    for _ in range(2):
        (record,) = (desk := Desk(store)).store.find(job["id"]).scans
        assert (record.shown, record.stripped) == (decision["id"], [own["id"]])
        (tally,) = desk.web.get("/api/model").json["reviews"]
        assert (tally["corrected"], tally["median_dice"]) == (1, 0.5)


@pytest.mark.parametrize("act", ["corrected", "deleted", "deleted from a zip", "expired"])
def test_an_act_and_its_line_happen_together_wherever_the_service_is_killed(desk, tmp_path, monkeypatch, act):
    for name in "ab":
        paths = series(tmp_path / "all" / name, f"PAT-{name}", ord(name))
    job = desk.upload(
        [tmp_path / shutil.make_archive(tmp_path / "all", "zip", tmp_path / "all")] if "zip" in act else paths
    )
    desk.review(job, "accepted")
    states = [(list(desk.store.jobs()), files(desk.folder).keys(), actions(desk.folder))]
    with killed_at_each_step(desk.folder, monkeypatch, desk.store.connection) as copies:
        {"corrected": lambda: desk.correct(job), "expired": desk.expire}.get(
            act, lambda: desk.web.delete(desk.path(job))
        )()
    states.append((list(desk.store.jobs()), files(desk.folder).keys(), actions(desk.folder)))
    assert states[1][2] == [*states[0][2], act.split()[0]]
    found = [states.index((opened(copy)[0], files(copy).keys(), actions(copy))) for copy in copies]
    assert found == sorted(found) and set(found) == {0, 1}
    assert not any(list(copy.glob("incoming/*")) for copy in copies)


def test_a_deletion_whose_files_cannot_be_removed_is_finished_later_and_spares_a_new_transfer(desk, paths, monkeypatch):
    def refuse(_):
        raise OSError(errno.EIO, "Input/output error")

    job = desk.receive(paths)
    with monkeypatch.context() as patch:
        patch.setattr(chores, "remove", refuse)
        assert desk.web.delete(f"/api/jobs/{job}").status_code == 500 and not desk.rows()
    desk.receive(paths)
    desk.expire(0)
    assert desk.viewed(desk.open(job)).any() and len(list(desk.folder.glob("jobs/*/entries/*"))) == 1


def test_a_full_database_refuses_a_signature_whole_and_takes_it_later(desk, paths):
    job = desk.upload(paths)
    desk.store.query("PRAGMA max_page_count = 1")
    before, status = None, 200
    for number in range(20):
        before = desk.rows(), files(desk.folder), actions(desk.folder)
        if (status := desk.review(job, "rejected", reason=f"{number}" * 400).status_code) != 200:
            break
    assert status == 500 and (desk.rows(), files(desk.folder), actions(desk.folder)) == before
    assert desk.restarted().review(job, "accepted").status_code == 200


def test_a_backup_is_opened_as_the_store_was_and_overwrites_nothing(pflfe, desk, signed, tmp_path):
    desk.deliver()
    pflfe("backup", desk.folder, out := tmp_path / "copy")
    assert files(out) == files(desk.folder) and actions(out) == actions(desk.folder) and out.stat().st_mode & 0o77 == 0
    assert Desk(out, **desk.keys).rows() == desk.rows()
    for store, target, words in (
        (desk.folder, out, "holds other files"),
        (desk.folder, desk.folder / "in", "inside"),
        (tmp_path, tmp_path.with_name("new"), "is no store"),
    ):
        with pytest.raises(SystemExit, match=words):
            pflfe("backup", store, target)


def test_a_backup_leaves_an_earlier_releases_store_as_it_is(pflfe, tmp_path):
    pflfe("backup", store := shutil.copytree(RELEASES[2], tmp_path / "store"), tmp_path / "copy")
    assert snapshot(tmp_path / "copy") == snapshot(store) == snapshot(RELEASES[2])


@pytest.mark.parametrize("act", ["signed", "deleted", "sent again"])
def test_a_backup_agrees_with_itself_whatever_happens_while_a_job_is_copied(desk, signed, tmp_path, monkeypatch, act):
    job, copy = signed[1], backup._copy
    acts = {
        "signed": lambda: desk.review(job, "rejected"),
        "deleted": lambda: desk.web.delete(f"/api/jobs/{job}"),
        "sent again": lambda: desk.receive(series(tmp_path / "c", "c", 3)),
    }

    def copy_and_act(source, target):
        copy(source, target)
        if source.name == job and act in acts:
            acts.pop(act)()

    monkeypatch.setattr(backup, "_copy", copy_and_act)
    assert backup.back_up(desk.folder, out := tmp_path / "copy") == (2 - (act == "deleted"), [])
    assert opened(out) == (list(desk.store.jobs()), []) and files(out) == files(desk.folder)
    assert actions(out) == actions(desk.folder)


@pytest.mark.parametrize("restored", ["all", "the database"])
def test_an_older_backup_copied_over_the_store_loses_no_decision(
    desk, archive, signed, paths, tmp_path, capsys, restored
):
    backup.back_up(desk.folder, out := tmp_path / "copy")
    desk.review(signed[1], "rejected", reason="Wrong organ")
    labels = desk.correct(new := desk.upload(paths))
    before, kept, lines = decisions(desk), files(desk.folder), actions(desk.folder)
    shutil.copytree(out, desk.folder, dirs_exist_ok=True) if restored == "all" else shutil.copy(
        out / "store.db", desk.folder
    )
    desk = desk.restarted()
    assert decisions(desk) == before and files(desk.folder) == kept and np.array_equal(desk.labels(new), labels)
    assert "Recovered 2 job(s)" in capsys.readouterr().out
    assert actions(desk.folder)[: len(lines)] == lines
    desk.deliver()
    assert not archive.offers  # the correction that then waited has been rejected since


@pytest.mark.parametrize("damage", ["missing", "empty", "cut short", "overwritten"])
def test_a_damaged_database_is_set_aside_and_made_again_from_the_folders(desk, signed, damage):
    before, path, lines = decisions(desk), desk.store.path, actions(desk.folder)
    content = path.read_bytes()
    path.unlink()
    if damage != "missing":
        path.write_bytes(
            {"empty": b"", "cut short": content[:9000], "overwritten": content[:4096] + b"x" * (len(content) - 4096)}[
                damage
            ]
        )
    desk = desk.restarted()
    assert decisions(desk) == before and actions(desk.folder)[: len(lines)] == lines
    named = desk.web.get("/api/scans").json["set_aside"]
    assert len(named) == len(list(desk.folder.glob("set-aside/*.db"))) == (damage in ("cut short", "overwritten"))
    assert desk.review(signed[0], "accepted", psa="3").json["scans"][0]["review"]["verdict"] == "corrected"


@pytest.mark.parametrize("lacking", ["", "entries", "input", "entries/*/seg.dcm"])
def test_a_scan_whose_files_are_not_restored_yet_says_so_and_holds_up_no_other(
    desk, archive, signed, tmp_path, lacking
):
    desk.correct(other := desk.receive(series(tmp_path / "d", "d", 3), study="d"))
    job, before = signed[1], decisions(desk)
    desk.web.post(f"/api/jobs/{job}/again")
    backup.back_up(desk.folder, out := tmp_path / "copy")
    for path in list(desk.store.root.glob(f"{job}/{lacking}".rstrip("/"))):
        shutil.rmtree(path) if path.is_dir() else path.write_bytes(path.read_bytes()[:200])
    (desk := desk.restarted(retry_seconds=60)).work()
    desk.deliver()
    assert decisions(desk) == before and desk.job(other)["pacs"] == "sent"
    assert desk.open(job)["problem_code"] == desk.review(job, "rejected").json["code"] == "files_missing"
    assert desk.file(job, "seg.dcm").status_code == (200 if lacking == "input" else 404)
    assert backup.back_up(desk.folder, tmp_path / "another") == (3, [job])
    shutil.copytree(out / "jobs", desk.store.root, dirs_exist_ok=True)
    (desk := desk.restarted()).work()
    desk.deliver()
    assert not desk.open(job)["problem"] and desk.job(job)["pacs"] == "sent" and len(archive.offers) == 4


def test_what_is_unknown_is_named_and_outlasts_expiry_and_the_deletion_of_its_neighbours(desk, signed):
    strays = [desk.store.root / f"{signed[0]}/entries/unknown/sr.dcm", desk.store.root / "unknown/input/scan.zip"]
    for path in strays:
        path.parent.mkdir(parents=True)
        path.write_text("kept")
    (desk := desk.restarted()).expire()
    assert desk.web.delete(f"/api/jobs/{signed[0]}").status_code == 204
    named = desk.restarted().web.get("/api/scans").json["set_aside"]
    assert [each.partition(":")[0] for each in named] == [f"jobs/{signed[0]}", "jobs/unknown"]
    assert [path.read_text() for path in strays] == ["kept"] * 2


def test_a_large_store_sends_and_expires_nothing_until_its_older_folders_are_checked(
    desk, archive, signed, paths, tmp_path, monkeypatch
):
    desk.upload(paths)
    backup.back_up(desk.folder, out := tmp_path / "copy")
    desk.review(signed[1], "rejected")
    before, kept = decisions(desk), files(desk.folder)
    shutil.copy(out / "store.db", desk.folder)
    monkeypatch.setattr("pflfe.service.store._CHECKED_AT_ONCE", 1)
    monkeypatch.setattr("pflfe.service.recovery._CHECKED_WHOLE_BYTES", 0)
    (desk := desk.restarted()).deliver()
    desk.expire()
    assert len(desk.store.unchecked) == 2 and not archive.offers and files(desk.folder) == kept
    desk.store.check_folders()
    assert decisions(desk) == before and not desk.store.unchecked


def test_a_damaged_row_is_named_and_the_others_are_served(desk, signed):
    desk.store.query("UPDATE outlines SET facts = '{' WHERE job = ?", signed[0])
    listed = desk.restarted().web.get("/api/scans").json
    assert [row["job"] for row in listed["scans"]] == signed[1:] and signed[0] in listed["set_aside"][0]
    desk.store.path.unlink()
    assert [row["review"]["verdict"] for row in desk.restarted().rows()] == ["corrected"] * 2


def test_a_later_releases_store_is_refused(desk):
    desk.store.query("PRAGMA user_version = 99")
    with pytest.raises(Exception, match="Upgrade pflfe"):
        desk.restarted()
