"""What only configs of release 0.2 and earlier need. They list the components, and no workflow that joins them."""

from typing import Any

_TRAINING: dict[str, Any] = {
    "dataset_dir": None,
    "output_dir": None,
    "decay_power": 0.9,
    "schedule": {"_target_": "pflfe.networks.PolynomialDecay", "power": "@decay_power"},
    "projector_width": 512,
    "projector": {"_target_": "pflfe.networks.Projector", "hidden": "@projector_width"},
    "enhancement_loss": {"_target_": "pflfe.networks.CosineDistance"},
    "aggregator": {"_target_": "pflfe.site.WeightedMean"},
    "handlers": [],
    "federation": {
        "_target_": "pflfe.workflow.FederatedTraining",
        "network": "@network_def",
        "config": {"_target_": "pflfe.bundle.calling_config"},
    },
}


def upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """A training config, with what its release did without being told. Today's comes back as it is."""
    if "federation" in content:
        return content
    content = content | {key: value for key, value in _TRAINING.items() if key not in content}
    if isinstance(inferer := content.get("inferer"), dict) and inferer.get("_target_") == "pflfe.networks.SliceInferer":
        content["inferer"] = inferer | {"_target_": "pflfe.networks.NeighbourInferer"}
    if isinstance(network := content.get("network_def"), dict) and network.get("in_channels") == "$2 * @neighbours + 1":
        content["network_def"] = network | {"in_channels": '$(2 * @neighbours + 1) * len(@task.get("channels") or [1])'}
    return content


def without_old_claim(description: str) -> str:
    """The source bundles said this, whichever algorithm ran."""
    return description.replace(", with a shared encoder and a decoder for each site", "")
