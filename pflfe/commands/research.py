"""Training and comparing on one machine."""

import re
from pathlib import Path

from pflfe.commands.values import given, parsed


def train(task: str, data: str, run: str, *, preset: str = "", **keys: str) -> None:
    """Train across the prepared sites and export a bundle for each. The same command again resumes.

    Args:
        task: prostate, polyp, fundus, or the folder of your own bundle.
        data: the folder that prep wrote.
        run: where history, scores and the sites' bundles go.
        preset: cpu, paper, or a YAML file to lay over train.yaml.
        keys: any key of the config, such as --algorithm fedavg or --rounds 20.
    """
    from pflfe.catalog import training_configs

    files = training_configs(task, preset or None)

    from pflfe import workflow
    from pflfe.config import Config

    workflow.train(Config.load(files, parsed(keys)), Path(data), Path(run))


def adapt(run: str, data: str, out: str, **keys: str) -> None:
    """Give a hospital that was not in the federation its own model: the shared encoder stays frozen.

    Args:
        run: a finished run, or only its `shared` folder.
        data: the new site, as prep wrote it.
        out: where its scores and its bundle go.
        keys: any key of the config, such as --rounds 50.
    """
    from pflfe import workflow
    from pflfe.runs.shared_bundle import load_adapt_config

    workflow.train(load_adapt_config(Path(run), parsed(keys)), Path(data), Path(out))


def compare(
    task: str,
    data: str,
    out: str,
    *,
    algorithms: str = "",
    architectures: str = "",
    seeds: str = "",
    folds: str = "",
    unseen: str = "",
    reference: str = "",
    workers: str = "",
    preset: str = "",
    **keys: str,
) -> None:
    """Train algorithms by networks by seeds by folds, and write tables and a page. The same command again resumes.

    Args:
        task: prostate, polyp, fundus, or the folder of your own bundle.
        data: the folder that prep wrote.
        out: where the runs, the tables and the page go.
        algorithms: such as fedavg,fedavg_ft,pflfe. By default all; with --unseen, the six of the paper's tables.
        architectures: any of unet,fcn,res_unet,unetpp.
        seeds: such as 0,1,2.
        folds: such as 0,1,2.
        unseen: leave each site out in turn, and adapt to it afterwards.
        reference: the method that differences are taken to, by default pflfe.
        workers: how many runs at a time, by default one per core.
        preset: cpu, paper, or a YAML file to lay over train.yaml.
        keys: any key of the config, for all runs alike.
    """
    from data_prep.schema import build
    from pflfe.catalog import training_configs

    files = training_configs(task, preset or None)

    from pflfe.comparison import compare as comparison

    texts = given(algorithms=algorithms, architectures=architectures, seeds=seeds, folds=folds)
    lists = {name: re.findall(r"[\w.+-]+", text) for name, text in texts.items()}
    request = build(comparison.Request, lists | given(unseen=unseen, reference=reference, workers=workers))
    comparison.compare(files, parsed(keys), Path(data), Path(out), request)
