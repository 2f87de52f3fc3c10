"""Which classes a site drew, and which each of its cases. A class that was not drawn is unknown, and not absent."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from data_prep.sites.convert import CaseRecord
from data_prep.task import Task

Told = Sequence[str] | None  # by the table or the site


def drawn_classes(task: Task, cases: Sequence[tuple[CaseRecord, Told]]) -> tuple[list[list[str]], list[str]]:
    """For each labelled case, and a warning for each guess."""
    found = [
        [name for name, size in zip(task.class_names, record.sizes or (), strict=True) if size] for record, _ in cases
    ]
    of_the_site = task.with_outer({name for own in found for name in own}) or task.class_names
    drawn, guessed_absent, guessed_undrawn = [], Counter[str](), Counter[str]()
    for (record, told), held in zip(cases, found, strict=True):
        own = task.with_wholes(told) if told else of_the_site
        for target in task.classes:
            unnamed = record.named is not None and target.name not in record.named
            absent = target.name not in held and record.named is None
            if (unnamed and (target.always or not told)) or (absent and target.always and held and not told):
                own = [name for name in own if name != target.name]
            if not told and (unnamed or absent):
                (guessed_absent if target.name in own else guessed_undrawn)[target.name] += 1
        drawn.append(own or list(record.named or task.class_names))
    remedy = "To say which classes were drawn, set 'drawn' in site.yaml or cases.csv."
    warnings = [
        f"{count} of {len(cases)} mask(s) hold no {name}, which counts as {meaning} there. {remedy}"
        for meaning, counts in (("not drawn", guessed_undrawn), ("absent", guessed_absent))
        for name, count in counts.items()
    ]
    sizes = np.array([record.sizes for record, told in cases if not told]).reshape(-1, len(task.classes))
    for own_sizes, target in zip(sizes.T, task.classes, strict=True):
        if target.inside and own_sizes.any() and np.array_equal(own_sizes, sizes[:, task.label_of(target.inside) - 1]):
            warnings.append(
                f"The {target.inside} is nowhere more than its {target.name}, and counts as drawn. {remedy}"
            )
    return drawn, warnings if len(task.classes) > 1 else []
