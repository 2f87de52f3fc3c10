"""A whole run on one machine, on either engine."""

from pathlib import Path
from typing import Any

from pflfe.config import Config
from pflfe.exits import require_extra
from pflfe.runs import training
from pflfe.runs.assembly import choose_sites, read_settings
from pflfe.runs.folder import RunFolder
from pflfe.runs.run import Run


def train(config: Config, data_dir: Path, run_dir: Path, *, federated_in: Path | None = None) -> dict[str, Any]:
    """Returns the content of metrics.json. `federated_in` is a finished run that differs in fine-tuning alone."""
    data = choose_sites(data_dir, read_settings(config)[0])
    run = Run(config, data, run_dir, [site.name for site in data], RunFolder(federated_in or run_dir).checkpoints)
    if run.settings.engine == "local":
        return training.train(run)
    require_extra("nvflare", "nvflare")
    from pflfe.flare.one_machine import play_on_nvflare

    return training.train(run, play_on_nvflare)
