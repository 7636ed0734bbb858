"""Run a bag's frames and poses through the live planner again, and compare its chunks with the recorded ones."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from adp_ros.assembly import check_space, code_in_use, keeps_in_use, make_gate, make_planner
from adp_ros.bags.calls import CallReader, RecordedCall
from adp_ros.bags.migration import SIGNALS_NOTE, had_signals, upgraded_run
from adp_ros.bags.profile import choose_namespace, spread
from adp_ros.bags.reader import Bag
from adp_ros.control.planner import Plan, Planner
from adp_ros.control.poses import lengths
from adp_ros.errors import AdpError
from adp_ros.files import same_weights
from adp_ros.plugins import GATES, PRUNING_METHODS
from adp_ros.policy import Policy
from adp_ros.ros import decode, topics
from adp_ros.settings import Settings, resolve
from adp_ros.settings.schema import GATE_OPTIONS

OF_CHECKPOINT = ("action_space", "stats_key")
OF_MODEL = ("checkpoint", *OF_CHECKPOINT, "dtype", "gate", *GATE_OPTIONS, "pruning", "keep")
RECORDED = (*OF_MODEL, "replan_steps")  # the settings that are taken from the bag
CHANGEABLE = (*OF_MODEL, "instruction", "compute", "compile", "threads", "namespace")
SAME_STEP_S = 1e-6
LIVE_SPARE_CORES = 2  # as in the inference node, since rounding depends on the number of threads


def replay(path: Path, given: dict[str, object]) -> dict[str, Any]:
    """`given` holds the settings that the user changes."""
    namespace = resolve(given).namespace
    for name in given:
        if name not in CHANGEABLE:
            raise AdpError(f"A replay cannot change {name}. It can change: {', '.join(CHANGEABLE)}.")
    runs = _recorded_runs(Bag(path))
    namespace = choose_namespace(list(runs), namespace if "namespace" in given else None)
    run = upgraded_run(runs[namespace])
    settings = _replay_settings(run["settings"], given)

    policy = _load_policy(settings, run["fingerprint"], is_named="checkpoint" in given)
    space = check_space(replace(settings, dry_run=True), policy.action_space, policy.own_action_space)
    session = policy.session(settings.pruning)
    planner = make_planner(settings, session, space, make_gate(settings))
    code = {"recorded": run["code"], "replayed": code_in_use(settings)}
    session.warm_up(settings.instruction or run["instruction"], keeps_in_use(settings, space))

    bag = Bag(path)
    result = _compare_calls(bag, namespace, planner, policy.visual_tokens, settings.instruction)
    notes = list(bag.notes)
    if had_signals(run["settings"]):
        notes.append(SIGNALS_NOTE)
    return result | {"code": code, "notes": notes}


def _recorded_runs(bag: Bag) -> dict[str, dict[str, Any]]:
    """What the `run` topic says, by namespace."""
    runs = {}
    for message in bag:
        namespace, _, topic = message.topic.rpartition("/")
        if topic == topics.RUN and message.kind == topics.RECORDED[topics.RUN]:
            run = decode.run(message.decode())
            if run:
                runs[namespace or "/"] = run
    if not runs:
        raise AdpError("The bag has no `run` topic of ours, so its settings are unknown. See docs/profiling.md.")
    return runs


def _replay_settings(recorded: dict[str, Any], given: dict[str, object]) -> Settings:
    replaced: list[str] = []
    if "checkpoint" in given:
        replaced += OF_CHECKPOINT
    if "gate" in given:
        replaced += GATE_OPTIONS
    kept = {name: recorded[name] for name in RECORDED if name not in replaced}
    settings = resolve(kept | given)
    for registry in (GATES, PRUNING_METHODS):
        part = getattr(settings, registry.setting)
        if registry.setting not in given and not registry.is_ours(part):
            raise AdpError(
                f"The bag was recorded with {registry.setting} {part!r}, and a replay never runs code because a bag "
                f"names it. If you trust that code, name it yourself with --{registry.setting}. Or name one of ours."
            )
    return settings


def _load_policy(settings: Settings, recorded_fingerprint: str, is_named: bool) -> Policy:
    policy = Policy.from_settings(settings, spare_cores=LIVE_SPARE_CORES)
    is_bundled = not settings.checkpoint
    if not is_named and not same_weights(recorded_fingerprint, policy.fingerprint, is_bundled):
        raise AdpError(
            "The checkpoint has changed since this was recorded. To compare them, name it with --checkpoint."
        )
    return policy


def _compare_calls(
    bag: Bag, namespace: str, planner: Planner, visual_tokens: int, instruction: str | None
) -> dict[str, Any]:
    """`instruction` replaces the recorded ones."""
    reader = CallReader(namespace, planner.space.views, planner.history)
    columns: dict[str, list[float]] = defaultdict(list)
    unplanned = 0
    for call in reader.calls(bag):
        if call.trace["fresh"] == "true":
            planner.reset()
        plan = planner.plan(call.stamp_s, call.frames, instruction or call.trace["instruction"])
        if plan is None:
            unplanned += 1
            continue
        for name, value in _compare_call(call, plan, visual_tokens).items():
            columns[name].append(value)
    skipped = reader.skipped + unplanned
    if not columns:
        raise AdpError(
            f"None of the bag's {skipped} calls has its frames, poses and chunk. "
            "Record with record_frames:=true, and replay a checkpoint with the same views."
        )
    return {
        "calls": len(columns["difference"]),
        "skipped": skipped,
        "max_difference": float(np.max(columns["difference"])),
        "linear_change_m_s": spread(np.array(columns["linear_change_m_s"])),
        "angular_change_rad_s": spread(np.array(columns["angular_change_rad_s"])),
        "gripper_flipped_share": float(np.mean(columns["gripper_flipped_share"])),
        "recorded": _costs(columns, "recorded"),
        "replayed": _costs(columns, "replayed"),
    }


def _compare_call(call: RecordedCall, plan: Plan, visual_tokens: int) -> dict[str, float]:
    if abs(plan.chunk.step_s - call.chunk.step_s) > SAME_STEP_S:
        raise AdpError("This checkpoint's rate differs from the recorded one's, so their steps cannot be compared.")
    change = plan.chunk.actions - call.chunk.actions
    linear_change_m_s, angular_change_rad_s = lengths(change[:, :6]).max(axis=0)
    is_open = plan.chunk.actions[:, 6] > 0.5
    was_open = call.chunk.actions[:, 6] > 0.5
    return {
        "difference": np.abs(change).max(),
        "linear_change_m_s": linear_change_m_s,
        "angular_change_rad_s": angular_change_rad_s,
        "gripper_flipped_share": (is_open != was_open).mean(),
        "recorded pruned": call.trace["pruned"] == "true",
        "recorded tokens": float(call.trace["tokens"]),
        "recorded llm_gflops": float(call.trace["llm_gflops"]),
        "recorded model_ms": float(call.trace["model_ms"]),
        "replayed pruned": plan.kept is not None,
        "replayed tokens": visual_tokens if plan.kept is None else len(plan.kept),
        "replayed llm_gflops": plan.prediction.llm_flops / 1e9,
        "replayed model_ms": plan.model_s * 1e3,
    }


def _costs(columns: dict[str, list[float]], side: str) -> dict[str, float]:
    return {
        "pruned_share": float(np.mean(columns[f"{side} pruned"])),
        "tokens": float(np.mean(columns[f"{side} tokens"])),
        "llm_gflops": float(np.mean(columns[f"{side} llm_gflops"])),
        "model_ms": float(np.median(columns[f"{side} model_ms"])),
    }
