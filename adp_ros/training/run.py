"""A whole run: the checks, the frames, the steps with their reports, and the checkpoint."""

import gc
import time
from collections.abc import Callable
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress as Bar

from adp_ros.errors import AdpError
from adp_ros.policy import memory
from adp_ros.policy.checkpoint import Checkpoint
from adp_ros.policy.precision import Precision
from adp_ros.policy.weights import load_model
from adp_ros.training import plot
from adp_ros.training.batches import Batches
from adp_ros.training.folder import FORMAT, PLOT, REPORT, RunFolder, write_json
from adp_ros.training.process_group import ProcessGroup
from adp_ros.training.recipe import Recipe
from adp_ros.training.samples import Samples, Source
from adp_ros.training.trainer import Trainer, TrainingPlan, validation_l1

REPORTS = 20  # in a run, each with a validation and a save
MAX_UNSAVED_S = 600
MIN_PLOT_INTERVAL_S = 10
RECENT_STEPS = 250


def run(
    folder: RunFolder,
    source: Source,
    base: str,
    make_recipe: Callable[[], Recipe],
    plan: TrainingPlan,
    team: ProcessGroup,
    precision: Precision,
    at_once: int,
) -> dict[str, Any]:
    """`base` tells the starting weights apart."""
    options = {"the data": source.identity, "--base": base} | {f"--{k}": v for k, v in asdict(plan).items()}
    if team.leads:
        folder.begin(options)
    trainer = _prepare(folder, source, make_recipe(), plan, team, precision, at_once)
    batches, progress, resumed_at = trainer.batches, trainer.progress, trainer.steps
    write = partial(trainer.recipe.write, stats={source.name: batches.stats}, space=source.space)
    _train(trainer, folder, write, team)
    if team.leads:
        plot.draw(folder.path / PLOT, progress)
        folder.deliver(write)
    team.total(0)

    # What counts is what the files do. They load only once the training's copy has left the device.
    del trainer, write
    gc.collect()
    saved = load_model(Checkpoint(folder.path), team.device, precision)
    result = {
        "steps": len(progress.losses),
        "resumed_at": resumed_at,
        "trained_s": progress.trained_s,
        "l1": float(np.mean(progress.losses[-min(RECENT_STEPS, len(progress.losses) // 10 + 1) :])),
        "validation_l1": validation_l1(saved, batches, team, precision.dtype),
        "samples": len(batches.training_rows),
    }
    team.total(0)
    if team.leads:
        report = {"format": FORMAT, "options": options, **result, "validations": progress.validations}
        write_json(folder.path / REPORT, report)
        folder.end()
    snapshots = sorted(map(str, folder.path.glob("step_*")))
    return {"checkpoint": str(folder.path), "plot": str(folder.path / PLOT), "snapshots": snapshots} | result


def _prepare(
    folder: RunFolder,
    source: Source,
    recipe: Recipe,
    plan: TrainingPlan,
    team: ProcessGroup,
    precision: Precision,
    at_once: int,
) -> Trainer:
    size = recipe.model.shape.image_size
    trained_bytes = sum(parameter.nbytes for parameter in recipe.trained().values())
    if 3 * trained_bytes > (free := memory.free_bytes(team.device)):
        raise AdpError(
            f"Out of memory: gradients and the optimiser need {3 * trained_bytes / 1e9:.1f} GB beside the model, and "
            f"{team.device} has {free / 1e9:.1f} GB left. Close other programs, or use a GPU with more."
        )
    if team.leads:
        folder.check_room(
            {
                "frames": source.count * source.frame_bytes(size),
                "checkpoints": (plan.snapshots + 1) * recipe.checkpoint_bytes,
                "resuming": 2 * 3 * trained_bytes,  # the old state stays until the new one is whole
            }
        )
        if not Samples.are_in(folder.work, source, size):
            Samples.write(folder.work, source, size)
    team.total(0)
    samples = Samples(folder.work, source, size)
    batches = Batches(samples, source, recipe, team, at_once)
    recipe.fit_statistics(samples.labels, batches.stats)
    trainer = Trainer(recipe, batches, plan, team, precision.dtype)
    if folder.state.is_file():
        trainer.restore(folder.state)
    return trainer


def _train(trainer: Trainer, folder: RunFolder, write: Callable[[Path], None], team: ProcessGroup) -> None:
    progress, parts = trainer.progress, trainer.plan.snapshots + 1
    console = Console(stderr=True, quiet=not team.leads, markup=False, highlight=False, soft_wrap=True)
    console.print(
        f"{f'Resuming at step {trainer.steps}' if trainer.steps else 'Starting'} on {team.size} x {team.device.type}, "
        f"with {len(trainer.batches.training_rows)} samples. The loss is plotted in {folder.path / PLOT}. "
        "If the run is interrupted, the same command resumes it."
    )
    plotted_s = time.monotonic()
    with Bar(console=console, speed_estimate_period=MAX_UNSAVED_S) as bar:
        task = bar.add_task("Training", total=1000, completed=int(1000 * trainer.done_share))
        while trainer.done_share < 1:
            first_step, until_s = trainer.steps, progress.trained_s + MAX_UNSAVED_S
            reports, snapshots = _marks(trainer.done_share, parts)
            while _marks(trainer.done_share, parts) == (reports, snapshots) and progress.trained_s < until_s:
                trainer.step()
                bar.update(task, completed=1000 * trainer.done_share)

            # Before the save, so that a run that is killed while it writes one comes by here again.
            if team.leads and snapshots < _marks(trainer.done_share, parts)[1] < parts:
                console.print(f"Ready to try: checkpoint:={folder.snapshot(trainer.steps, write)}")
            held_out = trainer.validate()
            left = timedelta(seconds=round(progress.trained_s * (1 / trainer.done_share - 1)))
            if team.leads:
                trainer.save(folder.state)
            if team.leads and time.monotonic() - plotted_s > MIN_PLOT_INTERVAL_S:
                plot.draw(folder.path / PLOT, progress)
                plotted_s = time.monotonic()
            console.print(
                f"step {trainer.steps}: L1 {np.mean(progress.losses[first_step:]):.4f}"
                f"{'' if held_out is None else f', held out {held_out:.4f}'}, {left} to go"
            )


def _marks(done_share: float, parts: int) -> tuple[int, int]:
    """How many reports and snapshots are due by now."""
    return int(done_share * REPORTS + 1e-9), int(done_share * parts + 1e-9)
