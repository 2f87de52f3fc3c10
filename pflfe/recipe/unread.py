"""Refuse a key that the user gives if nothing would read it."""

import re
from collections.abc import Collection

from data_prep.errors import InputError
from data_prep.schema import types_of
from pflfe.algorithms import ALGORITHMS, find_algorithm
from pflfe.catalog import is_model
from pflfe.console import print_problems
from pflfe.recipe.build import Recipe
from pflfe.recipe.content import OPEN, STEERING, Keys, extract, top_key, without
from pflfe.recipe.schema import FINE_TUNED, LISTED, Choices, Settings, Sizes, algorithm_keys, algorithm_of, keys_of

# The last two make any recipe tiny, also one whose own components leave them unread.
_ALWAYS_READ = (*STEERING, "imports", "dataset_dir", "output_dir", "mirror", "usual_scans", "image_size", "widths")
_INSTEAD = {
    "two_looks": "Here 'closer_look' decides that, and `--closer_look null` gives one look",
    "search_mm": "Here 'closer_look' decides that",
    **dict.fromkeys(
        ("flips", "turn_degrees", "coil_shading", "fat_suppression", "pasted"), "Here 'augmentation' decides that"
    ),
    **dict.fromkeys(
        ("plane", "crop_to_body", "field_mm", "slice_mm", "window_hu", "ct_channels", "shading_mm"),
        "Here 'preprocessing' decides that",
    ),
    "keep_largest": "Here 'postprocessing' decides that",
    **dict.fromkeys(("plausible_ml", "lesions"), "Here 'measurements' decides that"),
    **dict.fromkeys(("step_gigamacs", "total_steps"), "It is the budget of a plan, and here none is made"),
}


def refuse_unread(recipe: Recipe, algorithms: Collection[str] = ()) -> None:
    """Refuse a key that the user gave, or that their bundle states, if nothing that runs would read it.

    `algorithms` are all that may run with this recipe, where those are more than its own.
    """
    content, name = recipe.content, recipe.settings.algorithm
    kinds = [algorithm_of(content), *map(find_algorithm, algorithms)]
    own = {key for kind in kinds for key in types_of(kind)}
    of_others = algorithm_keys().keys() - own
    planned = {key for layer in recipe._layers for key in layer.keys.get(OPEN, ())}
    roots = {*_ALWAYS_READ, "federation", *keys_of(Settings, *kinds), *planned}
    running = {**content, "federation": without(content["federation"], of_others)}
    read = extract(running, roots).keys()
    given = recipe.keys_from("given")
    stated = set() if is_model(recipe.root) else keys_of(Choices) & recipe.keys_from("bundle").keys()
    unread = {*map(top_key, given), *stated} & (content.keys() - read)
    unread -= {key for key in LISTED if content.get(key) is None} - of_others  # a begun run lists these as null
    unread |= _arguments(given) & (of_others | keys_of(Sizes))
    for key in sorted(unread):
        raise InputError(f"Nothing reads '{key}'. {_remedy(key, content, ', '.join(algorithms) or name, of_others)}.")
    # With ALGORITHMS a job chooses, and may ask for epochs.
    tunes = algorithms is ALGORITHMS or any(each.endswith((FINE_TUNED, "fine_tune")) for each in algorithms)
    if given.get("finetune_learning_rate") is not None and not (tunes or recipe.settings.finetune_epochs):
        remedy = "Leave it out, or choose an algorithm such as fedavg_ft"
        raise InputError(f"Nothing reads 'finetune_learning_rate', as nothing is fine-tuned. {remedy}.")
    idle = sorted({"image_size", "widths"} & given.keys() - extract(running, ["federation"]).keys())
    print_problems("warning", [f"'{key}' has no effect, as no component that runs refers to it." for key in idle])


def _arguments(given: Keys) -> set[str]:
    """Name the arguments of `federation` that are given a value, one by one or in the whole map."""
    steps = [re.split("::|#", str(key).lstrip("+")) for key in given]
    whole = given.get("federation", {}) | given.get("+federation", {})
    in_the_map = {name for name, value in whole.items() if value not in (None, f"@{name}")}
    return in_the_map | {each[1] for each in steps if each[0] == "federation" and each[1:]}


def _remedy(key: str, content: Keys, algorithms: str, of_others: set[str]) -> str:
    def reads(kind: type) -> bool:
        listed = [content["federation"].get(name) for name in types_of(kind)]
        return key in of_others & types_of(kind).keys() or key in extract({**content, "listed": listed}, ["listed"])

    if readers := [name for name, kind in ALGORITHMS.items() if reads(kind)]:
        return f"It is for {' and '.join(readers)}, and not for {algorithms}. Leave it out, or choose that algorithm"
    if key in LISTED:
        return f"Leave it out, or list it under 'federation', as `{key}: \"@{key}\"`"
    return f"{_INSTEAD.get(key, 'No component that runs refers to it')}. Leave it out"
