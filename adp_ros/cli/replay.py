"""Run a recorded bag under another checkpoint, gate, pruning method or keep, and show how actions and cost change."""

import argparse
from typing import Any

from adp_ros.bags.tables import PERCENTILES
from adp_ros.cli.options import MODEL, add_settings, given_settings, path_option
from adp_ros.display.tables import as_text

COSTS = {
    "pruned_share": ("calls pruned", ".0%"),
    "tokens": ("visual tokens, mean", ".1f"),
    "llm_gflops": ("LLM GFLOPs, mean", ".4g"),
    "model_ms": ("model ms, median, both timed here", ".1f"),
}
CHANGES = {"linear_change_m_s": "linear, mm/s", "angular_change_rad_s": "angular, mrad/s"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=path_option, help="recorded with frames; what you leave unset is as it was then")
    add_settings(parser, "gate", "pruning", "keep", "instruction", *MODEL, "namespace")


def run(options: argparse.Namespace) -> dict[str, Any]:
    from rich.console import Console

    from adp_ros.bags.replay import replay

    with Console(stderr=True).status("Replaying"):
        return replay(options.bag, given_settings(options))


def describe(result: dict[str, Any]) -> str:
    costs = [["Cost", "recorded", "replayed"]]
    for part, replayed in result["code"]["replayed"].items():
        costs.append([part, str(result["code"]["recorded"].get(part)), replayed])
    for name, (label, form) in COSTS.items():
        values = [result["recorded"][name], result["replayed"][name]]
        costs.append([label, *("-" if value is None else format(value, form) for value in values)])

    changes = [["A chunk's largest change", *PERCENTILES]]
    for name, label in CHANGES.items():
        changes.append([label, *(f"{1e3 * result[name][percentile]:.1f}" for percentile in PERCENTILES)])

    calls = f"{result['calls']} calls"
    if result["skipped"]:
        calls += f"; {result['skipped']} more were left out, because the recorder lost a frame, pose or chunk"
    gripper = f"The gripper differs in {result['gripper_flipped_share']:.1%} of steps. {calls}."
    live = f"In the live run, which shared its cores, a call took {result['recorded']['live_model_ms']:.1f} ms."
    return "\n\n".join([as_text(costs), live, as_text(changes), gripper, *result["notes"]])
