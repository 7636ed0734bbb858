"""The recipe of `adp train DIR --base C`, where C came from `--base tiny`: go on with all of its weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from adp_ros.control.poses import Array
from adp_ros.datasets.trained_on import TrainedOn
from adp_ros.errors import AdpError
from adp_ros.policy.checkpoint import Checkpoint
from adp_ros.policy.precision import Precision
from adp_ros.policy.text import Text
from adp_ros.policy.weights import load_model
from adp_ros.training import inherit, recordings
from adp_ros.training.folder import RunFolder
from adp_ros.training.options import RecipeDefaults, TrainingOptions, TrainingPlan
from adp_ros.training.process_group import ProcessGroup
from adp_ros.training.recipe import StartingPoint
from adp_ros.training.samples import PROPRIO_VALUES, SampleSource
from adp_ros.training.tiny import AUXILIARY_FILE
from adp_ros.training.tiny.from_recordings import FromRecordingsRecipe, FromRecordingsSetup, source_with_goals
from adp_ros.training.tiny.scratch import CPU_BATCH

DEFAULT_STEPS = 1000
LEARNING_RATE_SHARE = 0.5  # of that from scratch
EMBEDDINGS = "llama.embed_tokens"


class ContinuedSetup(FromRecordingsSetup):
    def __init__(self, options: TrainingOptions, base_folder: Path) -> None:
        super().__init__(options)
        self._base = Checkpoint(base_folder)

    def defaults(self, group: ProcessGroup) -> RecipeDefaults:
        return RecipeDefaults(CPU_BATCH, steps=DEFAULT_STEPS)

    def sample_source(self, plan: TrainingPlan) -> SampleSource:
        return source_with_goals(recordings.read_episodes(self.options), TrainedOn.read(self._base.folder))

    def starting_point(
        self, source: SampleSource, folder: RunFolder, device: torch.device, precision: Precision
    ) -> StartingPoint:
        ranges, note = inherit.read_base_ranges(self._base, source.space)
        identity = f"the tiny policy with hash {self._base.fingerprint()}"
        return StartingPoint(identity, lambda: ContinuedRecipe(source, self._base, precision, ranges).to(device), note)


class ContinuedRecipe(FromRecordingsRecipe):
    def __init__(
        self, source: SampleSource, base: Checkpoint, precision: Precision, ranges: inherit.BaseRanges | None
    ) -> None:
        """It knows the base's words, and those of the new instructions."""
        earlier_tasks = source.inherited.tasks if source.inherited else []
        super().__init__(replace(source, tasks=[*source.tasks, earlier_tasks]))
        self._ranges = ranges
        self._copy_model(base, precision)
        try:
            auxiliary = load_file(base.folder / AUXILIARY_FILE)
            self._base_mean_goals_m = auxiliary.pop("mean_goals_m").numpy()
            self.load_state_dict(self.state_dict() | auxiliary)
        except (SafetensorError, KeyError, RuntimeError) as error:
            raise base.damaged(AUXILIARY_FILE, error) from error

    def _copy_model(self, base: Checkpoint, precision: Precision) -> None:
        trained = load_model(base, torch.device("cpu"), precision)
        if trained.shape.proprio_values != self.model.shape.proprio_values:
            has = f"reads {PROPRIO_VALUES} proprio values" if trained.shape.proprio_values else "reads no proprio"
            raise AdpError(f"The base {has}, unlike the data's action space. Start anew, with --base tiny.")
        weights = trained.state_dict()
        embeddings = self.model.state_dict()[EMBEDDINGS].clone()
        new_ids = self.text.tokenizer.get_vocab()
        for word, old_id in Text.load(base).tokenizer.get_vocab().items():
            if word in new_ids:
                embeddings[new_ids[word]] = weights[EMBEDDINGS][old_id]
        self.model.load_state_dict(weights | {EMBEDDINGS: embeddings})

    def widen_statistics(self, stats: dict[str, Any]) -> dict[str, Any]:
        return self._ranges.widen(stats) if self._ranges else stats

    def fit_statistics(self, labels: Array, stats: dict[str, Any]) -> None:
        super().fit_statistics(labels, stats)
        self.mean_goals_m = self._base_mean_goals_m  # from which its locator measures
        if self._ranges:
            self._ranges.fold(self.model, stats)

    def learning_rate_factor(self, step: int, done_share: float) -> float:
        return LEARNING_RATE_SHARE * super().learning_rate_factor(step, done_share)
