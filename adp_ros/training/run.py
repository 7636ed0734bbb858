"""A training run, from the user's options to the checkpoint."""

import gc
import time
from contextlib import ExitStack
from dataclasses import asdict
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress
from safetensors import SafetensorError

from adp_ros.datasets.steps import Steps
from adp_ros.errors import AdpError
from adp_ros.policy import memory
from adp_ros.policy.checkpoint import Checkpoint
from adp_ros.policy.weights import load_model
from adp_ros.training import plot
from adp_ros.training.batches import CORRECTION_WEIGHT, Batches
from adp_ros.training.choice import choose_recipe
from adp_ros.training.folder import FORMAT, PLOT, REPORT, RunFolder, write_json
from adp_ros.training.options import TrainingOptions, make_plan
from adp_ros.training.process_group import ProcessGroup, join_process_group
from adp_ros.training.recipe import Recipe, RecipeSetup
from adp_ros.training.samples import Samples, SampleSource
from adp_ros.training.trainer import Trainer, validation_l1

REPORTS = 20  # in a run, each with a validation and a save
MAX_UNSAVED_S = 600
MIN_PLOT_INTERVAL_S = 10
BAR_TICKS = 1000
MAX_RECENT_STEPS = 250  # over which the final L1 is averaged


class FinishedRun(NamedTuple):
    result: dict[str, Any]
    episodes: list[Steps]  # none for the bundled policy
    device: str


def train(options: TrainingOptions) -> FinishedRun | None:
    """None in all processes but the main one."""
    setup = choose_recipe(options)
    folder = RunFolder(options.out)
    with join_process_group(setup.compute()) as group:
        run = TrainingRun(setup, folder, group)
        try:
            with ExitStack() as stack:
                if group.is_main:
                    stack.enter_context(folder.claimed())
                finished = run.execute()
        except torch.OutOfMemoryError as error:
            raise AdpError(
                f"Out of memory on {group.device}. Close other programs that use it, or go on with a smaller "
                "--micro-batch, such as 2, which changes only the speed."
            ) from error
        except (OSError, SafetensorError) as error:
            raise AdpError(f"{error}. Once that is put right, the same command goes on from its last save.") from error
    return finished if group.is_main else None


