"""Choose how the intensities of each channel of a volume are normalised."""

from pflfe.planning.figures import Plan
from pflfe.planning.measuring import modalities

_NARROWEST_HU, _ANY_TISSUE = 100, (-1000.0, 1000.0)
_WASHED_OUT = 0.25  # a class whose range of HU fills less of a window than this gets a narrower window
_MOST_WINDOWS = 3


def choose_greys(plan: Plan) -> int:
    """Choose CT windows or standardisation, and return the number of channels that the network is given."""
    kinds = modalities(plan.task)
    ct = [n for n, kind in enumerate(kinds, 1) if kind == "CT" or (not kind and plan.mean(f"air {n}") > 0.5)]
    if ct:
        windows = plan.choose("window_hu", _windows(plan), "CT: each class and what lies beside it fill a window.")
    else:
        windows = plan.choose("window_hu", None, "The greys have no unit, so each scan is standardised in its body.")
    reason = "CT by the task, or else by its air. Any other is standardised in the body." if windows else "None is CT."
    ct = plan.choose("ct_channels", (ct or [1]) if windows else [], reason)
    coil = not windows and set(kinds) <= {None, "MR"}
    plan.choose("coil_shading", coil, "MR: training shades the images as coils do." if coil else "There is no coil.")
    several = coil and len(kinds) > 1
    reason = "Hospitals suppress fat in different sequences." if several else "It needs several MR sequences."
    plan.choose("fat_suppression", several, reason)
    return len(kinds) + len(ct) * (len(windows) // 2 - 1) if windows else len(kinds)


def _windows(plan: Plan) -> list[int]:
    """Choose CT windows. The first covers every class, and each next one those with little contrast in the last."""
    lows, highs = plan.of_classes("grey low"), plan.of_classes("grey high")
    ranges = [(lows[name].mean, highs[name].mean) for name in lows.keys() & highs.keys()] or [_ANY_TISSUE]
    windows: list[int] = []
    while ranges and len(windows) < 2 * _MOST_WINDOWS:
        low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
        reach = 0.75 * max(high - low, _NARROWEST_HU)
        if windows and 4 * reach > windows[-1] - windows[-2]:  # this window would be over half as wide as the last
            ranges.remove(max(sorted(ranges), key=lambda own: abs(sum(own) - low - high) + own[1] - own[0]))
            continue
        windows += [int(round((low + high) / 2 + way * reach, -1)) for way in (-1, 1)]
        ranges = [own for own in ranges if own[1] - own[0] < _WASHED_OUT * 2 * reach]
    return windows
