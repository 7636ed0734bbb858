"""The recipe of `adp train DIR --base tiny`: the tiny policy from recorded episodes alone."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.datasets.steps import Steps
from adp_ros.datasets.trained_on import TrainedOn
from adp_ros.policy.statistics import Quantiles
from adp_ros.training import augment, export, recordings
from adp_ros.training.options import RecipeDefaults, TrainingPlan
from adp_ros.training.process_group import ProcessGroup
from adp_ros.training.recipe import Batch, to_tensor
from adp_ros.training.samples import PROPRIO_VALUES, SampleSource
from adp_ros.training.tiny import AUXILIARY_FILE
from adp_ros.training.tiny.goals import LABEL_WITH_GOALS
from adp_ros.training.tiny.scratch import CPU_BATCH, GOAL_UNIT_M, TinyRecipe, TinySetup

DEFAULT_STEPS = 3000
# Times OFT's range of each of `augment.DRAWS`. The wrist's view moves with the tool, so it does not shift.
SCENE_DRAW_SCALES = (2, 2, 0.25, 0.5, 0.5, 0.25)
WRIST_DRAW_SCALES = (0, 0, 0.25, 0.5, 0.5, 0.25)
MAX_PROPRIO_NOISE = (0.004, 0.004, 0.004, 0.03, 0.03, 0.03, 0.04, 0.04)  # in metres and radians


class FromRecordingsSetup(TinySetup):
    def compute(self) -> str:
        return "cpu" if self.options.compute == "auto" else self.options.compute

    def defaults(self, group: ProcessGroup) -> RecipeDefaults:
        return RecipeDefaults(CPU_BATCH, steps=DEFAULT_STEPS)

    def sample_source(self, plan: TrainingPlan) -> SampleSource:
        return source_with_goals(recordings.read_episodes(self.options))

    def make_recipe(self, source: SampleSource) -> TinyRecipe:
        return FromRecordingsRecipe(source)


def source_with_goals(episodes: list[Steps], inherited: TrainedOn | None = None) -> SampleSource:
    source = recordings.source(episodes, inherited)

    def make(size: int) -> Iterator[tuple[Array, Any]]:
        all_goals_m = np.concatenate([_hindsight_goals_m(episode) for episode in episodes])
        for (pixels, label), goals_m in zip(source.make(size), all_goals_m, strict=True):
            yield pixels, (label["proprio"], label["actions"], goals_m, label["task"], label["held_out"])

    return replace(source, make=make, label_type=LABEL_WITH_GOALS)


def _hindsight_goals_m(episode: Steps) -> Array:
    """(steps, 2, 3). In hindsight, an episode shows where its objects were: where the tool next closes, and opens."""
    is_open = recordings.gripper_open_shares(episode) > 0.5
    changes = np.diff(is_open.astype(int))
    closing_steps = np.flatnonzero(changes == -1) + 1
    opening_steps = np.flatnonzero(changes == 1) + 1
    return np.stack([_next_positions_m(episode, closing_steps), _next_positions_m(episode, opening_steps)], axis=1)


def _next_positions_m(episode: Steps, event_steps: Array) -> Array:
    """For each step, the tool's position at the next of `event_steps`. After the last one it is NaN."""
    positions_m = np.vstack([episode.proprio[event_steps, :3], np.full(3, np.nan)])
    next_events = np.searchsorted(event_steps, np.arange(len(episode.actions)))
    return positions_m[next_events]


class FromRecordingsRecipe(TinyRecipe):
    """Recordings have a hundred or so layouts, which a network would learn by heart, so the scene view is shifted.

    A shifted scene view looks like the same scene somewhere else, where the same twists are right. How far the
    tool would then be moved is a linear map that the locator's loss finds, so no camera needs calibrating.
    """

    min_span = 0.2  # scaled up to -1..1, a wrist's tremor would tell the episodes apart
    pruned_keeps = (0.5, 0.5, 0.75)  # so that a policy from a few episodes survives any gate

    def __init__(self, source: SampleSource) -> None:
        super().__init__(source)
        self.motion = nn.Parameter(torch.zeros(2, 3))  # in GOAL_UNIT_M for the largest shift along each image axis

    def fit_statistics(self, labels: Array, stats: dict[str, Any]) -> None:
        super().fit_statistics(labels, stats)
        self.proprio_span = to_tensor(self.model, Quantiles.of(stats["proprio"], PROPRIO_VALUES).span)

    def inputs(self, batch: Batch) -> tuple[Array, Tensor | None, Tensor]:
        model = self.model
        views = batch.pixels.shape[1]
        draws = batch.draws(views, augment.DRAWS)
        scene_shifts = to_tensor(model, draws[:, 0, :2])
        moved_m = GOAL_UNIT_M * scene_shifts @ self.motion
        draws[:, 0] *= SCENE_DRAW_SCALES
        draws[:, 1:] *= WRIST_DRAW_SCALES
        pixels = augment.augmented(batch.pixels, draws)
        if batch.proprio is None:
            return pixels, None, moved_m

        noise = to_tensor(model, batch.draws(PROPRIO_VALUES) * MAX_PROPRIO_NOISE)
        movement = F.pad(moved_m.detach(), (0, PROPRIO_VALUES - 3))  # only the position moves
        normalised_change = 2 * (noise + movement) / self.proprio_span
        proprio = (to_tensor(model, batch.proprio) + normalised_change).clamp(-1, 1)
        return pixels, proprio, moved_m

    def write(self, folder: Path, stats: dict[str, Any], space: ActionSpace) -> None:
        super().write(folder, stats, space)
        auxiliary = {name: value.cpu() for name, value in self.state_dict().items() if not name.startswith("model.")}
        auxiliary["mean_goals_m"] = torch.tensor(self.mean_goals_m)
        (folder / AUXILIARY_FILE).parent.mkdir(exist_ok=True)
        export.write_tensors(folder / AUXILIARY_FILE, auxiliary)
