"""`adp eval` in our simulator: which scenes are played, under which variants, and the result."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from adp_ros.assembly import make_gate
from adp_ros.errors import AdpError
from adp_ros.evaluation import ablations
from adp_ros.evaluation.evaluator import Evaluator
from adp_ros.evaluation.latency import MEASURED, Latency
from adp_ros.evaluation.outcomes import Outcome, summarise
from adp_ros.evaluation.results_log import open_log
from adp_ros.evaluation.rollout import Scene
from adp_ros.evaluation.variants import Variant, control_gate, unpruned
from adp_ros.plugins import PRUNING_METHODS, TASKS
from adp_ros.settings import Settings
from adp_ros.sim.table import has_distractors
from adp_ros.sim.tasks import known_task, make_task

LOG_NAME = "episodes.jsonl"
DEFAULT_EPISODES = 100  # over all tasks
MAX_FILMS = 20


def evaluate(
    settings: Settings,
    task: str | None,
    out: Path | None,
    stress: str,
    paired: bool,
    random_share: float | None,
    latency_text: str | None,
) -> dict[str, Any]:
    """`task` is as in `choose_scenes`. With `random_share`, a gate that prunes at random replaces the settings' one."""
    started_s = time.perf_counter()
    latency = Latency.parse(latency_text) if latency_text and latency_text != MEASURED else Latency()
    with _open_evaluator(settings, out) as evaluator:
        scenes = choose_scenes(settings, task, evaluator.player.space.instruction)
        if latency_text == MEASURED:
            latency = Latency.measure(evaluator.player.policy, settings, scenes[0].instruction)
        baseline = replace(unpruned(stress), latency=latency)
        chosen = Variant() if random_share is None else control_gate("random", random_share, evaluator.keep)
        chosen = replace(chosen, stress=stress, latency=latency)
        variants = {"unpruned": baseline, "chosen": chosen} if paired else {"chosen": chosen}
        outcomes = evaluator.run(variants, scenes)
        if out:
            played = zip(scenes, outcomes["chosen"], strict=True)
            failed = [scene for scene, outcome in played if not outcome.succeeded]
            for scene in failed[:MAX_FILMS]:
                evaluator.film(chosen, scene, out / "failures")

    summary = summarise(outcomes["chosen"], outcomes.get("unpruned"))
    rows = {"unpruned": summarise(outcomes["unpruned"])} if paired else {}
    row_name = summary["code"]["gate"] if random_share is None else "random"
    if settings.pruning != "adp":
        row_name += f", {summary['code']['pruning']}"
    rows[row_name] = summary
    summary = summary | {"latency_ms": {"full": 1e3 * latency.full_s, "pruned": 1e3 * latency.pruned_s}}
    return summary | {"rows": rows, "out": str(out) if out else None, "wall_s": time.perf_counter() - started_s}


def evaluate_ablations(settings: Settings, task: str | None, out: Path) -> dict[str, Any]:
    started_s = time.perf_counter()
    settings = replace(settings, compile=False)  # compiling each row's shapes would take longer than it saves
    with _open_evaluator(settings, out) as evaluator:
        scenes = choose_scenes(settings, task, evaluator.player.space.instruction)
        rows = ablations.run(evaluator, scenes, out)
    return rows[ablations.OURS] | {"rows": rows, "out": str(out), "wall_s": time.perf_counter() - started_s}


def choose_scenes(settings: Settings, task: str | None, own_instruction: str) -> list[Scene]:
    """`task` is `all`, a name that `task:=` takes, or None. `own_instruction` is the checkpoint's."""
    instruction = settings.instruction
    if task == "all" and instruction:
        raise AdpError("One instruction cannot serve all tasks. Name the task, or leave the instruction out.")
    if not task and not instruction and settings.checkpoint:
        instruction = own_instruction

    if task and task != "all":
        tasks = [task]
    elif instruction:
        known = known_task(instruction)
        if known is None:
            raise AdpError(f"The simulator cannot score '{instruction}'. Name the task to judge it by with --task.")
        tasks = [known.name]
    else:
        tasks = list(TASKS.ours)

    episodes = settings.episodes or DEFAULT_EPISODES // len(tasks)
    scenes = []
    for seed in range(settings.seed, settings.seed + episodes):
        for name in tasks:
            scenes.append(Scene(name, instruction or make_task(name).instruction, seed, has_distractors(settings)))
    return scenes


@contextmanager
def _open_evaluator(settings: Settings, out: Path | None) -> Iterator[Evaluator]:
    # A bad part fails now, and not after the baseline's episodes.
    make_gate(settings)
    PRUNING_METHODS.load(settings.pruning)
    with open_log(out, LOG_NAME, Outcome) as log, closing(Evaluator(settings, log)) as evaluator:
        yield evaluator
