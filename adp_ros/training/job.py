"""From what the user asked for to a run: the samples, the recipe, and the defaults of each."""

import difflib
import json
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from adp_ros.control.action_space import ActionSpace
from adp_ros.errors import AdpError, unknown
from adp_ros.policy.checkpoint import Checkpoint
from adp_ros.policy.precision import Precision, choose_precision
from adp_ros.policy.weights import load_model
from adp_ros.training import inherit, lora
from adp_ros.training.folder import RunFolder
from adp_ros.training.process_group import ProcessGroup, joined
from adp_ros.training.recipe import Recipe
from adp_ros.training.run import run
from adp_ros.training.samples import Source
from adp_ros.training.tiny import instructed, scratch
from adp_ros.training.trainer import TrainingPlan

TINY, PUBLIC_BASE = "tiny", "openvla/openvla-7b"
TINY_STEPS, TINY_BATCH = 3000, 32
EXPERT_FRAMES, EXPERT_SAMPLES, EXPERT_GPU_BATCH = 80_000, 1_500_000, 512  # the bundled policy's
LORA_HOURS, LORA_BATCH_PER_PROCESS, LORA_SNAPSHOTS = 10.0, 8, 3
LORA_VIEWS_AT_ONCE = 8  # which fit in 24 GB


@dataclass(frozen=True)
class Job:
    """The options of `adp train`. None is the default."""

    out: Path
    dataset: Path | None
    base: str | None
    steps: int | None
    hours: float | None
    batch: int | None
    micro_batch: int | None
    snapshots: int | None
    frames: int | None
    action_space: str | None
    seed: int
    compute: str
    dtype: str


def train(job: Job) -> dict[str, Any] | None:
    """The result, in the first process alone."""
    base = job.base or (PUBLIC_BASE if job.dataset else TINY)
    is_tiny, folder = base.lower() == TINY, RunFolder(job.out)
    if not (is_tiny or "/" in base or Path(base).exists()) and difflib.get_close_matches(base.lower(), [TINY]):
        raise unknown("base", base, [TINY, "a folder", "a Hub name"])
    with joined("cpu" if is_tiny and job.dataset and job.compute == "auto" else job.compute) as team:
        precision = choose_precision("float32" if is_tiny and job.dtype == "auto" else job.dtype, team.device)
        if precision.lossy or (is_tiny and precision.name != "float32"):
            raise AdpError(f"{base} does not train in {precision.name}. Leave out --dtype.")
        if base == PUBLIC_BASE and job.compute == "auto" and team.device.type == "cpu":
            raise AdpError(f"{base} needs an NVIDIA GPU with 24 GB, and torch sees none. --base tiny trains on a CPU.")
        plan = _plan(job, is_tiny, team)
        try:
            with folder.claimed() if team.leads else nullcontext():
                source = _source(job, plan)
                at_once = job.micro_batch or (plan.batch if is_tiny else LORA_VIEWS_AT_ONCE // len(source.space.views))
                torch.manual_seed(job.seed)  # so every process starts from the same weights
                start = _tiny(source, job, team) if is_tiny else _lora(source, base, folder, team, precision)
                result = run(folder, source, *start, plan, team, precision, at_once)
        except torch.OutOfMemoryError as error:
            raise AdpError(
                f"Out of memory on {team.device}. Close other programs that use it, or go on with a smaller "
                "--micro-batch, such as 2, which changes only the speed."
            ) from error
        except (OSError, SafetensorError) as error:
            raise AdpError(f"{error}. Once that is put right, the same command goes on from its last save.") from error
    return result if team.leads else None


def _plan(job: Job, is_tiny: bool, team: ProcessGroup) -> TrainingPlan:
    steps, hours = job.steps, job.hours
    tiny_batch = EXPERT_GPU_BATCH if not job.dataset and team.device.type == "cuda" else TINY_BATCH
    batch = job.batch or (tiny_batch if is_tiny else LORA_BATCH_PER_PROCESS * team.size)
    if not steps and not hours:
        tiny_steps = TINY_STEPS if job.dataset else max(EXPERT_SAMPLES // batch, 1)
        steps, hours = (tiny_steps, None) if is_tiny else (None, LORA_HOURS)
    if batch < team.size:
        raise AdpError(f"A batch of {batch} leaves some of the {team.size} processes idle. Use a larger --batch.")
    snapshots = job.snapshots if job.snapshots is not None else 0 if is_tiny else LORA_SNAPSHOTS
    return TrainingPlan(steps, hours, batch, job.seed, min(snapshots, steps - 1) if steps else snapshots)


def _source(job: Job, plan: TrainingPlan) -> Source:
    # Imported here: the expert needs MuJoCo, and recordings need the bag libraries.
    if job.dataset is None:
        from adp_ros.training.tiny import expert_samples

        useful = max(plan.steps * plan.batch // 2, 16) if plan.steps else EXPERT_FRAMES
        return expert_samples.source(job.frames or min(useful, EXPERT_FRAMES), job.seed)
    from adp_ros.datasets.steps import read_dataset
    from adp_ros.training import recordings

    space = ActionSpace.find(job.action_space, job.dataset, "") if job.action_space else None
    return recordings.source(read_dataset(job.dataset, space))


def _tiny(source: Source, job: Job, team: ProcessGroup) -> tuple[str, Callable[[], Recipe]]:
    kind = scratch.FewLayouts if job.dataset else instructed.Instructed
    return TINY, lambda: kind(source).to(team.device)


def _lora(
    source: Source, name: str, folder: RunFolder, team: ProcessGroup, precision: Precision
) -> tuple[str, Callable[[], Recipe]]:
    base = lora.open_base(name, source.space)
    identity = f"the checkpoint with hash {base.fingerprint()}"
    ranges = None
    if _base_of_saved_run(folder) != identity:  # a run that began with the data's statistics alone must keep them
        ranges, note = inherit.read_base_ranges(Checkpoint(base.folder, needs_head=False), source.space)
        if note and team.leads:
            print(note, file=sys.stderr)
    if ranges:
        identity += " and its statistics"  # which also keeps an earlier release from resuming it with others
    return identity, lambda: lora.Lora(base, load_model(base, team.device, precision), ranges)


def _base_of_saved_run(folder: RunFolder) -> str | None:
    if not folder.state.is_file():
        return None
    try:
        return str(json.loads((folder.work / "options.json").read_bytes())["--base"])
    except (OSError, ValueError, KeyError, TypeError):
        return None  # `RunFolder.begin` reads the file next, and deals with damage
