"""The table of docs/speed.md, from speed.json."""

from collections.abc import Iterator
from typing import Any


def _shown(figure: dict[str, float], form: str = ".2f", unit: str = "") -> str:
    return f"{figure['median']:{form}}{unit} ({figure['least']:{form}} to {figure['most']:{form}})"


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _throughput(part: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    for key, name in (("grayscale_384", "384 grayscale"), ("rgb_256", "256 RGB")):
        found = part[key]
        rates = f"{found['ours']['median']:.1f} against {found['baseline']['median']:.1f} images/s"
        target = f"2.2, {_verdict(found['speedup']['median'] >= 2.2)}" if key == "grayscale_384" else ""
        yield f"Training speed-up, MONAI's UNet, {name}", f"{_shown(found['speedup'])}: {rates}", target


def _time_to_dice(part: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    ours = part["ours"]["seconds"]
    for name, race in part.items():
        ratio, rounds = race["seconds"] / ours, len(race["dice_by_round"])
        text = f"{race['seconds']:.0f} s, {rounds} rounds" + ("" if name == "ours" else f": {ratio:.1f} times ours")
        text = text if race["reached"] else f"Not reached (best {max(race['dice_by_round']):.2f}) in {text}"
        verdict = (
            _verdict(part["ours"]["reached"] and ratio >= 10) if race["reached"] or ratio >= 10 else "**not shown**"
        )
        yield (
            f"Time to validation Dice 0.80, {name.replace('_', ' at ')}",
            text,
            f"10 times, {verdict}" if "384" in name else "",
        )


def _anatomy(part: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    share, rates = part["step_share_of_matrix"], (part[key]["median"] for key in ("step_gflops", "matrix_gflops"))
    text = "{}: {:.0f} of {:.0f} GFLOP/s".format(_shown(share, ".0%"), *rates)
    yield "Arithmetic rate of a step over a matrix product's", text, f"70%, {_verdict(share['median'] >= 0.7)}"
    for key, name in (("fedavg", "FedAvg"), ("pflfe", "pFLFE")):
        share = part[f"{key}_share_outside_steps"]
        yield (
            f"Share of a {name} round outside its steps",
            _shown(share, ".1%"),
            f"10%, {_verdict(share['median'] < 0.1)}",
        )
    ratio, expected = part["pflfe_over_fedavg_time"], part["pflfe_over_fedavg_arithmetic"]
    verdict = _verdict(abs(ratio["median"] / expected - 1) <= 0.1)
    yield (
        "Time of a pFLFE round over a FedAvg round",
        f"{_shown(ratio)}; arithmetic {expected:.2f}",
        f"within 10%, {verdict}",
    )


def _inference(part: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    names = {
        "mask": ("Series to a written mask, model loaded", 1.5),
        "all_results": ("Series to all results, model loaded", 3),
        "cold_beyond_import_monai": ("All results from a cold start, beyond `import monai`", 3),
    }
    for key, (name, limit) in names.items():
        for preset, label in (("cpu", "cpu preset"), ("train", "384 recipe")):
            figure = part[preset][key]
            yield f"{name}, {label}", _shown(figure, unit=" s"), f"{limit} s, {_verdict(figure['median'] < limit)}"
    yield "`pflfe --help`", _shown(part["help"], unit=" s"), f"0.5 s, {_verdict(part['help']['median'] < 0.5)}"
    for name, figure in part["forward_20_slices_384"].items():
        yield f"Forward pass over 20 slices at 384, {name}", _shown(figure, unit=" s"), ""
    text = "{returned} back in {seconds} s; {early_mb} MB after the first five, {last_mb} MB at the end"
    yield "50 such studies sent to `pflfe serve` at once, cpu preset", text.format(**part["crowd"]), "all, level memory"


def _preparation(part: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    text = ", then ".join("{seconds} s and {peak_megabytes} MB".format(**figures) for figures in part.values())
    yield "Preparing 50 volumes of 192 x 192 x 20, then 500", text, "in proportion, level memory"


def _scaling(part: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    for name, keys in (
        ("4 sites, then 40", ("4_sites", "40_sites")),
        ("Ten times the slices", ("slices_1x", "slices_10x")),
    ):
        text = ", then ".join(
            "{round_seconds_per_site:.2f} s and {peak_megabytes} MB".format(**part[key]) for key in keys
        )
        yield f"{name}: a round per site, and peak memory", text, "level"


def markdown(results: dict[str, Any]) -> str:
    parts = (_throughput, _time_to_dice, _anatomy, _inference, _scaling, _preparation)
    rows = [row for part in parts if (name := part.__name__[1:]) in results for row in part(results[name])]
    lines = [
        "| Figure | Median (least to most) | Target |",
        "|---|---|---|",
        *(f"| {' | '.join(row)} |" for row in rows),
    ]
    return "\n".join([*lines, "", f"Measured on {results['hardware']}.", ""])
