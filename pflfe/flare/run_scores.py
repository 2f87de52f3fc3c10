"""What a hospital tells of its test cases at the end of a single run. Both halves are here."""

from collections.abc import Collection, Mapping
from statistics import fmean
from typing import Any

from pflfe.comparison.site_scores import Scored, site_scores
from pflfe.evaluation.measures import DICE, holds, present
from pflfe.evaluation.outcomes import OUTCOMES
from pflfe.evaluation.parting import parting_warnings
from pflfe.evaluation.stored import todays_cases, uncounted
from pflfe.flare.disclosures import Disclosures
from pflfe.flare.messages import Answer, BadMessage, number


def tell_score(name: str, site: Mapping[str, Any], told: Disclosures) -> Answer:
    """`site` is the hospital's part of its metrics.json. Only the cases that hold a structure have a Dice."""
    scored = [case for case in todays_cases(site) if holds(case)]
    summed = {(case["id"], target, case["group"]) for case in scored for target in present(case)}
    if not told.may_tell(DICE.key, [summed]):
        return {"withheld": True}
    run = Scored("", 0, None, todays_cases(site), uncounted=uncounted(site))
    answer: Answer = {"test_cases": len(scored), "outcomes": site_scores([run], [], [], told.may_tell).outcomes}
    if scored:
        answer |= {"dice": fmean(case["dice"] for case in scored), "parted": bool(parting_warnings({name: site}))}
    return answer


def checked_score(reply: Answer, classes: Collection[str]) -> dict[str, Any]:
    """Returns that site's part of the coordinator's metrics.json."""
    if not (outcomes := checked_outcomes(reply.get("outcomes", {}))).keys() <= set(classes):
        raise BadMessage("counts of another class")
    if not (cases := int(number(reply, "test_cases", 0, 1e6))):
        return {"dice": None, "outcomes": outcomes}
    return {"dice": number(reply, "dice", 0, 1), "test_cases": cases, "outcomes": outcomes}


def checked_outcomes(outcomes: object) -> dict[str, dict[str, float]]:
    if not isinstance(outcomes, dict) or not all(isinstance(own, dict) for own in outcomes.values()):
        raise BadMessage("no usable counts")
    return {
        target: {key: number(own, key, 0, 1e7) for key in OUTCOMES if key in own} for target, own in outcomes.items()
    }
