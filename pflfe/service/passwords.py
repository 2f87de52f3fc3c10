"""Which passwords will do, and how they are stored."""

from werkzeug.security import generate_password_hash
from zxcvbn import zxcvbn

from data_prep.errors import InputError
from data_prep.task import plain

_METHOD = "scrypt:131072:8:1"  # OWASP's least cost, which takes 128 MB
_SHORTEST, _LONGEST = 12, 256
_LEAST_SCORE, _JUDGED = 3, 72  # zxcvbn's score for 10^8 guesses, and the most characters that it takes


def check_new(password: str, name: str) -> None:
    if len(password) < _SHORTEST:
        raise InputError(f"The password needs at least {_SHORTEST} characters. Try several words.")
    if len(password) > _LONGEST:
        raise InputError(f"The password may have at most {_LONGEST} characters. Choose a shorter one.")
    if zxcvbn(password[:_JUDGED], ["pflfe", name, plain(name), *name.split()])["score"] < _LEAST_SCORE:
        raise InputError("The password is too common, or too easy to guess. Try several unrelated words.")


def hash_of(password: str) -> str:
    return generate_password_hash(password, _METHOD)


def is_outdated(hashed: str) -> bool:
    return not hashed.startswith(f"{_METHOD}$")