class TrainingRun:
    """Every process of the group goes through all of it, and only the main one writes and prints."""

    def __init__(self, setup: RecipeSetup, folder: RunFolder, group: ProcessGroup) -> None:
        self._setup = setup
        self._folder = folder
        self._group = group
        self._precision = setup.precision(group.device)
        self._plan = make_plan(setup.options, setup.defaults(group), group.size)
        self._console = Console(stderr=True, quiet=not group.is_main, markup=False, highlight=False, soft_wrap=True)

    def execute(self) -> FinishedRun:
        folder = self._folder
        group = self._group

        source = self._setup.sample_source(self._plan)
        torch.manual_seed(self._plan.seed)  # so that every process starts from the same weights
        start = self._setup.starting_point(source, folder, group.device, self._precision)
        if start.note:
            self._console.print(start.note)
        fixed_options = self._fixed_options(source, start.identity)
        correction_weight = fixed_options.get("--correction-weight", 1)
        if group.is_main:
            folder.begin(fixed_options)

        trainer = self._prepare(source, start.load(), correction_weight)
        resumed_at = trainer.steps
        self._train(trainer)
        if group.is_main:
            plot.draw(folder.path / PLOT, trainer.history)
            folder.deliver(trainer.write_checkpoint)
        group.barrier()

        # The last validation is of the files as written. They fit only once the trained model has left the device.
        batches = trainer.batches
        history = trainer.history
        del trainer
        gc.collect()
        saved_model = load_model(Checkpoint(folder.path), group.device, self._precision)
        recent_steps = min(MAX_RECENT_STEPS, len(history.losses) // 10 + 1)
        result = {
            "steps": len(history.losses),
            "resumed_at": resumed_at,
            "trained_s": history.trained_s,
            "l1": float(np.mean(history.losses[-recent_steps:])),
            "validation_l1": validation_l1(saved_model, batches, group, self._precision.dtype),
            "samples": len(batches.training_rows),
            "correction_share": batches.correction_share,
        }
        group.barrier()

        if group.is_main:
            report = {"format": FORMAT, "options": fixed_options, **result, "validations": history.validations}
            write_json(folder.path / REPORT, report)
            folder.end()
        snapshots = sorted(str(path) for path in folder.path.glob("step_*"))
        files = {"checkpoint": str(folder.path), "plot": str(folder.path / PLOT), "snapshots": snapshots}
        return FinishedRun(
            files | result | {"made_for": source.space.made_for}, list(source.episodes), str(group.device)
        )

    def _fixed_options(self, source: SampleSource, base_identity: str) -> dict[str, Any]:
        """All that must be the same for a run to resume, under the names that a refusal shows."""
        fixed: dict[str, Any] = {"the data": source.identity, "--base": base_identity}
        for name, value in asdict(self._plan).items():
            fixed[f"--{name}"] = value
        # This is left out unless it is given, so that runs from before the option existed still match.
        if self._setup.options.stats_key:
            fixed["--stats-key"] = self._setup.options.stats_key
        began_unweighted = self._folder.state.is_file() and self._folder.saved_option("--correction-weight") is None
        weight = self._setup.options.correction_weight or (1 if began_unweighted else CORRECTION_WEIGHT)
        if weight != 1 and source.correction_rows().any():
            fixed["--correction-weight"] = weight
        return fixed

    def _prepare(self, source: SampleSource, recipe: Recipe, correction_weight: float) -> Trainer:
        """Puts the samples on disk, and returns a trainer that is at the last saved step."""
        folder = self._folder
        group = self._group
        image_size = recipe.model.shape.image_size

        self._check_room(source, recipe)
        if group.is_main and not Samples.are_whole(folder.work, source, image_size):
            Samples.write(folder.work, source, image_size)
        group.barrier()

        samples = Samples(folder.work, source, image_size)
        micro_batch = self._setup.options.micro_batch or self._setup.default_micro_batch(self._plan, source)
        batches = Batches(samples, source, recipe, group, micro_batch, correction_weight)
        if batches.correction_share:
            self._console.print(f"Corrections make up {batches.correction_share:.0%} of each batch, on average.")
        recipe.fit_statistics(samples.labels, batches.stats)
        trainer = Trainer(recipe, batches, self._plan, group, self._setup.step_dtype(group.device))
        if folder.state.is_file():
            trainer.restore(folder.state)
        return trainer

    def _check_room(self, source: SampleSource, recipe: Recipe) -> None:
        device = self._group.device
        trained_bytes = sum(parameter.nbytes for parameter in recipe.trained_parameters().values())
        # Adam keeps two moments for each weight. They share the device with its gradient, and the disk with its value.
        state_bytes = 3 * trained_bytes
        free_bytes = memory.free_bytes(device)
        if state_bytes > free_bytes:
            raise AdpError(
                f"Out of memory: gradients and the optimiser need {state_bytes / 1e9:.1f} GB beside the model, and "
                f"{device} has {free_bytes / 1e9:.1f} GB left. Close other programs, or use a GPU with more."
            )
        if self._group.is_main:
            disk_bytes = {
                "frames": source.count * source.frame_bytes(recipe.model.shape.image_size),
                "checkpoints": (self._plan.snapshots + 1) * recipe.checkpoint_bytes,
                "resuming": 2 * state_bytes,  # the old state stays until the new one is whole
            }
            self._folder.check_room(disk_bytes)

    def _train(self, trainer: Trainer) -> None:
        group = self._group
        plot_path = self._folder.path / PLOT
        opening = f"Resuming at step {trainer.steps}" if trainer.steps else "Starting"
        self._console.print(
            f"{opening} on {group.size} x {group.device.type}, with {len(trainer.batches.training_rows)} samples. "
            f"The loss is plotted in {plot_path}. If the run is interrupted, the same command resumes it."
        )
        plotted_s = time.monotonic()
        with Progress(console=self._console, speed_estimate_period=MAX_UNSAVED_S) as bar:
            task = bar.add_task("Training", total=BAR_TICKS, completed=int(BAR_TICKS * trainer.done_share))
            while trainer.done_share < 1:
                first_step = trainer.steps
                reports = _reports_due(trainer)
                snapshots = _snapshots_due(trainer)
                save_at_s = trainer.history.trained_s + MAX_UNSAVED_S
                while (
                    _reports_due(trainer) == reports
                    and _snapshots_due(trainer) == snapshots
                    and trainer.history.trained_s < save_at_s
                ):
                    trainer.step()
                    bar.update(task, completed=BAR_TICKS * trainer.done_share)

                # The snapshot comes before the save, so that a run that is killed while it writes one writes it again.
                if group.is_main and snapshots < _snapshots_due(trainer) <= self._plan.snapshots:
                    path = self._folder.snapshot(trainer.steps, trainer.write_checkpoint)
                    self._console.print(f"Ready to try: checkpoint:={path}")
                held_out_l1 = trainer.validate()
                if group.is_main:
                    trainer.save(self._folder.state)
                if group.is_main and time.monotonic() - plotted_s > MIN_PLOT_INTERVAL_S:
                    plot.draw(plot_path, trainer.history)
                    plotted_s = time.monotonic()
                self._console.print(_report_line(trainer, first_step, held_out_l1))


def _reports_due(trainer: Trainer) -> int:
    return _parts_done(trainer.done_share, REPORTS)


def _snapshots_due(trainer: Trainer) -> int:
    """At the end of the run this counts one more than the plan's, which is the checkpoint itself."""
    return _parts_done(trainer.done_share, trainer.plan.snapshots + 1)


def _parts_done(done_share: float, parts: int) -> int:
    return int(done_share * parts + 1e-9)  # a part that is exactly done must not be rounded down


def _report_line(trainer: Trainer, first_step: int, held_out_l1: float | None) -> str:
    line = f"step {trainer.steps}: L1 {np.mean(trainer.history.losses[first_step:]):.4f}"
    if held_out_l1 is not None:
        line += f", held out {held_out_l1:.4f}"
    left_s = trainer.history.trained_s * (1 / trainer.done_share - 1)
    return f"{line}, {timedelta(seconds=round(left_s))} to go"
