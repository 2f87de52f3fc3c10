"""The tables of docs/speed.md, from speed.json."""

from collections.abc import Iterator
from typing import Any

from pflfe.comparison.markup import markdown_table

Rows = Iterator[tuple[str, str]]
_COST = "{seconds:.0f} s and {peak_megabytes} MB"


def _shown(figure: dict[str, float]) -> str:
    return "{median:.2f} ({least:.2f} to {most:.2f})".format(**figure)


def _whole_run(part: dict[str, Any]) -> Rows:
    text = "{minutes} minutes of one core, {share_outside_steps:.0%} of them outside the steps"
    for task, cost in part.items():
        yield f"pflfe train {task} --preset cpu, real data", text.format(**cost)


def _throughput(part: dict[str, Any]) -> Rows:
    text = (
        "{ours[median]:.1f}, against {tutorial[median]:.1f} in the plain loop and {tuned[median]:.1f} in the tuned one"
    )
    for task, found in part.items():
        yield f"Training images a second, {task}", f"{text.format(**found)}: {_shown(found['over_tuned'])} times that"


def _inference(part: dict[str, Any]) -> Rows:
    for key, name, other in (
        ("service", "A series of 384 x 384 x 20 to all results in pflfe serve", "in release 0.4.1"),
        ("cold", "The same in pflfe segment, from a cold start", "for a bare import monai"),
        ("frames", "Each further polyp frame in pflfe segment, cpu preset", "in release 0.4.1"),
    ):
        times = "{ours[median]:.2f} s, against {theirs[median]:.2f} s".format(**part[key])
        yield name, f"{times} {other}: {_shown(part[key]['ratio'])} times"
    text = "{returned} back in {seconds} s; {early_mb} MB after the first five, {last_mb} MB at the end"
    yield "50 such studies sent to the DICOM node at once", text.format(**part["crowd"])


def _secure_aggregation(part: dict[str, Any]) -> Rows:
    times = "{site_seconds[median]:.2f} s at a site and {server_seconds[median]:.2f} s at the server"
    sizes = "{bytes_up_over_plain[median]:.2f} times the bytes up, {bytes_down_over_plain[median]:.2f} down"
    for count, found in part.items():
        yield f"Secure aggregation of one round, {count} sites", f"{times}; {sizes}".format(**found)


def _scaling(part: dict[str, Any]) -> Rows:
    for key, cost in part.items():
        name = "A run of two rounds: 2 sites of 5 patients" if key == "base" else f"With ten times the {key}"
        yield name, _COST.format(**cost)


def _preparation(part: dict[str, Any]) -> Rows:
    text = ", then ".join(_COST.format(**figures) for figures in part.values())
    yield "Preparing 50 volumes of 192 x 192 x 20, then 500", text


def _limits(part: dict[str, Any]) -> Rows:
    for kind, cost in part["largest"].items():
        name = f"Segmenting the largest volume, 1024 x 1024 x 512, from {kind}, cpu preset"
        yield name, _COST.format(**cost)
    for name, costs in part.get("classes", {}).items():
        peaks = (costs[command]["peak_megabytes"] for command in ("train", "segment"))
        yield f"A tiny run with {name}, then segmenting with it", "{} MB, then {} MB".format(*peaks)
    yield "Listing 800 patients' folders, then 8,000", "{} s, then {} s".format(*part["listing"].values())


def _worklist(part: dict[str, Any]) -> Rows:
    slowest = max(clock for clock, _ in part["requests"].values())
    yield f"A page, a search or a filter of a worklist of {part['scans']:,} scans", f"At most {slowest:.2f} s"
    yield "Starting the service on them", f"{part['longer_start'][0]:.1f} s more than on none"


def markdown(results: dict[str, Any]) -> str:
    """A part may be repeated on another machine, so each stands under the hardware that it ran on."""
    rows: dict[str, list[tuple[str, str]]] = {}
    for part in (_whole_run, _throughput, _inference, _secure_aggregation, _scaling, _preparation, _limits, _worklist):
        if (name := part.__name__[1:]) in results:
            rows.setdefault(results["hardware"][name], []).extend(part(results[name]))
    return "\n".join(markdown_table([[f"On {hardware}", ""], *own]) + "\n" for hardware, own in rows.items())
