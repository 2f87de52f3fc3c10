"""`pflfe server`: keep NVFlare's server running. It holds no state that a restart would lose."""

import time
from contextlib import suppress

from data_prep.errors import InputError
from data_prep.storage import exclusive, remove
from pflfe.flare.kits import Kit
from pflfe.flare.processes import running


def run_server(kit: Kit) -> None:
    with exclusive(kit.folder), running(kit) as process:
        remove(kit.mailbox)
        print(f"Starting the server at {kit.address}. Its certificate lasts {kit.days_left()} more days.", flush=True)
        while process.poll() is None:
            time.sleep(0.5)
            with suppress(OSError):
                kit.reach()
                print(f"Ready for {', '.join(kit.federation.sites)}. Stop with Ctrl-C.", flush=True)
                process.wait()
    raise InputError(f"The server stopped. Is port {kit.federation.port} free? See {kit.log}.")
