"""Which code this is."""

import json
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path


@cache
def commit() -> str:
    """Of a checkout, with -dirty if it has changes of its own, or of an install from git. Empty for a wheel."""
    root = Path(__file__).resolve().parents[1]
    with suppress(OSError, PackageNotFoundError):
        if (root / ".git").exists():
            asked = ["git", "describe", "--always", "--dirty", "--exclude=*"]
            return subprocess.run(asked, cwd=root, capture_output=True, text=True).stdout.strip()
        source = json.loads(distribution("pflfe").read_text("direct_url.json") or "{}")
        return str(source.get("vcs_info", {}).get("commit_id", ""))[:7]
    return ""
