"""What secure aggregation costs a stage, with all parties in one process and so without the network."""

from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import Federation, seconds, spread
from pflfe.flare.exchange import Exchange
from pflfe.flare.kits import Parties, open_kit
from pflfe.flare.messages import Answer, Request, pack, size
from pflfe.flare.provisioning import provision
from pflfe.flare.secure_sum import SecureSender, add_up_securely
from pflfe.runs.secret import SiteSecret
from pflfe.site.aggregation import Reply, Tensors


def measure(data: Path, scratch: Path, repeats: int) -> dict[str, Any]:
    federation = Federation.on_phantoms("prostate", "cpu", data, scratch)
    tensors = federation.sites[0].tensors(federation.algorithm.shared(federation.sites[0]))
    names = [f"site-{number}" for number in range(40)]
    provision(Parties("localhost", names), scratch / "kits")
    kits = {name: open_kit(scratch / "kits/sites" / name, of_a_site=True) for name in names}
    results = {}
    for count in (4, 40):
        senders = {
            name: SecureSender(kits[name], SiteSecret(scratch, name), "", names, count) for name in names[:count]
        }
        trials = [_stage(senders, tensors, count * repeats + number) for number in range(repeats)]
        results[str(count)] = {key: spread([trial[key] for trial in trials]) for key in trials[0]}
    return results


def _stage(senders: dict[str, SecureSender], tensors: Tensors, number: int) -> dict[str, float]:
    spent = dict.fromkeys(senders, 0.0)
    replies: dict[str, Answer] = {}

    def answer(name: str, message: Request) -> None:
        if message["step"] == "stage":
            senders[name].begin_stage(number, "supervise", tensors)
            replies[name] = {"offer": senders[name].offer(Reply(name, tensors, 1.0))}
        else:
            replies[name] = getattr(senders[name], message["step"])(message)

    def send(message: Request, *_: object) -> dict[str, Answer]:
        for name in senders:
            spent[name] += seconds(partial(answer, name, message))
        return dict(replies)

    def stage() -> None:
        offers = exchange.ask({"step": "stage"}, lambda _, reply: reply["offer"])
        add_up_securely(exchange, [*offers.values()], tensors)

    exchange, plain = Exchange(send, senders, len(senders)), size(pack(tensors))
    whole = seconds(stage)
    return {
        "site_seconds": max(spent.values()),
        "server_seconds": whole - sum(spent.values()),
        "bytes_up_over_plain": exchange.costs["bytes_up"] / plain,
        "bytes_down_over_plain": 1 + exchange.costs["bytes_down"] / plain,
    }
