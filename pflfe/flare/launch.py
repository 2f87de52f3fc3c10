"""Run an NVFlare module, and end it with all its children when the command that started it is gone, even by kill -9."""

import os
import runpy
import shutil
import sys
import threading
from contextlib import suppress

import psutil


def _end_with_the_pipe(workspace: str) -> None:
    while os.read(0, 1):
        pass
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    shutil.rmtree(workspace, ignore_errors=True)  # it holds a copy of the private key
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_pipe, args=(sys.argv[sys.argv.index("-m") + 1],), daemon=True).start()
    del sys.argv[0]
    if sys.argv[0].endswith("client_train"):
        from pflfe.flare.client_requests import restrict_client

        restrict_client()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
