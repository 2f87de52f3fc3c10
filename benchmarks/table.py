"""The tables of docs/speed.md, from speed.json."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from benchmarks.time_to_dice import TARGET

Rows = Iterator[tuple[str, ...]]


def _shown(figure: dict[str, float], form: str = ".2f", unit: str = "") -> str:
    return f"{figure['median']:{form}}{unit} ({figure['least']:{form}} to {figure['most']:{form}})"


def _throughput(part: dict[str, Any]) -> Rows:
    for task, found in part.items():
        rates = (f"{found[name]['median']:.1f}" for name in ("tutorial", "tuned", "ours"))
        yield (
            f"{task}, {found['image_size']} pixels",
            *rates,
            _shown(found["over_tutorial"]),
            _shown(found["over_tuned"]),
        )


def _time_to_dice(part: dict[str, Any]) -> Rows:
    for name, race in part.items():
        text = f"{race['seconds']:.0f} s, {len(race['dice_by_round'])} rounds"
        text += "" if name == "ours" else f": {race['seconds'] / part['ours']['seconds']:.1f} times ours"
        text = text if race["reached"] else f"Not reached (best {max(race['dice_by_round']):.3f}) in {text}"
        who = "ours" if name == "ours" else "the tuned loop with MONAI's UNet"
        yield f"Time to validation Dice {TARGET} at 384, {who}", text


def _anatomy(part: dict[str, Any]) -> Rows:
    for name, share in part["share_outside_steps"].items():
        yield f"Share of a round outside its steps: {name}", f"{share:.1%}"
    yield "Time of a pFLFE round over a FedAvg round, cpu preset", _shown(part["pflfe_over_fedavg"])


def _secure_aggregation(part: dict[str, Any]) -> Rows:
    for count, found in part.items():
        times = "{site_seconds[median]:.2f} s at a site and {server_seconds[median]:.2f} s at the server"
        sizes = "{bytes_up_over_plain[median]:.2f} times the bytes up, {bytes_down_over_plain[median]:.2f} down"
        yield (
            f"Secure aggregation of the cpu network, {count} sites in one process",
            f"{times}; {sizes}".format(**found),
        )


def _inference(part: dict[str, Any]) -> Rows:
    names = {
        "mask": "Series to a written mask, model loaded",
        "all_results": "Series to all results, model loaded",
        "cold": "`pflfe segment` from its start, imports included",
    }
    for key, name in names.items():
        for preset, label in (("cpu", "cpu preset"), ("train", "384 recipe")):
            yield f"{name}, {label}", _shown(part[preset][key], unit=" s")
    yield "`pflfe --help`", _shown(part["help"], unit=" s")
    for name, figure in part["forward_20_slices_384"].items():
        yield f"Forward pass over 20 slices at 384, {name}", _shown(figure, unit=" s")
    text = "{returned} back in {seconds} s; {early_mb} MB after the first five, {last_mb} MB at the end"
    yield "50 such studies sent to `pflfe serve` at once, cpu preset", text.format(**part["crowd"])


def _preparation(part: dict[str, Any]) -> Rows:
    text = ", then ".join("{seconds} s and {peak_megabytes} MB".format(**figures) for figures in part.values())
    yield "Preparing 50 volumes of 192 x 192 x 20, then 500", text


def _scaling(part: dict[str, Any]) -> Rows:
    for name, keys in (
        ("4 sites, then 40", ("4_sites", "40_sites")),
        ("Ten times the slices", ("slices_1x", "slices_10x")),
    ):
        text = ", then ".join(
            "{round_seconds_per_site:.2f} s and {peak_megabytes} MB".format(**part[key]) for key in keys
        )
        yield f"{name}: a round per site, and peak memory", text


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)] + [""]


def _tables(results: dict[str, Any]) -> list[str]:
    header = ("Images a second", "Tutorial", "Tuned", "Ours", "Ours over tutorial", "Ours over tuned")
    rates = _table(header, _throughput(results["throughput"])) if "throughput" in results else []
    parts = (_time_to_dice, _anatomy, _secure_aggregation, _inference, _scaling, _preparation)
    rows = [row for part in parts if (name := part.__name__[1:]) in results for row in part(results[name])]
    return rates + (_table(("Figure", "Median (least to most)"), rows) if rows else [])


def markdown(results: dict[str, Any]) -> str:
    """A part may be repeated on another machine, so each stands under the hardware that it ran on."""
    by_hardware: dict[str, dict[str, Any]] = {}
    for name, hardware in results["hardware"].items():
        by_hardware.setdefault(hardware, {})[name] = results[name]
    return "\n".join(line for name, parts in by_hardware.items() for line in (f"On {name}:", "", *_tables(parts)))
