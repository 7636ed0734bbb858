"""Measure success in the simulator, faster than real time and without ROS; or on LIBERO."""

import argparse
import time
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from adp_ros.cli import libero
from adp_ros.cli.options import MODEL, add_settings, count, path_option, read_settings
from adp_ros.display.tables import as_text
from adp_ros.errors import AdpError, unknown
from adp_ros.settings import Settings
from adp_ros.sim.table import has_distractors

if TYPE_CHECKING:
    from adp_ros.evaluation.rollout import Scene

LIVE_ONLY = {"arm": "sim", "dry_run": False, "role": "all"} | dict.fromkeys(
    ["camera", "camera_topic", "duration", "record", "device", "dataset"]
)
DEFAULT_EPISODES, MAX_VIDEOS, MAX_LISTED = 100, 20, 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--task", type=str.lower, help="pot, carrot, cube, wipe or all (default: all, or your own checkpoint's one)")
    add("--episodes", type=count, help=f"of each task (default: {DEFAULT_EPISODES} in all)")
    add("--gate", type=str.lower, help="off, paper, repo, guarded (default), or random as a control")
    add("--pruned-share", type=float, metavar="P", help="the share of windows that `random` prunes")
    add("--stress", type=str.lower, choices=("moved", "held"), help="move the object, or hold the arm, in mid-reach")
    add("--paired", action="store_true", help="run the same scenes unpruned too, and give the change")
    add("--ablations", action="store_true", help="the whole table of gates, keeps and rankings, and its plot")
    add("--out", type=path_option, metavar="DIR", help="store episodes here, go on from them, and film the failures")
    add("--suite", type=str.lower, help="a LIBERO suite, such as libero_spatial, in place of our simulator")
    add_settings(parser, "keep", "seed", *MODEL)


def run(options: argparse.Namespace) -> dict[str, Any]:
    is_random = options.gate == "random"
    if is_random != (options.pruned_share is not None):
        raise AdpError("--gate random and --pruned-share go together. Give both or neither.")
    if options.ablations and (not options.out or options.gate or options.stress or options.suite):
        raise AdpError("--ablations needs --out, and chooses its own gates and stresses in our simulator.")
    if options.suite and (options.stress or options.paired or is_random):
        raise AdpError("--stress, --paired and --gate random are for our simulator. Leave them out with --suite.")
    options.gate = None if is_random else options.gate
    task, options.task = options.task, None
    settings = read_settings(options)
    options.task = task
    for name, default in LIVE_ONLY.items():
        if getattr(settings, name) != default:
            raise AdpError(f"{name} has no effect in lock step. Leave it out, or use `adp run`.")
    if options.suite:
        return libero.run(options, settings)

    from adp_ros.evaluation import ablations
    from adp_ros.evaluation.evaluator import Evaluator, Variant
    from adp_ros.evaluation.lines import open_lines
    from adp_ros.evaluation.outcomes import Ledger, summarise
    from adp_ros.sim.task import TASKS

    if options.task not in (None, "all", *TASKS):
        raise unknown("task", options.task, ["all", *TASKS])
    if options.ablations:  # a CUDA graph would go on ranking as it was captured
        settings = replace(settings, compile=False)
    started_s = time.perf_counter()
    with open_lines(options.out, "episodes.jsonl") as lines, closing(Evaluator(settings, Ledger(lines))) as evaluator:
        scenes = _scenes(options.task, settings, evaluator.player.space.instruction)
        if options.ablations:
            rows = ablations.run(evaluator, scenes, options.out)
            return rows[ablations.OURS] | {
                "rows": rows,
                "out": str(options.out),
                "wall_s": time.perf_counter() - started_s,
            }
        variant = ablations.control("random", options.pruned_share, evaluator.keep) if is_random else Variant()
        variant = replace(variant, stress=options.stress or "none")
        unpruned = {"unpruned": Variant({"gate": "off"}, stress=variant.stress)} if options.paired else {}
        outcomes = evaluator.run(unpruned | {"chosen": variant}, scenes)
        failed = [scene for scene, o in zip(scenes, outcomes["chosen"], strict=True) if o.outcome != "success"]
        for scene in failed[:MAX_VIDEOS] if options.out else []:
            evaluator.film(variant, scene, options.out / "failures")
    result = summarise(outcomes["chosen"], outcomes.get("unpruned"))
    rows = {name: summarise(outcomes[name]) for name in unpruned} | {"random" if is_random else settings.gate: result}
    return result | {"rows": rows, "out": options.out and str(options.out), "wall_s": time.perf_counter() - started_s}


def _scenes(name: str | None, settings: Settings, own_instruction: str) -> "list[Scene]":
    from adp_ros.evaluation.rollout import Scene
    from adp_ros.sim.task import TASKS, meant_by

    if name == "all" and settings.instruction:
        raise AdpError("One instruction cannot serve all tasks. Name the task, or leave the instruction out.")
    words = settings.instruction or (own_instruction if settings.checkpoint and not name else "")
    tasks = [TASKS[name]] if name in TASKS else [meant_by(words)] if words else list(TASKS.values())
    tasks = [replace(task, instruction=words or task.instruction) for task in tasks]
    seeds = range(settings.seed, settings.seed + (settings.episodes or DEFAULT_EPISODES // len(tasks)))
    return [Scene(task, seed, has_distractors(settings)) for seed in seeds for task in tasks]


def describe(result: dict[str, Any]) -> str:
    from adp_ros.evaluation.outcomes import table

    if "suite" in result:
        return libero.describe(result)
    failures = [f"{episode} ({outcome})" for episode, outcome in result["failures"].items()]
    lines = [
        as_text(table(result["rows"])),
        "",
        "By task: " + ", ".join(f"{task} {rate:.0%}" for task, rate in result["tasks"].items()),
        *([f"Failed:  {', '.join(failures[:MAX_LISTED])}{', ...' * (len(failures) > MAX_LISTED)}"] if failures else []),
        f"Took {result['wall_s']:.0f} s. These are simulated episodes, with 95 % intervals.",
    ]
    return "\n".join(
        lines + ([f"The episodes, and any plot or films of failures, are in {result['out']}."] if result["out"] else [])
    )
