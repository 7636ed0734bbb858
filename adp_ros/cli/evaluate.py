"""Measure success in the simulator, faster than real time and without ROS; or on LIBERO."""

import argparse
from typing import Any

from adp_ros.cli import libero
from adp_ros.cli.options import MODEL, add_settings, count, given_settings, path_option
from adp_ros.display.tables import as_text
from adp_ros.errors import AdpError, unknown
from adp_ros.plugins import OWN_CODE_FORM, TASKS
from adp_ros.settings import Settings, resolve

LIVE_ONLY = ("arm", "dry_run", "role", "camera", "camera_topic", "duration", "record", "device", "dataset")
MAX_LISTED_FAILURES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--task", help=f"pot, carrot, cube, wipe, all or {OWN_CODE_FORM} (default: all, or your own checkpoint's one)")
    add("--episodes", type=count, help="of each task (default: 100 in all)")
    add("--gate", help=f"off, paper, repo, guarded (default), {OWN_CODE_FORM}, or random as a control")
    add("--pruned-share", type=float, metavar="P", help="the share of windows that `--gate random` prunes")
    add(
        "--stress",
        type=str.lower,
        choices=("moved", "held", "shifted", "dim"),
        help="move the object or hold the arm in mid-reach, shift the camera by 2 cm, or halve the light",
    )
    add("--latency", type=str.lower, help="frame to chunk: `measured`, or ms as ALL or FULL,PRUNED (default: 20)")
    add("--paired", action="store_true", help="run the same scenes unpruned too, and give the change")
    add("--ablations", action="store_true", help="the whole table of gates, keeps and rankings, and its plot")
    add("--out", type=path_option, metavar="DIR", help="store episodes here, go on from them, and film the failures")
    add("--suite", type=str.lower, help="a LIBERO suite, such as libero_spatial, in place of our simulator")
    add_settings(parser, "pruning", "keep", "seed", *MODEL)


def run(options: argparse.Namespace) -> dict[str, Any]:
    given = given_settings(options)
    is_random = str(given.get("gate")).lower() == "random"
    _check_options(options, is_random, names_gate="gate" in given)
    # The settings know neither the random gate, nor `all` and LIBERO's numbers as tasks.
    if is_random:
        del given["gate"]
    task_text = str(given.pop("task", "")).strip()
    settings = resolve(given)
    for name in LIVE_ONLY:
        if getattr(settings, name) != getattr(Settings, name):
            raise AdpError(f"{name} has no effect in lock step. Leave it out, or use `adp run`.")

    if options.suite:
        from adp_ros.evaluation.libero.suite import run_suite

        return run_suite(options.suite, task_text or "all", options.out, settings)

    task = _parse_task(task_text) if task_text else settings.task
    from adp_ros.evaluation.simulated import evaluate, evaluate_ablations

    if options.ablations:
        return evaluate_ablations(settings, task, options.out)
    stress = options.stress or "none"
    return evaluate(settings, task, options.out, stress, options.paired, options.pruned_share, options.latency)


def _check_options(options: argparse.Namespace, is_random: bool, names_gate: bool) -> None:
    if is_random != (options.pruned_share is not None):
        raise AdpError("--gate random and --pruned-share go together. Give both or neither.")
    if options.ablations and (not options.out or names_gate or options.stress or options.suite):
        raise AdpError("--ablations needs --out, and chooses its own gates and stresses in our simulator.")
    if options.latency and (options.ablations or options.suite):
        raise AdpError("--ablations and --suite fix their own timing. Leave out --latency.")
    if options.suite and (options.stress or options.paired or is_random):
        raise AdpError("--stress, --paired and --gate random are for our simulator. Leave them out with --suite.")


def _parse_task(text: str) -> str:
    if text.lower() == "all":
        return "all"
    if ":" not in text and not TASKS.is_ours(text):
        raise unknown("task", text, ["all", *TASKS.ours, OWN_CODE_FORM])
    return TASKS.parse(text)


def describe(result: dict[str, Any]) -> str:
    if "suite" in result:
        return libero.describe(result)

    from adp_ros.evaluation.outcomes import table

    by_task = ", ".join(f"{task} {rate:.0%}" for task, rate in result["tasks"].items())
    lines = [as_text(table(result["rows"])), "", f"By task: {by_task}"]
    failures = [f"{episode} ({outcome})" for episode, outcome in result["failures"].items()]
    if len(failures) > MAX_LISTED_FAILURES:
        failures = [*failures[:MAX_LISTED_FAILURES], "..."]
    if failures:
        lines.append(f"Failed:  {', '.join(failures)}")
    if result["reaction_s"] is not None:
        lines.append(f"The arm turned towards the moved object after a median of {result['reaction_s']:.2f} s.")
    if "latency_ms" in result:
        full_ms = result["latency_ms"]["full"]
        pruned_ms = result["latency_ms"]["pruned"]
        lines.append(f"Full and pruned calls took --latency {full_ms:g},{pruned_ms:g}, in ms from frame to chunk.")
    lines.append(f"Took {result['wall_s']:.0f} s. These are simulated episodes, with 95 % intervals.")
    if result["out"]:
        lines.append(f"The episodes, and any plot or films of failures, are in {result['out']}.")
    return "\n".join(lines)
