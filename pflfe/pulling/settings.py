"""The options of `pflfe pull`, checked before anything connects."""

import re
import ssl
from dataclasses import dataclass
from urllib.parse import urlsplit

from data_prep.errors import InputError
from data_prep.schema import at_least
from pflfe.network import check_ae_title, dicom_address, dicom_in_clear_text, is_loopback, tls_context

_URL = re.compile(r"https?://([\w.-]+|\[[\da-fA-F:.]+\])(:(?P<port>\d{1,5}))?(/[^?#\s]*)?")


@dataclass(frozen=True)
class PullSettings:
    pacs: str
    ae_title: str = "PFLFE"
    move_port: int | None = None
    token_file: str | None = None
    password_file: str | None = None
    certificate: str | None = None
    key: str | None = None
    dicom_ca: str | None = None
    protected_network: bool = False
    wait_seconds: float = 60
    silence_seconds: float = 120

    def __post_init__(self) -> None:
        at_least(0, wait_seconds=self.wait_seconds)
        at_least(1, silence_seconds=self.silence_seconds)
        check_ae_title(self.ae_title)
        if bool(self.certificate) != bool(self.key):
            raise InputError("TLS needs both --certificate and --key.")
        self._check_web() if self.is_web else self._check_dicom()
        self.tls(server=False)

    @property
    def is_web(self) -> bool:
        return "://" in self.pacs

    @property
    def address(self) -> tuple[str, str, int]:
        return dicom_address(self.pacs, self.pacs)

    def tls(self, *, server: bool) -> ssl.SSLContext:
        return tls_context(self.certificate, self.key, self.dicom_ca, server=server)

    def _check_dicom(self) -> None:
        if not (is_loopback(self.address[1]) or self.dicom_ca or self.protected_network):
            raise dicom_in_clear_text(self.pacs)
        if bool(self.dicom_ca) != bool(self.key):
            raise InputError("DICOM over TLS needs all of --dicom_ca, --certificate and --key.")
        if self.token_file or self.password_file:
            raise InputError("--token_file and --password_file are for DICOMweb. Leave them out, or give a URL.")
        if self.move_port is not None and not 0 < self.move_port <= 65535:
            raise InputError("--move_port must lie between 1 and 65535.")

    def _check_web(self) -> None:
        if not (match := _URL.fullmatch(self.pacs)) or int(match["port"] or 0) > 65535:
            raise InputError(  # without the URL, which may hold a password
                "The URL cannot be read. Write it as https://HOST/dicom-web, and put any USER:PASSWORD in a file "
                "for --password_file."
            )
        url = urlsplit(self.pacs)
        if url.scheme == "http" and not (is_loopback(url.hostname or "") or self.protected_network):
            raise InputError(
                f"{self.pacs} would have the patients' details cross the network in clear text. Use https, or if the "
                "network itself protects them, say so with --protected_network true."
            )
        if url.scheme == "http" and (self.key or self.dicom_ca):
            raise InputError(f"{self.pacs}: uses no TLS. Use https, or leave out the certificates.")
        if self.move_port is not None:
            raise InputError("--move_port is for C-MOVE. Leave it out, or give the PACS as AE_TITLE@HOST:PORT.")
        if self.token_file and self.password_file:
            raise InputError("Give either --token_file or --password_file.")
