"""From one short file to a kit for each party, with safe settings in it."""

import contextlib
import io
import json
import re
import socket
import ssl
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

from cryptography import x509

from data_prep.errors import InputError, about, last_line
from data_prep.schema import at_least, build, read_yaml
from data_prep.storage import atomic, read_json, write_json

_CARD = "kit.json"
_ADAPTERS = {"server": "pflfe.flare.adapter.ServerAdapter", "client": "pflfe.flare.adapter.SiteAdapter"}
# The coordinator may run and stop jobs. It may not bring code, open a shell, or read or operate a site.
_RIGHTS = {
    **dict.fromkeys(("submit_job", "manage_job", "view"), "any"),
    **dict.fromkeys(("byoc", "shell_commands", "operate", "clone_job", "download_job"), "none"),
}


@dataclass(frozen=True)
class Federation:
    """The short file."""

    server: str
    sites: list[str]
    port: int = 8002

    def __post_init__(self) -> None:
        at_least(1, port=self.port)
        if self.port > 65535 or not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9.-]{0,61}[A-Za-z0-9])?", self.server):
            raise InputError("'server' must be a host name or IPv4 address that the sites reach, and 'port' its port.")
        for name in self.sites:
            if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,62}", name, re.ASCII) or name.lower() in ("server", self.server):
                raise InputError(
                    f"'{name}' cannot name a site. Use letters, digits, - and _, and not the server's name."
                )
        if not self.sites or len({name.lower() for name in self.sites}) < len(self.sites):
            raise InputError("'sites' must list each site once.")


@dataclass(frozen=True)
class Kit:
    ORGANISATION: ClassVar[str] = "federation"
    ADMIN: ClassVar[str] = "coordinator@federation.invalid"  # NVFlare wants the form of an address

    folder: Path
    federation: Federation
    site: str | None  # None in the coordinator's

    @property
    def log(self) -> Path:
        return self.folder / "nvflare.log"

    @property
    def mailbox(self) -> Path:
        return self.folder / "mailbox"

    @property
    def address(self) -> str:
        return f"{self.federation.server}:{self.federation.port}"

    def _file(self, name: str) -> Path:
        return self.folder / ("client" if self.site else "admin") / "startup" / name

    def days_left(self) -> int:
        files = (self._file(name).read_bytes() for name in ("client.crt", "rootCA.pem"))
        end = min(x509.load_pem_x509_certificate(content).not_valid_after_utc for content in files)
        if end < datetime.now(UTC):
            raise InputError(f"{self.folder}: its certificate ended on {end:%Y-%m-%d}. Provision new kits for all.")
        return (end - datetime.now(UTC)).days

    def reach(self) -> None:
        """A mutual TLS handshake with the server. Raises OSError where it cannot be reached."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self._file("rootCA.pem"))
        context.load_cert_chain(self._file("client.crt"), self._file("client.key"))
        server, port = self.federation.server, self.federation.port
        try:
            with socket.create_connection((server, port), 10) as link:
                context.wrap_socket(link, server_hostname=server).close()
        except ssl.SSLCertVerificationError as error:
            raise InputError(
                f"{self.folder}: the server at {self.address} is not of this kit's federation "
                f"({error.verify_message}). Ask the coordinator for the current kit."
            ) from error


def open_kit(folder: Path, *, of_a_site: bool) -> Kit:
    if not (folder / _CARD).is_file():
        raise InputError(f"{folder}: is no kit. Give one of the folders that `pflfe provision` wrote.")
    card = read_json(folder / _CARD)
    if bool(card["site"]) != of_a_site:
        wanted = "a site's kit, sites/NAME" if of_a_site else "the kit named coordinator"
        raise InputError(f"{folder}: is the wrong kit for this command. Give {wanted}.")
    kit = Kit(folder.resolve(), Federation(**card["federation"]), card["site"])
    kit.days_left()
    return kit


def read_federation(path: Path) -> Federation:
    content = read_yaml(path)
    with about(path):
        return build(Federation, content)


def provision(federation: Federation, out: Path) -> None:
    """The key that signed the certificates is thrown away, so nobody can add a party later."""
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out}: is not empty, and new kits would not work with earlier ones. Choose another folder.")
    with atomic(out.resolve()) as kits:
        kits.mkdir(mode=0o700)
        with tempfile.TemporaryDirectory(dir=kits) as scratch:
            made = _run_provisioner(federation, Path(scratch))
            _install(made / "server", kits / "coordinator", "server", federation, None)
            (made / Kit.ADMIN).rename(kits / "coordinator/admin")
            for site in federation.sites:
                _install(made / site, kits / "sites" / site, "client", federation, site)


def _run_provisioner(federation: Federation, scratch: Path) -> Path:
    from nvflare.lighter.impl.cert import CertBuilder
    from nvflare.lighter.impl.signature import SignatureBuilder
    from nvflare.lighter.impl.static_file import StaticFileBuilder
    from nvflare.lighter.impl.workspace import WorkspaceBuilder
    from nvflare.lighter.provision import prepare_project
    from nvflare.lighter.provisioner import Provisioner

    server = {"default_host": federation.server, "host_names": [federation.server], "fed_learn_port": federation.port}
    parties: list[dict[str, Any]] = [
        {"name": "server", "type": "server", **server},
        {"name": Kit.ADMIN, "type": "admin", "role": "lead"},
        *({"name": site, "type": "client"} for site in federation.sites),
    ]
    project = {
        "api_version": 3,
        "name": "pflfe",
        "participants": [{**each, "org": Kit.ORGANISATION} for each in parties],
    }
    builders = [
        WorkspaceBuilder(["master_template.yml"]),
        StaticFileBuilder("config"),
        CertBuilder(),
        SignatureBuilder(),
    ]
    with contextlib.redirect_stdout(io.StringIO()) as said:
        Provisioner(str(scratch), builders).provision(prepare_project(project))
    made = scratch / "pflfe" / "prod_00"
    if not made.is_dir():
        raise InputError(f"NVFlare could not write the kits ({last_line(Exception(said.getvalue()))}).")
    return made


def _install(made: Path, kit: Path, role: str, federation: Federation, site: str | None) -> None:
    kit.mkdir(mode=0o700, parents=True)
    local = made.rename(kit / role) / "local"
    resources: dict[str, Any] = json.loads((local / "resources.json.default").read_text())
    components = {each["id"]: each for each in resources["components"] if "log_" not in each["id"]}
    if role == "server":  # by default these lie in the system's temporary folder
        resources["snapshot_persistor"]["args"]["storage"]["args"]["root_dir"] = "{WORKSPACE}/snapshots"
        components["job_manager"]["args"]["uri_root"] = "{WORKSPACE}/jobs"
    resources |= {
        "class_allow_list": [_ADAPTERS[role]],
        "allow_log_streaming": False,  # it would send a site's tracebacks, file names included
        "components": list(components.values()),
    }
    (local / "resources.json").write_text(json.dumps(resources, indent=1))
    (local / "authorization.json").write_text(json.dumps({"format_version": "1.0", "permissions": {"lead": _RIGHTS}}))
    write_json(kit / _CARD, {"federation": vars(federation), "site": site})
