"""Run a recorded bag under another checkpoint, gate or keep ratio, and show how actions and cost change."""

import argparse
from dataclasses import replace
from typing import Any

from adp_ros.bags import tables
from adp_ros.bags.migration import SIGNALS_NOTE, had_signals
from adp_ros.cli.options import MODEL, add_settings, given_settings, path_option
from adp_ros.display.tables import as_text
from adp_ros.errors import AdpError
from adp_ros.files import same_weights
from adp_ros.settings import resolve
from adp_ros.settings.schema import GATE_OPTIONS

OF_CHECKPOINT = ("action_space", "stats_key")
RECORDED = ("checkpoint", *OF_CHECKPOINT, "dtype", "gate", *GATE_OPTIONS, "keep", "replan_steps")
CHANGEABLE = (*RECORDED[:-1], "instruction", "compute", "compile", "threads", "namespace")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=path_option, help="recorded with frames; what you leave unset is as it was then")
    add_settings(parser, "gate", "keep", "instruction", *MODEL, "namespace")


def run(options: argparse.Namespace) -> dict[str, Any]:
    given = given_settings(options)
    wanted = resolve(given)
    if fixed := [name for name in given if name not in CHANGEABLE]:
        raise AdpError(f"A replay cannot change {fixed[0]}. It can change: {', '.join(CHANGEABLE)}.")

    from rich.console import Console

    from adp_ros.bags.profile import choose_namespace
    from adp_ros.bags.reader import Bag
    from adp_ros.ros import decode, topics

    with Console(stderr=True).status("Replaying"):
        found = (m for m in Bag(options.bag) if m.topic.endswith(f"/{topics.RUN}"))
        runs = {
            m.topic.rpartition("/")[0] or "/": r
            for m in found
            if m.kind == topics.RECORDED[topics.RUN]
            if (r := decode.run(m.decode()))
        }
        if not runs:
            raise AdpError("The bag has no `run` topic of ours, so its settings are unknown. See docs/profiling.md.")
        namespace = choose_namespace(list(runs), wanted.namespace if "namespace" in given else None)
        recorded = runs[namespace]
        replaced = OF_CHECKPOINT * ("checkpoint" in given) + GATE_OPTIONS * ("gate" in given)
        then = recorded["settings"]
        settings = resolve({name: then[name] for name in RECORDED if name not in replaced} | given)

        from adp_ros.assembly import check_space, keeps_in_use, make_gate, make_planner
        from adp_ros.bags.replay import replay
        from adp_ros.policy import Policy

        policy = Policy.from_settings(settings, spare_cores=2)
        unchanged = same_weights(recorded["fingerprint"], policy.fingerprint, not settings.checkpoint)
        if "checkpoint" not in given and not unchanged:
            raise AdpError(
                "The checkpoint has changed since this was recorded. To compare them, name it with --checkpoint."
            )
        space = check_space(replace(settings, dry_run=True), policy.action_space, policy.own_action_space)
        session = policy.session()
        planner = make_planner(settings, session, space, make_gate(settings))
        session.warm_up(settings.instruction or recorded["instruction"], keeps_in_use(settings, space))
        bag = Bag(options.bag)
        result = replay(bag, namespace, policy, planner, settings.instruction)
        return result | {"notes": [*bag.notes, SIGNALS_NOTE] if had_signals(then) else bag.notes}


def describe(result: dict[str, Any]) -> str:
    forms = {"pruned_share": ("calls pruned", "{:.0%}"), "tokens": ("visual tokens, mean", "{:.1f}")}
    forms |= {"llm_gflops": ("LLM GFLOPs, mean", "{:.4g}"), "model_ms": ("model ms, median", "{:.1f}")}
    costs = [
        [label, *(form.format(result[side][key]) for side in ("recorded", "replayed"))]
        for key, (label, form) in forms.items()
    ]
    changes = [
        [label, *(f"{1e3 * result[key][figure]:.1f}" for figure in tables.SPREAD)]
        for key, label in (("linear_change_m_s", "linear, mm/s"), ("angular_change_rad_s", "angular, mrad/s"))
    ]
    skipped = f"; {result['skipped']} lacked a frame, pose or chunk" if result["skipped"] else ""
    return "\n\n".join(
        [
            as_text([["Cost", "recorded", "replayed"], *costs]),
            as_text([["A chunk's largest change", *tables.SPREAD], *changes]),
            f"The gripper differs in {result['gripper_flipped_share']:.1%} of steps. {result['calls']} calls{skipped}.",
            *result["notes"],
        ]
    )
