"""What the product says of a scan, as data."""

from typing import Any, Self


class Remark(str):
    """As text it is the cause and then the remedy, and may be shown to anyone.

    `private` is free text from a header, which can name a patient. Only pages and terminals at the site show it.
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

    @classmethod
    def of(cls, said: str | dict[str, str]) -> "Remark":
        """From its stored fields, or from a bare sentence."""
        return said if isinstance(said, Remark) else cls("", said) if isinstance(said, str) else cls(**said)

    @property
    def in_full(self) -> str:
        return " ".join(filter(None, (self.cause, self.private, self.remedy)))
