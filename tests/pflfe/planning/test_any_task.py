"""Phantom tasks of many kinds: the plan keeps their masks and their contrast, and a step fits its memory."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from scipy import ndimage

from data_prep.errors import InputError
from data_prep.scan import Scan
from data_prep.sites.fingerprint import summed_up
from pflfe.evaluation.metrics import dice
from pflfe.planning.measuring import plan_figures
from pflfe.planning.plan import make_plan
from pflfe.recipe.resolve import load_task, resolve
from pflfe.recipe.vetting import unknown_code
from pflfe.runs.declaration import build_federation
from tests.organs import ball
from transforms import RandomSuppression
from transforms.samples import as_sample, without_metadata

LAPTOP = {"memory": [1, 8, 0]}


@dataclass
class Phantoms:
    """`shapes` gives a patient's (label, centre, radii), and `greys` each channel's air, body and classes."""

    shape: tuple
    spacings: list
    shapes: object
    greys: tuple = ((0, 300, 500),)
    channels: tuple = ("MR",)
    classes: int = 1
    body: tuple = (0.8, 0.8, 9)

    def patient(self, rng, number):
        spacing = self.spacings[number % len(self.spacings)]
        shape = np.maximum(np.round(np.multiply(self.shape, self.spacings[0]) / spacing), 1).astype(int)
        labels, half = np.zeros(shape, np.uint8), shape * spacing / 2
        body = ball(shape, spacing, (0, 0, 0), half * self.body)
        for label, centre, radii in self.shapes(rng, number):
            labels[ball(shape, spacing, centre, radii) & body] = label
        tissue = np.where(labels > 0, labels + 1, body)
        first, *others = (
            np.float32([*greys[:2], *np.resize(greys[2:], self.classes)])[tissue]
            + rng.normal(0, 0.02 * abs(greys[2] - greys[1]), shape).astype(np.float32)
            for greys in self.greys
        )
        return Scan(first, np.diag([*spacing, 1.0]), other_channels=others), labels


def veins(rng, _):
    return [(1, (x + rng.uniform(-3, 3), rng.uniform(-40, 40), 0), (1.1, 1e3, 1.1)) for x in (-50, 0, 50)]


def scattered(rng, count, radius):
    return [(1, rng.uniform(-25, 25, 3), radius * rng.uniform(0.8, 1.3)) for _ in range(count)]


def in_rows(rng, _):
    return [(1 + n, (n % 4 * 30 - 45 + rng.uniform(-2, 2), n // 4 * 30 - 30, 0), 11) for n in range(12)]


def aside(rng, _):
    return [(1, rng.uniform(-4, 4, 3) + np.array((70, 30, 10)), 16)]


def middle(rng, _):
    return [(1, rng.uniform(-4, 4, 3), 16)]


def bone_and_gland(rng, _):
    return [
        (1, rng.uniform(-3, 3, 3) + np.array((0, -30, 0)), 14),
        (2, rng.uniform(-3, 3, 3) + np.array((0, 25, 0)), 14),
    ]


KINDS = {
    "thin": Phantoms((200, 200, 24), [(0.8, 0.8, 0.8)], veins),
    "tiny": Phantoms((128, 128, 64), [(1, 1, 1)], lambda rng, _: scattered(rng, 3, 2)),
    "many": Phantoms((96, 96, 24), [(2, 2, 2)], in_rows, ((-1000, 0, 40, 80, 900),), ("CT",), 12),
    "absent": Phantoms((64, 64, 40), [(2, 2, 2)], lambda rng, number: scattered(rng, number % 3, 7)),
    "hot": Phantoms(
        (64, 64, 40), [(3, 3, 3)], lambda rng, _: scattered(rng, 1, 7), ((-1000, 30, 50), (0, 1, 30)), ("CT", "PT")
    ),
    "off centre": Phantoms((128, 128, 32), [(2, 2, 2)], aside),
    "anisotropic": Phantoms((160, 160, 14), [(0.5, 0.5, 5)], middle),
    "two planes": Phantoms((120, 120, 12), [(0.5, 0.5, 5), (5, 0.5, 0.5)], middle, body=(9, 9, 9)),
    "two resolutions": Phantoms((320, 320, 10), [(0.27, 0.27, 5), (1.8, 1.8, 5)], middle),
    "in air": Phantoms((96, 96, 32), [(4, 4, 3)], bone_and_gland, ((-1000, 0, 1400, 30),), ("CT",), 2, (0.3, 0.4, 9)),
}


def planned(folder, task, cases, machine=LAPTOP, preset="cpu", **keys):
    """Give the plan, and the recipe that it fills."""
    (folder / "configs").mkdir(exist_ok=True)
    bundle = {"extends": f"{task['kind']}/configs/train.yaml", "task": {"name": "phantom", **task}}
    (folder / "configs/train.yaml").write_text(yaml.safe_dump(bundle))
    config, values = load_task(folder, preset, keys), {}
    for number, case in enumerate(cases):
        prepared = SimpleNamespace(read=lambda case=case: case, drew=lambda name: True)
        for name, value in plan_figures(prepared, config.settings.task):
            values.setdefault(name, {})[number] = value
    plan = make_plan(config, [summed_up(values, 1) | machine])
    return plan, resolve(config, plan=plan.values)


def volumes(kind, seed=0):
    phantoms, rng = KINDS[kind], np.random.default_rng(seed)
    channels = [{"name": each.lower(), "series": {"modality": each}} for each in phantoms.channels]
    task = {"kind": "volume", "classes": [{"name": f"c{n}"} for n in range(phantoms.classes)]}
    task |= {"channels": channels} if channels[1:] else {"series": channels[0]["series"]}
    return task, [phantoms.patient(rng, number) for number in range(6)]


def pictures(line, sides):
    """Each has a cross of lines that are `line(side)` pixels thick."""
    cases = []
    for number, side in enumerate(sides):
        labels, at = np.zeros((side * 3 // 4, side), np.uint8), side // 4 + 7 * number
        labels[at : at + line(side)] = labels[:, at : at + line(side)] = 1
        cases.append((Scan(np.repeat(200 - 90 * labels[..., None], 3, 2)), labels))
    return {"kind": "picture", "classes": [{"name": "line"}]}, cases


def step_gigabytes(federation, patch):
    """Add up what a step keeps for its gradients, on a device that holds no values."""
    network, kept = federation.network.to("meta"), []
    weight = next(network.parameters())
    images = torch.empty(federation.settings.batch_size, weight.shape[1], *patch[5 - weight.ndim :], device="meta")
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        logits = network(images)
        federation.loss(logits, torch.empty_like(logits)).backward()
    return sum(tensor.nbytes for tensor in {id(each): each for each in kept}.values()) / 1e9


def assert_nothing_is_lost(config, scan, labels):
    federation = build_federation(config)
    regions, preprocessing = federation.settings.task.regions(labels), federation.segmenter.preprocessing
    sample = preprocessing(as_sample(scan, regions))
    image, label = (without_metadata(sample[key]) for key in ("image", "label"))
    for region, back, on_grid in zip(regions, preprocessing.inverse(label, sample["image"]), label, strict=True):
        assert dice(back.numpy() > 0.5, region) > 0.9
        beside = ndimage.maximum_filter(on_grid.numpy() > 0, 5) & (label.amax(0) == 0).numpy()
        # Augmentation adds noise of up to 0.1.
        assert (image[:, on_grid > 0.5].median(1).values - image[:, beside].median(1).values).abs().max() > 0.3
    return federation


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_a_plan_keeps_the_masks_and_their_contrast_and_fits_its_memory(kind, seed, tmp_path):
    task, cases = volumes(kind, seed)
    plan, config = planned(tmp_path, task, cases)
    assert not unknown_code(config.content)
    for scan, labels in cases[1:3]:
        federation = assert_nothing_is_lost(config, scan, labels)
    patch = plan.values["patch_size"] or [1, *[plan.values["image_size"]] * 2]
    assert 1 + step_gigabytes(federation, patch) < plan.memory_gb < 8


def test_thin_veins_keep_their_pixels_and_are_no_lesions(tmp_path):
    plan = planned(tmp_path, *volumes("thin"))[0].values
    assert plan["field_mm"] / plan["image_size"] < 1 and plan["lesions"] == []


def test_what_may_be_absent_is_counted_and_an_organ_is_not(tmp_path):
    lesion, organ = (planned(tmp_path, *volumes(kind))[0].values for kind in ("absent", "off centre"))
    assert (lesion["lesions"], lesion["keep_largest"], organ["lesions"], organ["keep_largest"]) == ([1], [], [], [1])
    assert (lesion["pasted"], organ["pasted"]) == ([1], [])


def test_a_class_that_the_user_calls_a_lesion_keeps_all_its_parts(tmp_path):
    plan = planned(tmp_path, *volumes("off centre"), lesions=[1])[0].values
    assert (plan["lesions"], plan["keep_largest"], plan["two_looks"]) == ([1], [], False)


def test_a_hot_lesion_stays_the_hottest_and_the_ct_beside_it_gets_a_window(tmp_path):
    task, cases = volumes("hot")
    plan, config = planned(tmp_path, task, cases)
    sample = build_federation(config).segmenter.preprocessing(as_sample(cases[0][0], cases[0][1][None] > 0))
    pet, share = without_metadata(sample["image"])[-1], without_metadata(sample["label"])[0]
    assert pet[share == 1].min() > pet[share == 0].max()
    assert plan.values["ct_channels"] == [1] and not plan.values["coil_shading"]


@pytest.mark.parametrize(("channels", "suppressed"), [(("MR",), False), (("MR", "MR"), True), (("MR", "PT"), False)])
def test_fat_suppression_is_imitated_among_several_mr_sequences(channels, suppressed, tmp_path):
    phantoms = Phantoms((48, 48, 24), [(2, 2, 2)], middle, ((0, 100, 200),) * len(channels), channels)
    cases = [phantoms.patient(np.random.default_rng(number), number) for number in range(6)]
    named = [{"name": f"s{number}", "series": {"modality": each}} for number, each in enumerate(channels)]
    config = planned(tmp_path, {"kind": "volume", "classes": [{"name": "c"}], "channels": named}, cases)[1]
    assert any(isinstance(step, RandomSuppression) for step in config.get("augmentation").transforms) == suppressed


def test_soft_tissue_gets_a_window_beside_the_bones_and_air_is_cut_away(tmp_path):
    task, cases = volumes("in air")
    plan, config = planned(tmp_path, task, cases)
    wide, soft = np.reshape(plan.values["window_hu"], (2, 2))
    assert wide[1] > 1400 and -100 < soft[0] < 0 < 30 < soft[1] < 130
    assert plan.values["field_mm"] < 0.5 * 384
    assert len(build_federation(config).segmenter.preprocessing(as_sample(cases[0][0]))["image"]) == 2


def test_air_stays_where_a_class_lies_in_it(tmp_path):
    task, cases = volumes("in air")
    for _, labels in cases:
        labels[2:8, 2:8, 10:20] = 2
    assert not planned(tmp_path, task, cases)[0].values["crop_to_body"]


def test_scans_of_two_planes_are_not_called_cubes(tmp_path):
    reason = planned(tmp_path, *volumes("two planes"))[0].reasons["plane"]
    assert "50% of the scans are axial" in reason and "50% of the scans are sagittal" in reason


def test_turns_follow_how_the_classes_lie(tmp_path):
    task, cases = volumes("in air")
    assert planned(tmp_path, task, cases)[0].values["turn_degrees"] < 30
    turned = [
        (Scan(np.rot90(scan.voxels, n), scan.affine), np.rot90(labels, n)) for n, (scan, labels) in enumerate(cases)
    ]
    assert planned(tmp_path, task, turned)[0].values["turn_degrees"] == 180


@pytest.mark.parametrize(("line", "field"), [(lambda side: 3, 849), (lambda side: side // 300, None)])
def test_fine_lines_in_a_picture_are_seen_in_patches_at_the_scale_that_the_masks_show(line, field, tmp_path):
    task, cases = pictures(line, [600, 1200] * 2)
    plan, config = planned(tmp_path, task, cases)
    assert (plan.values["encoder"], plan.values["patch_size"][0]) == ("plain", 1) and not unknown_code(config.content)
    assert plan.values["field_mm"] == (field and pytest.approx(field, rel=0.01))
    assert_nothing_is_lost(config, *cases[1])


def test_broad_structures_in_a_picture_get_the_pretrained_encoder(tmp_path):
    plan = planned(tmp_path, *pictures(lambda side: side // 6, [600, 1200]))[0].values
    assert (plan["encoder"], plan["patch_size"], plan["image_size"]) == ("dinov2_small", None, 224)


def test_the_steps_follow_the_patients(tmp_path):
    task, cases = volumes("anisotropic")
    few, many = (planned(tmp_path, task, cases[:2] * times)[0].values for times in (2, 8))
    assert 1.8 < many["rounds"] * many["steps_per_round"] / (few["rounds"] * few["steps_per_round"]) < 2.2


@pytest.fixture(scope="module")
def whole_ct():
    """The figures of a phantom, with the sizes of a scan of 512 x 512 x 300 voxels."""

    def figures(task):
        scan, labels = volumes("many")[1][0]
        case = SimpleNamespace(read=lambda: (Scan(scan.voxels, np.diag([4.3, 4.3, 19, 1])), labels), drew=bool)
        own = {name: [20, value, 0] for name, value in plan_figures(case, task)}
        finer = {name: [20, np.log(2), 0] for name in own if name.startswith("voxel")}
        return own | finer | {f"spacing {n}": [20, np.log(mm), 0] for n, mm in enumerate((1.5, 0.8, 0.8))}

    return figures


@pytest.mark.parametrize("gigabytes", [4, 16, 64])
def test_the_plan_fills_the_smallest_gpu(gigabytes, whole_ct, tmp_path):
    task, cases = volumes("many")
    planned(tmp_path, task, cases[:1])
    config = load_task(tmp_path)
    sites = [whole_ct(config.settings.task) | {"memory": [1, 64, 0], "gpu": [1, each, 0]} for each in (64, gigabytes)]
    values = (plan := make_plan(config, sites)).values
    assert values["widths"][:5] == [32, 64, 128, 256, 320] and values["first_stride"] == 1
    assert np.prod(values["patch_size"]) > (0.6 * 128**3 if gigabytes > 4 else 64**3)
    assert step_gigabytes(build_federation(resolve(config, plan=values)), values["patch_size"]) < 0.8 * gigabytes
    del sites[0]["gpu"]
    assert make_plan(config, sites).values["step_gigamacs"] < plan.values["step_gigamacs"] / 10


def test_a_plan_that_cannot_fit_is_refused(whole_ct, tmp_path):
    task, cases = volumes("many")
    config = planned(tmp_path, task, cases[:1])[1]
    with pytest.raises(InputError, match=r"needs \d+ GB of memory, and a site has under 2"):
        make_plan(load_task(tmp_path), [whole_ct(config.settings.task) | {"memory": [1, 1, 0]}])
