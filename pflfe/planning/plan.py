"""Fill a config's open keys from the sites' fingerprints, and say why."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import partial

import yaml

from data_prep.errors import InputError
from data_prep.sites.datalist import PreparedSite
from data_prep.sites.fingerprint import Fingerprint, by_patient, planning_cases, summed_up
from data_prep.task import Task
from pflfe.planning.budget import Machines, choose_budget, memory_figure
from pflfe.planning.figures import Plan, pooled
from pflfe.planning.measuring import plan_figures
from pflfe.planning.pictures import plan_pictures
from pflfe.planning.volumes import plan_volumes
from pflfe.recipe.build import Recipe
from pflfe.recipe.content import OPEN
from pflfe.recipe.schema import PLANNED, Settings, keys_with

FEWEST_PATIENTS = 5  # the same default as in a survey
FILE = "plan.yaml"


def fingerprint(site: PreparedSite, task: Task, fewest: int) -> Fingerprint:
    return summed_up(by_patient(site, planning_cases(site), partial(plan_figures, task=task)), fewest)


def site_fingerprint(site: PreparedSite, settings: Settings, fewest: int = FEWEST_PATIENTS) -> Fingerprint:
    return fingerprint(site, settings.task, fewest) | memory_figure(settings)


def plan_here(config: Recipe, sites: Sequence[PreparedSite]) -> Plan:
    """Plan as hospitals would. Sites with very few patients are measured only if no site has enough of them."""
    settings = config.settings
    fingerprints = [site_fingerprint(site, settings) for site in sites]
    if not any(name.startswith("size") for each in fingerprints for name in each):
        fingerprints = [site_fingerprint(site, settings, 1) for site in sites]
    return make_plan(config, fingerprints)


def make_plan(config: Recipe, fingerprints: Sequence[Fingerprint]) -> Plan:
    figures = pooled(fingerprints)
    if not any(name.startswith("size") for name in figures):
        raise InputError(
            "No site has sent figures of its masks, so no plan can be made. A site needs as many training patients "
            f"with masks as its --survey_patients. Lower that, or give the {FILE} of an earlier run as --preset."
        )
    given = {
        key: config.get(key) for key in keys_with(PLANNED) if key in config.content and key not in config.content[OPEN]
    }
    plan = Plan(config.settings.task, figures, given)
    choose_budget(plan, machines := Machines.of(fingerprints))
    (plan_pictures if plan.task.kind == "picture" else plan_volumes)(plan, machines)
    machines.refuse_too_small(plan)
    return plan


def print_plan(plan: Plan) -> None:
    print(f"The plan, from {plan.patients} training patients. A key that you give takes the place of its choice.")
    lines = {f"{key}: {json.dumps(value)}".replace('"', ""): plan.reasons[key] for key, value in plan.values.items()}
    width = min(max(map(len, lines)), 32)
    for choice, reason in lines.items():
        print(f"  {choice:{width}}  # {reason}")
    print(f"A site needs up to {math.ceil(10 * plan.memory_gb) / 10:g} GB of memory.", flush=True)


def plan_text(content: Mapping[str, object]) -> str:
    """Write the planned keys as a preset in YAML. The text is empty for a bundle that is not planned."""
    if "keep_largest" not in content:
        return ""
    keys = {key: content[key] for key in (*keys_with(PLANNED), "cpu_bfloat16") if key in content}
    heading = "# What this run was planned with. To train otherwise, edit a copy and give it as --preset.\n"
    heading += "# Delete from the copy the keys that should be planned again around your change.\n"
    return heading + yaml.safe_dump(keys, sort_keys=False, default_flow_style=None)


def outside_the_plan(config: Recipe, site: PreparedSite) -> list[str]:
    """Warn where a site's spacings or extents lie outside the range for which a model was planned."""
    if not (usual := config.content.get("usual_scans")):
        return []
    own, warnings = pooled([site_fingerprint(site, config.settings, 1)]), []
    names = [(kind, axis) for kind in ("spacing", "extent") for axis in range(3)]
    for (kind, axis), low, high in zip(names, usual[::2], usual[1::2], strict=True):
        if (figure := own.get(f"{kind} {axis}")) and not low <= figure.usual() <= high:
            way = ("from foot to head", "from front to back", "from side to side")[axis]
            warnings.append(
                f"{site.name}: its scans' {kind} {way} is {figure.usual():.3g} mm, and the model was planned for "
                f"{low:g} to {high:g}. It may do poorly here."
            )
    return warnings
