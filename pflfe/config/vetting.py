"""A config is code. This lets pass one that only does arithmetic, and builds our own and MONAI's known components."""

import ast
import importlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pflfe.config.migrate import TRAINED

_OURS = ("transforms", "pflfe.networks", "pflfe.site", "pflfe.clinic.measures", "pflfe.clinic.trust")
# By the package that offers a class, the modules that it may come from. None of them reads, writes or imports.
_KNOWN = {
    "monai.transforms": r"monai\.transforms\.(compose|(intensity|spatial|croppad|post|smooth_field)\.\w+)",
    "monai.networks.nets": r"monai\.networks\.nets\.(unet|basic_unet\w*|dynunet|segresnet\w*|attentionunet|vnet|"
    r"unetr|swin_unetr|highresnet|mednext|flexible_unet)",
    "monai.inferers": r"monai\.inferers\.inferer",
    "monai.losses": r"monai\.losses\.(dice|focal_loss|tversky|ds_loss|hausdorff_loss|cldice)",
    "torch.optim": r"torch\.optim\.\w+",
}
_HARMLESS = ("monai.data.Dataset", "pflfe.bundle.calling_config", TRAINED)
# These read and write files. They may stand only at the top, under these ids, and get their paths from the user.
_AT_THE_TOP = {
    "evaluator": r"pflfe\.workflow\.(Inference|Evaluation)",
    "federation": r"pflfe\.workflow\.FederatedTraining",
    "initialize": r"pflfe\.bundle\.check",
    "run": r"pflfe\.bundle\.(run|train|segment)",
}
_PLACES = ("bundle_root", "input", "dataset_dir", "output_dir", "start_from", "encoder_weights", "pretrained")
_OWN_PLACES = (None, False, "@input", "@bundle_root", "models/encoder.pt")
_NODES = (ast.Expression, ast.Constant, ast.Load, ast.List, ast.Tuple, ast.Subscript, ast.IfExp, ast.BoolOp, ast.BinOp)
_SIGNS = (
    ast.UnaryOp,
    ast.Compare,
    ast.boolop,
    ast.unaryop,
    ast.cmpop,
    ast.Add,
    ast.Sub,
    ast.Mult,
    ast.Div,
    ast.FloorDiv,
)
_NAMES = ("_", "len", "min", "max", "bool", "int", "float", "round")


def unknown_code(content: Mapping[str, Any]) -> str | None:
    """The first thing in it that would need trust."""
    for key, value in content.items():
        if key in _PLACES and value not in _OWN_PLACES:
            return f"the path in '{key}'"
        if (
            key in _AT_THE_TOP
            and isinstance(value, dict)
            and re.fullmatch(_AT_THE_TOP[key], str(value.get("_target_")))
        ):
            value = {name: item for name, item in value.items() if name != "_target_"}
        if found := next(_unknown(value), None):
            return found
    return "the 'algorithm'" if not re.fullmatch(r"\w*", str(content.get("algorithm", ""))) else None


def _unknown(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if "_target_" in value and not _is_known(str(value["_target_"])):
            yield f"the component {value['_target_']}"
        if value.get("_mode_", "default") not in ("default", "callable"):
            yield f"the mode {value['_mode_']}"
        yield from (f"the path in '{key}'" for key in _PLACES if value.get(key) not in (*_OWN_PLACES, f"@{key}"))
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _unknown(item)
    if isinstance(value, str) and (value.startswith("%") or (value.startswith("$") and not _is_arithmetic(value[1:]))):
        yield f"the expression {value}"


def _is_known(target: str) -> bool:
    """Only the listed packages are imported to find out."""
    package, _, name = target.rpartition(".")
    if package in _OURS:
        return name in importlib.import_module(package).__all__
    found = {each: getattr(importlib.import_module(each), name, None) for each in _KNOWN if package in ("", each)}
    return target in _HARMLESS or any(
        isinstance(own, type) and re.fullmatch(_KNOWN[each], own.__module__) and (package or each.startswith("monai"))
        for each, own in found.items()
    )


def _is_arithmetic(expression: str) -> bool:
    """On numbers, texts and other ids. A map's `get` is the only attribute."""
    try:
        nodes = list(ast.walk(ast.parse(re.sub(r"@\w+(::\w+)*", "_", expression).strip(), mode="eval")))
    except (SyntaxError, ValueError, RecursionError):
        return False
    if any(isinstance(node, ast.Constant) and not re.fullmatch(r"[\w/.+-]*", str(node.value)) for node in nodes):
        return False
    if re.search(r"""[#\\]|["']\w*@""", expression):  # MONAI would replace a reference in a text or a comment too
        return False
    return all(
        isinstance(node, (*_NODES, *_SIGNS))
        or (isinstance(node, ast.Name) and node.id in _NAMES)
        or (isinstance(node, ast.Attribute) and node.attr == "get")
        or (
            isinstance(node, ast.Call)
            and not (isinstance(node.func, ast.Name) and node.func.id == "_")
            and isinstance(node.func, ast.Name | ast.Attribute)
        )
        for node in nodes
    )
