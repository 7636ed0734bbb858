"""What the user asked of `adp train`, and the plan that follows once the recipe's defaults fill the gaps."""

from dataclasses import dataclass
from pathlib import Path

from adp_ros.errors import AdpError


@dataclass(frozen=True)
class TrainingOptions:
    """The options of `adp train`. None leaves the choice to the recipe."""

    out: Path
    datasets: list[Path]
    base: str | None
    stats_key: str | None
    steps: int | None
    hours: float | None
    batch: int | None
    micro_batch: int | None
    snapshots: int | None
    frames: int | None
    action_space: str | None
    cameras: list[str] | None
    correction_weight: float | None
    seed: int
    compute: str
    dtype: str


@dataclass(frozen=True)
class RecipeDefaults:
    """The length is in either steps or hours."""

    batch: int
    steps: int | None = None
    hours: float | None = None
    snapshots: int = 0


@dataclass(frozen=True)
class TrainingPlan:
    """The numbers that a resumed run must keep. The length is in either steps or hours."""

    steps: int | None
    hours: float | None
    batch: int  # samples in a step, over all processes
    seed: int
    snapshots: int


def make_plan(options: TrainingOptions, defaults: RecipeDefaults, processes: int) -> TrainingPlan:
    batch = options.batch or defaults.batch
    if batch < processes:
        raise AdpError(f"A batch of {batch} leaves some of the {processes} processes idle. Use a larger --batch.")

    steps = options.steps
    hours = options.hours
    if not steps and not hours:
        steps = defaults.steps
        hours = defaults.hours

    snapshots = defaults.snapshots if options.snapshots is None else options.snapshots
    if steps:
        snapshots = min(snapshots, steps - 1)
    return TrainingPlan(steps, hours, batch, options.seed, snapshots)
