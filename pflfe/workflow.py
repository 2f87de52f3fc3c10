"""What a bundle's configs build, and what the Python API and the command line run."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from data_prep.errors import InputError
from pflfe.clinic.batch import segment_all
from pflfe.clinic.site_model import SiteModel
from pflfe.evaluation.saved_model import check_output, choose_fold, print_evaluation, score_model, write_evaluation
from pflfe.exits import require_extra
from pflfe.runs import training
from pflfe.runs.assembly import choose_sites
from pflfe.runs.declaration import Federation
from pflfe.runs.folder import RunFolder
from pflfe.runs.run import Run

__all__ = ["Evaluation", "FederatedTraining", "Inference"]


class FederatedTraining(Federation):
    """Trains across the prepared sites in `dataset_dir`, scores them, and exports a bundle for each."""

    def run(self, federated_in: Path | None = None) -> dict[str, Any]:
        """Returns the content of metrics.json. `federated_in` is a finished run that differs in fine-tuning alone."""
        data = choose_sites(_given("dataset_dir", self.dataset_dir), self.settings)
        folder = _given("output_dir", self.output_dir)
        run = Run(self, data, folder, [site.name for site in data], RunFolder(federated_in or folder).checkpoints)
        if self.settings.engine == "local":
            return training.train(run)
        require_extra("nvflare", "nvflare")
        from pflfe.flare.one_machine import play_on_nvflare

        return training.train(run, play_on_nvflare)


class Inference:
    """Segments the path in each `image` of `dataset`, and writes results. `model` holds SiteModel's arguments."""

    def __init__(
        self, *, dataset: Sequence[Mapping[str, Any]], output_dir: str | None, psa: Any = None, **model: Any
    ) -> None:
        self.dataset, self.output_dir, self.psa = dataset, output_dir, psa
        self.load = partial(SiteModel, **model)

    def run(self) -> None:
        paths = [_given("input", item["image"]) for item in self.dataset]
        segment_all(self.load(), paths, _given("output_dir", self.output_dir), self.psa)


class Evaluation:
    """Scores a site's model on the labelled cases of each prepared site. `model` holds SiteModel's arguments."""

    def __init__(
        self,
        *,
        dataset_dir: str | None,
        output_dir: str | None,
        split: Literal["test", "all"] = "test",
        fold: int | None = None,
        **model: Any,
    ) -> None:
        self.dataset_dir, self.output_dir, self.split, self.fold = dataset_dir, output_dir, split, fold
        self.load = partial(SiteModel, **model)

    def score(self) -> dict[str, Any]:
        data, model = _given("dataset_dir", self.dataset_dir), self.load()
        fold, warnings = choose_fold(model.card, model.root, self.split, self.fold)
        if missing := model.card.get("missing_classes"):
            warnings.append(f"The model of {model.card['site']} lacks {' and '.join(missing)}, and scores 0 on that.")
        scores = score_model(partial(model.segmenter.segment, model.network), model.task, data, self.split, fold)
        heading = {"task": model.task.name, "algorithm": model.card["algorithm"], "fold": fold, "split": self.split}
        return {**heading, "model": model.card, **scores, "warnings": warnings}

    def run(self) -> dict[str, Any]:
        """Returns the content of metrics.json."""
        check_output(folder := _given("output_dir", self.output_dir))
        print_evaluation(metrics := self.score())
        write_evaluation(metrics, folder)
        return metrics


def _given(key: str, path: str | Path | None) -> Path:
    if path is None:
        raise InputError(f"No '{key}' was given. Add --{key} PATH.")
    return Path(path)
