"""Which parts of a config need trust."""

import importlib

import pytest
from monai.bundle import ComponentLocator, ConfigParser

from pflfe.catalog import BUNDLES
from pflfe.recipe import known
from pflfe.recipe.arithmetic import Values
from pflfe.recipe.resolve import load_files
from pflfe.recipe.vetting import huge_sizes, unknown_code


@pytest.mark.parametrize(
    "keys",
    [
        {"a": {"_target_": "SaveClassificationd"}},
        {"a": {"_target_": "monai.inferers.PatchInferer", "merger_cls": "their.Merger"}},
        {"a": {"_target_": "monai.transforms.LoadImaged", "reader": "their.Reader"}},
        {"a": {"_target_": "FlexibleUNet", "pretrained": "@pretrained"}, "pretrained": True},
        {"a": {"_target_": "@b"}, "b": "Compose"},
        {"a": {"_target_": "Compose", "_mode_": "@b"}, "b": "debug"},
        {"a": {"_target_": "Compose", "_requires_": "$import os"}},
        {"a": {"_target_": "os.getcwd", "_disabled_": "@b"}},
        {"a": {"_target_": "pflfe.bundle.calling_config"}},
        {"a": [{"_target_": "pflfe.bundle.trained", "key": "run"}]},
        {"a": {"_target_": "transforms.grid.np.load"}},
        {"a": {"_target_": "monai.data.Dataset"}},
        {"federation": {"_target_": "pflfe.workflow.FederatedTraining", "algorithm": "their.Algorithm"}},
        {"a": "%b"},
        {"a": "$'x.@or'"},
        {"a": "$max([1], key=@b)"},
        {"a": "$9 ** 9 ** 9"},
        {"a": "$round(1, -999999999)"},
        {"a": "$f'{@b}'"},
        {"a": "$torch"},
    ],
    ids=str,
)
def test_what_could_read_write_import_or_call_needs_trust(keys):
    assert unknown_code(keys)


def test_each_listed_name_is_the_class_that_monai_finds_under_it():
    locator = ComponentLocator()
    for package, names in known._OTHERS.items():
        for name in names:
            kind = getattr(importlib.import_module(package), name)
            assert isinstance(kind, type)
            if package.startswith("monai"):
                assert locator.get_component_module_name(name) in (None, kind.__module__), name


@pytest.mark.parametrize(
    "keys",
    [
        {"a": {"_target_": "transforms.Resize", "size": "$@b * @b"}, "b": 100},
        {"a": {"_target_": "transforms.Resize", "size": "1e5"}},
        {"a": {"_target_": "transforms.PadToSquare", "field_mm": "@b::0"}, "b": [1e6]},
        {"a": {"_target_": "Spacingd", "pixdim": [0.001, -1, -1]}},
        {"patch_size": [2000, 2000, 2000]},
        {"a": "$'a' * 9999999999"},
        {"a0": [1]} | {f"a{n + 1}": f"$@a{n} + @a{n}" for n in range(64)},
        {"a0": 9} | {f"a{n + 1}": f"$@a{n} * @a{n}" for n in range(64)},
    ],
)
def test_a_huge_size_is_found_however_it_is_written(keys):
    assert next(huge_sizes(keys), None)


@pytest.mark.parametrize("task", ["prostate", "volume", "polyp"])
def test_our_own_sizes_pass_and_our_arithmetic_is_monais(task):
    content = load_files([BUNDLES / task / "configs/train.yaml"], {"task": {"classes": [1, 2]}}).content
    assert not list(huge_sizes(content))
    network = Values(content).of("@network_def")
    for name in network.keys() - {"_target_"}:
        assert network[name] == ConfigParser(dict(content)).get_parsed_content(f"network_def::{name}")
