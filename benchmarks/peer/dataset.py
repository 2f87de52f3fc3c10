"""Our prepared sites as one pooled data set in nnU-Net's layout."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from monai.transforms import get_largest_connected_component_mask

from data_prep.sites.datalist import PreparedSite
from data_prep.storage import write_json
from data_prep.writers import write_image

_ONE_PIECE = 0.99  # the share of a structure that its largest component must hold, on average


def write_dataset(sites: Sequence[PreparedSite], raw: Path, modality: str) -> None:
    """Write fold 0's training and test cases. A mask that left a class undrawn has its background ignored."""
    classes, masks = sites[0].classes, []
    values = {name: value for value, name in enumerate(["background", *classes])}
    for split, folder in (("training", "imagesTr"), ("test", "imagesTs")):
        for case in (case for site in sites for case in site.section(split)):
            scan, labels = case.read()
            assert labels is not None
            channels = (
                [*np.moveaxis(scan.voxels, -1, 0)] if scan.affine is None else [scan.voxels, *scan.other_channels]
            )
            for number, channel in enumerate(channels):
                path = write_image(channel, scan.affine, raw / folder, f"{case.id}_{number:04}")
            if split == "training":
                masks.append(labels)
                if not all(map(case.drew, classes)):
                    labels = np.where(labels, labels, values.setdefault("ignore", len(values))).astype(np.uint8)
                write_image(labels, scan.affine, raw / "labelsTr", case.id)
    facts = {
        "channel_names": dict.fromkeys(range(len(channels)), modality),
        "labels": values,
        "numTraining": len(masks),
        "file_ending": "".join(path.suffixes),
        "in_one_piece": in_one_piece(masks, len(classes)),
    }
    write_json(raw / "dataset.json", facts)


def in_one_piece(masks: Sequence[np.ndarray], classes: int) -> list[list[int]]:
    """Find the sets of values that experts draw as one piece, among the whole foreground and each class.

    nnU-Net tries the same sets in its cross-validation, for which there is no time here.
    """
    sets = dict.fromkeys([tuple(range(1, classes + 1)), *((value,) for value in range(1, classes + 1))])

    def share(values: Sequence[int]) -> float:
        drawn = (region for mask in masks if (region := np.isin(mask, values)).any())
        return float(np.mean([get_largest_connected_component_mask(region).sum() / region.sum() for region in drawn]))

    return [list(values) for values in sets if share(values) >= _ONE_PIECE]


def keep_largest(labels: np.ndarray, sets: Sequence[Sequence[int]]) -> np.ndarray:
    for values in sets:
        region = np.isin(labels, values)
        labels = np.where(region & ~get_largest_connected_component_mask(region), 0, labels)
    return labels
