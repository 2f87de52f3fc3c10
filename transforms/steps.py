"""The steps that a config lists, whether ours, MONAI's or a user's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from monai.transforms import Compose, LazyTransform, MapTransform

from data_prep.errors import InputError, explained

Step = Callable[[Any], Any]


def steps_of(declared: Any) -> list[Step]:
    """List the steps in order. MONAI's OneOf and its like, which choose among their steps, stay whole."""
    declared = declared.transforms if type(declared) is Compose else declared
    if isinstance(declared, list | tuple):
        return [step for each in declared for step in steps_of(each)]
    if isinstance(declared, LazyTransform):
        declared.lazy = False
    return [] if declared is None else [declared]


def leaves(step: Step) -> list[Step]:
    return [leaf for each in step.transforms for leaf in leaves(each)] if isinstance(step, Compose) else [step]


def is_ours(step: Step) -> bool:
    return type(step).__module__.startswith("transforms.")


def is_monais(step: Step, *families: str) -> bool:
    return type(step).__module__.startswith(tuple(f"monai.transforms.{family}." for family in families))


def moves_pixels(step: Step) -> bool:
    """Tell whether a step is one of MONAI's own that move pixels."""
    return is_monais(step, "spatial", "croppad") or type(step).__name__ == "RandSmoothDeformd"


def refuse_leaving_the_label(key: str, step: Step) -> None:
    for leaf in filter(moves_pixels, leaves(step)):
        if isinstance(leaf, MapTransform) and not {"image", "label"} <= set(leaf.keys):
            raise InputError(
                f"{type(leaf).__name__} in '{key}' would move the image and its mask apart. "
                "Give it `keys: [image, label]`."
            )


@contextmanager
def running(key: str, step: Step) -> Iterator[None]:
    with explained(f"{type(step).__name__} in '{key}' failed", "Mend that step."):
        yield
