"""Readers' accounts, which are a file in the store, and their sessions, which end with the service."""

import getpass
import secrets
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from werkzeug.exceptions import TooManyRequests, Unauthorized
from werkzeug.security import check_password_hash, generate_password_hash

from data_prep.errors import InputError
from data_prep.storage import make_folder, read_json, write_json
from data_prep.task import plain
from pflfe.service.settings import ACCOUNTS

_SHORTEST_PASSWORD, _LONGEST_NAME = 12, 64  # the second in bytes, as DICOM allows
_LONGEST_SESSION, _LONGEST_WAIT, _FORGOTTEN = 12 * 3600, 300, 3600  # seconds
_FREE_GUESSES = {"name": 3, "address": 20}  # many readers may share a proxy's address


def accounts_in(store: Path) -> dict[str, str]:
    """Each name with the hash of its password."""
    return read_json(store / ACCOUNTS)["accounts"] if (store / ACCOUNTS).is_file() else {}


def asked_password() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    if (password := getpass.getpass("Password: ")) != getpass.getpass("Again: "):
        raise InputError("The two passwords differ. Run the command again.")
    return password


def set_account(store: Path, name: str, password: str | None) -> None:
    """Without a password, removes it."""
    name = " ".join(name.split())
    if not plain(name) or len(name.encode()) > _LONGEST_NAME or not name.isprintable() or ":" in name:
        raise InputError(f"A reader's name needs 1 to {_LONGEST_NAME} printable characters, and no colon.")
    if password is not None and len(password) < _SHORTEST_PASSWORD:
        raise InputError(f"The password needs at least {_SHORTEST_PASSWORD} characters. Try several words.")
    make_folder(store)
    with FileLock(store / f".{ACCOUNTS}.lock"):
        others = {each: hashed for each, hashed in accounts_in(store).items() if plain(each) != plain(name)}
        if password is None and len(others) == len(accounts_in(store)):
            raise InputError(f"{store}: has no account for '{name}'. Run `pflfe account {store}` for the list.")
        write_json(
            store / ACCOUNTS, {"accounts": others | ({name: generate_password_hash(password)} if password else {})}
        )


@dataclass
class _Session:
    name: str
    hashed: str  # so that a new password ends it
    begun: float
    used: float


class Sessions:
    def __init__(self, store: Path, idle_seconds: float) -> None:
        self.store, self.idle_seconds = store, idle_seconds
        self._open: dict[str, _Session] = {}
        self._failures: dict[tuple[str, str], tuple[int, float]] = {}  # their number, and the time of the last
        self._checking = threading.Lock()  # a hash takes 32 MB, and guesses must not overtake their count

    def check(self, typed: str, password: str, address: str) -> str:
        """Returns the name as the account spells it. After a few wrong guesses, each doubles the wait for the next."""
        with self._checking:
            now, guessers = time.monotonic(), [("name", plain(typed)[:_LONGEST_NAME]), ("address", address)]
            self._failures = {key: own for key, own in self._failures.items() if now - own[1] < _FORGOTTEN}
            if (wait := max(self._wait(guesser) for guesser in guessers)) > 0:
                raise TooManyRequests(f"Too many wrong passwords. Try again in {wait + 0.5:.0f} s.")
            accounts = accounts_in(self.store)
            name = next((each for each in accounts if plain(each) == plain(typed)), "")
            hashed = accounts.get(name) or next(iter(accounts.values()), "")  # an unknown name takes as long
            if check_password_hash(hashed, password) and name:
                self._failures.pop(guessers[0], None)
                return name
            self._failures |= {each: (self._failures.get(each, (0, 0))[0] + 1, time.monotonic()) for each in guessers}
        raise Unauthorized("The name or the password is wrong.")

    def _wait(self, guesser: tuple[str, str]) -> float:
        count, last = self._failures.get(guesser, (0, 0))
        beyond = count - _FREE_GUESSES[guesser[0]]
        return last + min(2 ** (beyond + 1), _LONGEST_WAIT) - time.monotonic() if beyond >= 0 else 0

    def begin(self, typed: str, password: str, address: str) -> tuple[str, str]:
        """Returns the session's key, and its reader."""
        name, key, now = self.check(typed, password, address), secrets.token_urlsafe(32), time.monotonic()
        with self._checking:
            lasting = {each: own for each, own in self._open.copy().items() if self._lasts(own)}
            self._open = lasting | {key: _Session(name, accounts_in(self.store)[name], now, now)}
        return key, name

    def reader(self, key: str, *, active: bool) -> str | None:
        session = self._open.get(key)
        if not (session and self._lasts(session) and accounts_in(self.store).get(session.name) == session.hashed):
            return None
        if active:
            session.used = time.monotonic()
        return session.name

    def end(self, key: str) -> None:
        with self._checking:
            self._open.pop(key, None)

    def _lasts(self, session: _Session) -> bool:
        now = time.monotonic()
        return now - session.used < self.idle_seconds and now - session.begun < _LONGEST_SESSION
