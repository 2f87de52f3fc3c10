"""What the product says of a scan, as data: a flag, a note or an error."""

from typing import Any, Self


class Remark(str):
    """As text it is the cause and then the remedy. Programs go by `code`, as the words may change.

    `remedy` is worded for the command line. `private` is free text from a header, which can name a patient, and which
    only pages and terminals at the site show.
    """

    code: str
    cause: str
    remedy: str
    private: str

    def __new__(cls, code: str, cause: str, remedy: str = "", private: str = "") -> Self:
        remark = super().__new__(cls, f"{cause} {remedy}".strip())
        remark.code, remark.cause, remark.remedy, remark.private = code, cause, remedy, private
        return remark

    def __getnewargs__(self) -> Any:
        return self.code, self.cause, self.remedy, self.private

    def but(self, **fields: str) -> "Remark":
        return Remark(**vars(self) | fields)

    def after(self, words: str) -> "Remark":
        return self.but(cause=f"{words} {self.cause}")

    @property
    def in_full(self) -> str:
        return f"{self} {self.private}".strip()


class Remarked:
    """`notes` say what was done, and `flags` what is doubted."""

    flags: list[Remark]
    notes: list[Remark]

    def flag(self, code: str, cause: str, remedy: str = "", private: str = "") -> None:
        self.flags.append(Remark(code, cause, remedy, private))

    def note(self, code: str, cause: str) -> None:
        self.notes.append(Remark(code, cause))
