"""Which samples a step trains on. That follows from the seed and the step alone, so a resumed run repeats none."""

from collections.abc import Iterator

import numpy as np

from adp_ros.control.poses import Array
from adp_ros.policy.shape import ACTION_VALUES
from adp_ros.policy.statistics import Quantiles
from adp_ros.training.process_group import ProcessGroup
from adp_ros.training.recipe import Batch, Recipe
from adp_ros.training.samples import PROPRIO_VALUES, Samples, SampleSource, statistics

MAX_VALIDATION_SAMPLES = 256
# Corrections show just the states in which a policy fails, and are few. So each of their steps is drawn more often.
CORRECTION_WEIGHT = 4.0
MAX_CORRECTION_SHARE = 0.5  # that the weight leads to, so that the rest is not forgotten


def draw_chances(is_correction: Array, weight: float) -> Array | None:
    """Each sample's chance to be drawn. None if all are equal."""
    corrections = int(is_correction.sum())
    others = len(is_correction) - corrections
    if corrections == 0 or others == 0:
        return None
    largest_weight = MAX_CORRECTION_SHARE / (1 - MAX_CORRECTION_SHARE) * others / corrections
    weight = min(weight, max(largest_weight, 1))
    if weight == 1:
        return None
    weights = np.where(is_correction, weight, 1.0)
    return weights / weights.sum()


class Batches:
    """Gives this process's part of a batch, at most `micro_batch` samples at a time."""

    def __init__(
        self,
        samples: Samples,
        source: SampleSource,
        recipe: Recipe,
        group: ProcessGroup,
        micro_batch: int,
        correction_weight: float = 1,
    ) -> None:
        self.source = source
        self._samples = samples
        self._group = group
        self._micro_batch = micro_batch

        labels = samples.labels
        self.trained_on = source.trained_on(labels["held_out"])
        self.stats = recipe.widen_statistics(statistics(labels, source.space, recipe.min_span))
        self._actions = Quantiles.of(self.stats["action"], ACTION_VALUES)
        self._proprio = None if source.space.proprio == "none" else Quantiles.of(self.stats["proprio"], PROPRIO_VALUES)

        self._prompts = []  # the token ids of each wording of each task
        for wordings in source.tasks:
            self._prompts.append([recipe.text.token_ids(wording) for wording in wordings])

        is_whole_chunk = np.isfinite(labels["actions"]).all(axis=(1, 2))
        is_usable = is_whole_chunk | recipe.uses_partial_chunks
        self.training_rows = np.flatnonzero(~labels["held_out"] & is_usable)
        is_correction = source.correction_rows()[self.training_rows]
        self._chances = draw_chances(is_correction, correction_weight)
        shares = is_correction / len(is_correction) if self._chances is None else is_correction * self._chances
        self.correction_share = float(shares.sum())
        held_out_rows = np.flatnonzero(labels["held_out"] & is_whole_chunk)
        stride = len(held_out_rows) // MAX_VALIDATION_SAMPLES + 1
        self.validation_rows = held_out_rows[::stride]

    def training(self, seed: int, step: int, count: int) -> Iterator[Batch]:
        rng = np.random.default_rng([seed, step])
        rows = rng.choice(self.training_rows, count, p=self._chances)
        seeds = rng.integers(2**62, size=count)
        wording_draw = rng.random()
        return self.of(rows, seeds, wording_draw)

    def validation(self) -> Iterator[Batch]:
        return self.of(self.validation_rows, seeds=self.validation_rows, wording_draw=0)

    def of(self, rows: Array, seeds: Array, wording_draw: float) -> Iterator[Batch]:
        """`wording_draw`, from 0 to 1, chooses among each task's wordings."""
        token_ids = []
        for task in self._samples.labels["task"][rows]:
            prompts = self._prompts[task]
            token_ids.append(prompts[int(wording_draw * len(prompts))])

        own_indices = range(self._group.rank, len(rows), self._group.size)
        for length in sorted({len(token_ids[index]) for index in own_indices}):
            equally_long = [index for index in own_indices if len(token_ids[index]) == length]
            for start in range(0, len(equally_long), self._micro_batch):
                indices = equally_long[start : start + self._micro_batch]
                labels = self._samples.labels[rows[indices]]
                yield Batch(
                    pixels=self._samples.pixels(rows[indices]),
                    token_ids=np.array([token_ids[index] for index in indices]),
                    proprio=None if self._proprio is None else self._proprio.normalise(labels["proprio"]),
                    actions=self._actions.normalise(labels["actions"].astype(float)),
                    labels=labels,
                    seeds=seeds[indices],
                )
