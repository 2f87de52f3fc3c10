"""`pflfe restore` loses nothing that survives, and the start says what a restore could not make right."""

import shutil

import pytest

from pflfe.service.access_log import Actor
from pflfe.service.accounts import accounts_in, set_account
from pflfe.service.backup import back_up
from tests.browser import PASSWORD
from tests.desk import Desk, series
from tests.support import ROOT, snapshot

SIGNED_IN = Actor("Reader A", True, "127.0.0.1")


@pytest.fixture
def week(desk, tmp_path):
    """Three signed studies are backed up. Then one is deleted, one comes again, and a fourth is signed."""
    jobs = {name: desk.receive(series(tmp_path / name, name, ord(name)), study=name) for name in ("a", "b", "c")}
    for job in jobs.values():
        desk.review(job, "accepted")
    back_up(desk.folder, tmp_path / "copy")
    desk.deliver()
    desk.web.delete(f"/api/jobs/{jobs['b']}")
    desk.receive(series(tmp_path / "again/c", "c", 7)[1:], study="c")
    desk.review(jobs["c"], "accepted")
    desk.review(desk.upload(series(tmp_path / "d", "d", 9)), "rejected")
    desk.deliver()
    return jobs


def shown(desk):
    return {row["job"]: (row["review"], row["problem"], row["doubt"], desk.viewed(row).sum()) for row in desk.rows()}


@pytest.mark.parametrize("database", ["survives", "is lost"])
def test_a_backup_is_laid_under_what_survives(pflfe, desk, archive, week, tmp_path, database):
    before, files, lines = shown(desk), snapshot(desk.store.root), desk.store.log.after(0)
    offers = len(archive.offers)
    shutil.rmtree(desk.store.root / week["a"] / "entries")
    for path in sorted(desk.store.input(week["a"]).iterdir())[:5]:
        path.write_bytes(b"cut")
    desk.store.close()
    if database == "is lost":
        desk.store.path.write_text("damaged")
    pflfe("restore", tmp_path / "copy", desk.folder)
    (desk := desk.restarted()).deliver()
    assert shown(desk) == before and desk.store.log.after(0)[: len(lines)] == lines
    assert "b" not in [each.PatientID for each in archive.offers[offers:]]
    if database == "survives":
        assert snapshot(desk.store.root) == files and len(archive.offers) == offers and not desk.store.troubles()
    else:
        assert [row["job"] for row in desk.rows(deleted="true")] == [week["b"]]


def test_images_that_were_replaced_after_the_backup_are_not_mixed_in(pflfe, desk, week, tmp_path):
    for path in sorted(desk.store.input(week["c"]).iterdir())[:5]:
        path.unlink()
    pflfe("restore", tmp_path / "copy", desk.folder)
    assert desk.restarted().open(week["c"])["problem_code"] == "files_missing"


@pytest.mark.parametrize("part", ["", "jobs"])
def test_a_plain_copy_over_the_store_keeps_the_log_and_sends_no_deleted_scan(desk, archive, week, tmp_path, part):
    lines, offers = desk.store.log.after(0), len(archive.offers)
    shutil.copytree(tmp_path / "copy" / part, desk.folder / part, dirs_exist_ok=True)
    (desk := desk.restarted()).deliver()
    assert [row["job"] for row in desk.rows(deleted="true")] == [week["b"]]
    assert "b" not in [each.PatientID for each in archive.offers[offers:]]
    assert desk.store.log.after(0)[: len(lines)] == lines


def test_the_start_says_when_the_log_was_cut_or_has_a_decision_that_is_lost(desk, paths, tmp_path, capsys):
    job, old = desk.receive(paths), shutil.copytree(desk.folder, tmp_path / "old")
    desk.sign(desk.open(job))
    shutil.copy(desk.store.log.path, lost := shutil.copytree(old, tmp_path / "lost"))
    assert Desk(lost).open(job)["unaccounted"] and "is lost" in capsys.readouterr().out
    shutil.copytree(old, desk.folder, dirs_exist_ok=True)
    assert desk.restarted().open(job)["review"] and "access log lacks decisions" in capsys.readouterr().out


