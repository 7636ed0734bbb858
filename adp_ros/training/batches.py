"""Which samples a step trains on. That follows from the seed and the step alone, so a resumed run repeats none."""

from collections.abc import Iterator

import numpy as np

from adp_ros.control.poses import Array
from adp_ros.policy.shape import ACTION_VALUES
from adp_ros.policy.statistics import Quantiles
from adp_ros.training.process_group import ProcessGroup
from adp_ros.training.recipe import Batch, Recipe
from adp_ros.training.samples import PROPRIO_VALUES, Samples, Source, statistics

VALIDATION_SAMPLES = 256


class Batches:
    """Gives this process's part, at most `at_once` samples at a time."""

    def __init__(self, samples: Samples, source: Source, recipe: Recipe, team: ProcessGroup, at_once: int) -> None:
        self._samples, self._team, self._at_once = samples, team, at_once
        labels = samples.labels
        self.stats = recipe.widen(statistics(labels, source.space, recipe.least_span))
        self._actions = Quantiles.of(self.stats["action"], ACTION_VALUES)
        self._proprio = None if source.space.proprio == "none" else Quantiles.of(self.stats["proprio"], PROPRIO_VALUES)
        self._prompts = [[recipe.text.token_ids(wording) for wording in task] for task in source.tasks]

        whole = np.isfinite(labels["actions"]).all(axis=(1, 2))
        self.training_rows = np.flatnonzero(~labels["held_out"] & (whole | recipe.short_chunks))
        held_out = np.flatnonzero(labels["held_out"] & whole)
        self.validation_rows = held_out[:: len(held_out) // VALIDATION_SAMPLES + 1]

    def training(self, seed: int, step: int, count: int) -> Iterator[Batch]:
        rng = np.random.default_rng([seed, step])
        return self.of(rng.choice(self.training_rows, count), rng.integers(2**62, size=count), rng.random())

    def validation(self) -> Iterator[Batch]:
        return self.of(self.validation_rows, self.validation_rows, 0)

    def of(self, rows: Array, seeds: Array, wording: float) -> Iterator[Batch]:
        """`wording`, from 0 to 1, chooses among each task's."""
        prompts = [self._prompts[task] for task in self._samples.labels["task"][rows]]
        token_ids = [wordings[int(wording * len(wordings))] for wordings in prompts]
        mine = range(self._team.rank, len(rows), self._team.size)
        for length in sorted({len(token_ids[i]) for i in mine}):
            alike = [i for i in mine if len(token_ids[i]) == length]
            for start in range(0, len(alike), self._at_once):
                part = alike[start : start + self._at_once]
                labels = self._samples.labels[rows[part]]
                yield Batch(
                    self._samples.pixels(rows[part]),
                    np.array([token_ids[i] for i in part]),
                    None if self._proprio is None else self._proprio.normalise(labels["proprio"]),
                    self._actions.normalise(labels["actions"].astype(float)),
                    labels,
                    seeds[part],
                )
