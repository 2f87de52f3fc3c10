import io
import json
import uuid
import zipfile

import pytest
from nvflare.private.admin_defs import Message
from nvflare.private.defs import RequestHeader

from pflfe.flare.client_requests import SITE_CONFIG, _is_ours, site_config
from tests.support import python

# NVFlare's client, started as `pflfe join` starts it, up to the point where it would connect.
LIST = """
import runpy, sys, threading
run = runpy.run_module
def report(*_, **__):
    from nvflare.private.fed.app.deployer.base_client_deployer import BaseClientDeployer
    from nvflare.private.fed.client import command_agent, fed_client_base
    print(*sorted(topic for each in BaseClientDeployer().req_processors for topic in each.get_topics()))
    print(*sorted(each.get_command_name() for each in command_agent.CommandAgent(None).commands))
    print(fed_client_base.NetAgent.__module__)
runpy.run_module, threading.Thread.start = report, lambda self: None
sys.argv = ["launch", "nvflare.private.fed.app.client.client_train", "-m", "nowhere"]
run("pflfe.flare.launch", run_name="__main__")
"""


def test_a_hospitals_client_answers_only_these_requests():
    done = python("-c", LIST)
    assert [line.split() for line in done.stdout.splitlines()] == [
        [
            "scheduler.cancel_resource",
            "scheduler.check_resource",
            "train.abort",
            "train.check_status",
            "train.deploy",
            "train.notify_job_status",
            "train.start_job",
        ],
        ["abort", "check_status", "shutdown"],
        ["pflfe.flare.client_requests"],
    ], done.stderr


@pytest.mark.parametrize(
    ("identifier", "files", "taken"),
    [
        (uuid.uuid4(), {}, True),
        ("a --set b", {}, False),
        (uuid.uuid4(), {"custom/mine.py": 1}, False),
        (uuid.uuid4(), {SITE_CONFIG: site_config(60) | {"components": []}}, False),
        (uuid.uuid4(), {SITE_CONFIG: site_config("{HOME}")}, False),
    ],
    ids=["ours", "another name", "a further file", "a further key", "a variable"],
)
def test_it_takes_only_the_job_that_pflfe_writes(identifier, files, taken):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in ({SITE_CONFIG: site_config(60)} | files).items():
            archive.writestr(name, json.dumps(content))
    request = Message("train.deploy", packed.getvalue())
    request.set_header(RequestHeader.JOB_ID, str(identifier))
    assert _is_ours(request) == taken