def test_accounts_that_survive_win_and_any_others_are_named(pflfe, desk, tmp_path, capsys):
    for name in ("Reader A", "Reader B"):
        set_account(desk.folder, name, PASSWORD)
    desk.store.note("signed in", SIGNED_IN)
    back_up(desk.folder, out := tmp_path / "copy")
    set_account(desk.folder, "Reader B", None)

    def said():
        desk.restarted()
        return capsys.readouterr().out

    pflfe("restore", out, desk.folder)
    assert list(accounts_in(desk.folder)) == ["Reader A"] and "warning" not in said()
    (desk.folder / "accounts.json").unlink()
    assert "accounts.json: It is missing" in said()
    pflfe("restore", out, desk.folder)
    assert "the readers and passwords of that day" in said() and "warning" not in said()


def test_a_missing_key_is_named_and_can_be_restored_beside_a_new_one(pflfe, desk, paths, tmp_path, capsys):
    desk.review(job := desk.upload(paths), "accepted")
    back_up(desk.folder, out := tmp_path / "copy")
    desk.store.log.key.unlink()
    with pytest.raises(SystemExit, match="is missing"):
        pflfe("accesses", desk.folder, "--patient", "a")
    desk.restarted().review(job, "rejected")
    assert "accesses.key: It is missing" in capsys.readouterr().out
    pflfe("restore", out, desk.folder)
    assert {"accepted", "rejected"} <= {line["action"] for line in desk.store.log.read("a")}


@pytest.mark.parametrize("release", [None, "format1/stored", "format2/stored"])
def test_a_backup_is_restored_into_a_new_folder_and_into_no_other(pflfe, desk, paths, tmp_path, release):
    desk.review(desk.upload(paths), "accepted")
    back_up(ROOT / f"tests/{release}/store" if release else desk.folder, out := tmp_path / "copy")
    pflfe("restore", out, new := tmp_path / "new")
    assert snapshot(new / "jobs") == snapshot(out / "jobs")
    for target, words in ((out, "backup itself"), (paths[0].parent, "other files")):
        with pytest.raises(SystemExit, match=words):
            pflfe("restore", out, target)
    restored, served = (Desk(each).store for each in (new, out))
    assert list(restored.jobs()) == list(served.jobs()) and restored.log.last() == served.log.last()


@pytest.mark.parametrize("door", ["node", "zip", "cut short", "many"])
def test_missing_images_are_named_at_the_start_by_a_backup_and_in_the_row(
    pflfe, desk, paths, tmp_path, capsys, monkeypatch, door
):
    monkeypatch.setattr("pflfe.service.inventory._SIZES_AT_A_GLANCE", 2 if door == "many" else 20)
    zipped = tmp_path / shutil.make_archive(tmp_path / "a", "zip", paths[0].parent)
    job = desk.upload([zipped]) if door == "zip" else desk.receive(paths)
    back_up(desk.folder, out := tmp_path / "copy")
    last = max(path for path in desk.store.input(job).rglob("*") if path.is_file())
    last.write_bytes(b"cut") if door == "cut short" else last.unlink()
    desk = desk.restarted()
    assert f"jobs/{job}: Some of its images are missing" in capsys.readouterr().out
    assert desk.rows()[0]["problem_code"] == desk.web.get(f"{desk.path(job)}/view").json["code"] == "files_missing"
    assert back_up(desk.folder, tmp_path / "another") == (1, [job])
    if door == "node":  # a transfer of the other images hides nothing, and a whole one mends it
        desk.receive(series(tmp_path / "t1", seed=1, SeriesNumber=2, EchoTime=10))
        assert desk.rows()[0]["problem_code"] == "files_missing"
        desk.receive(paths)
    else:
        pflfe("restore", out, desk.folder)
        desk = desk.restarted()
    assert desk.review(job, "accepted").status_code == 200 and not desk.store.troubles()
