"""The three steps of secure aggregation: sites offer signed keys, send masked updates, and open the sum."""

import hashlib
import json
from collections.abc import Collection
from typing import Any

import numpy as np

from data_prep.storage import sync
from pflfe.federation.fixed_point import BYTES, check_contributors, decode, encode, from_bytes, to_bytes
from pflfe.federation.masking import KEY_BYTES, Masks, open_sum
from pflfe.flare.exchange import Exchange
from pflfe.flare.kits import Kit
from pflfe.flare.messages import BadMessage, Message, content, number
from pflfe.flare.signatures import Signer
from pflfe.site.aggregation import Reply, Tensors


def checked_offer(offer: Any) -> Message:
    if not isinstance(offer, dict):
        raise BadMessage("no key")
    signed = {key: content(offer, key) for key in ("signature", "certificate")}
    return {"key": content(offer, "key", KEY_BYTES), "weight": number(offer, "weight", 0, 1e12), **signed}


def add_up_securely(exchange: Exchange, offers: list[Message], like: Tensors) -> Reply | None:
    """The server's half. None where a site declines, as its update is already part of a sum with other sites."""
    count = sum(tensor.numel() for tensor in like.values())
    total = np.zeros(count, np.uint64)

    def add(_: str, reply: Message) -> bool:
        if not reply.get("declined"):
            np.add(total, from_bytes(content(reply, "masked", count * BYTES)), out=total)
        return not reply.get("declined")

    if not all(exchange.ask({"step": "mask", "offers": offers}, add, everyone=True).values()):
        return None
    seeds = exchange.ask({"step": "open"}, lambda _, reply: content(reply, "seed", KEY_BYTES), everyone=True)
    return decode(open_sum(total, seeds.values()), like)


class SecureSender:
    """A site's half.

    Training is repeatable, so two sums of the same updates, one with a site and one without, would show that site's.
    The kit therefore keeps, across runs, with whom each update was added up.
    """

    def __init__(self, kit: Kit, certified: Collection[str], fewest: int) -> None:
        """A sum needs `fewest` of the sites whose certificates bear the names in `certified`."""
        self._signer, self._certified, self._fewest, self._ledger = Signer(kit), set(certified), fewest, kit.sums
        self._ledger.touch()
        entries = [line.split() for line in self._ledger.read_text().splitlines()]
        self._opened = {entry[0]: entry[1] for entry in entries if len(entry) == 2}
        self._next = ""

    def begin_round(self, seed: int, shared: Tensors) -> None:
        """An update is known by what it was trained from: a GPU would not repeat it to the bit."""
        self._origin = hashlib.sha256(str(seed).encode())
        for tensor in shared.values():
            self._origin.update(tensor.cpu().numpy().tobytes())

    def offer(self, update: Reply, round_: int, stage: str) -> Message:
        self._update, self._masks, self._place, self._next = update, Masks(), [round_, stage], "mask"
        offer: Message = {"key": self._masks.public, "weight": update.weight}
        self._own = offer | {"signature": self._signer.sign(self._statement(offer))}
        self._own["certificate"] = self._signer.certificate
        return self._own

    def mask(self, message: Message) -> Message:
        self._expect("mask")
        offers = list(map(checked_offer, message["offers"]))
        weights = {
            self._signer.signed_by(self._statement(each), each["signature"], each["certificate"]): each["weight"]
            for each in offers
        }
        keys = {each["key"] for each in offers}
        if self._own not in offers or not len(offers) == len(weights) == len(keys) >= self._fewest:
            raise BadMessage("too few keys, or some twice")
        if not weights.keys() <= self._certified:
            raise BadMessage("the key of a site that is not in this job")
        check_contributors(weights.values())
        self._entry = _digest([self._origin.hexdigest(), *self._place]), _digest(sorted(weights.items()))
        if self._opened.get(self._entry[0], self._entry[1]) != self._entry[1]:
            return {"declined": True}
        masked = self._masks.hide(encode(self._update, weights.values()), keys)
        self._next = "open"
        return {"masked": to_bytes(masked), "with": sorted(weights)}

    def open(self, _: Message) -> Message:
        self._expect("open")
        with self._ledger.open("a") as ledger:
            ledger.write("\n" + " ".join(self._entry))  # the break first, as a power cut may have left half a line
        sync(self._ledger)
        self._opened[self._entry[0]] = self._entry[1]
        return {"seed": self._masks.seed}

    def _expect(self, step: str) -> None:
        expected, self._next = self._next, ""
        if step != expected:
            raise BadMessage("a step of secure aggregation out of its order")

    def _statement(self, offer: Message) -> bytes:
        return json.dumps([*self._place, offer["key"].hex(), offer["weight"]]).encode()


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
