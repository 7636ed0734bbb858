"""Make the controller and the planner from the settings. The live graph and the evaluator both start here."""

import time

import numpy as np

from adp_ros.control.action_space import DEFAULT_KEEP, FILE, ActionSpace, arm_name
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.controller import Controller
from adp_ros.control.gate import Gate
from adp_ros.control.gate.presets import GUARDED_FOR_REUSE
from adp_ros.control.kinematics import Chain
from adp_ros.control.limits import Limits
from adp_ros.control.planner import Planner, Predictor
from adp_ros.control.poses import ArmInfo
from adp_ros.control.tracking import DeadBandCompensator
from adp_ros.control.watchdog import WATCHED_NODES, Watchdog
from adp_ros.errors import AdpError
from adp_ros.plugins import GATES, PRUNING_METHODS
from adp_ros.settings import Settings
from adp_ros.settings.schema import GATE_OPTIONS, REUSE_KEEP

# An arm with a dead band may not move at all under lower limits than these.
DEAD_BAND_M_S = 0.03
DEAD_BAND_RAD_S = 0.2


def make_controller(settings: Settings, arm: ArmInfo) -> Controller:
    watched_nodes = ("camera",) if settings.role == "teleop" else WATCHED_NODES
    is_open_loop = settings.replan_steps == CHUNK_STEPS
    needs_compensation = arm.falls_short and not settings.dry_run
    return Controller(
        limits=_make_limits(settings, arm),
        watchdog=Watchdog(settings.heartbeat_timeout_s, watched_nodes),
        blend=settings.blend,
        open_loop_age_s=settings.open_loop_age_s if is_open_loop else None,
        compensator=DeadBandCompensator() if needs_compensation else None,
        dry_run=settings.dry_run,
    )


def make_planner(settings: Settings, model: Predictor, space: ActionSpace, gate: Gate) -> Planner:
    return Planner(model, space, gate, pruned_keep(settings, space), settings.replan_steps, time.perf_counter)


def make_gate(settings: Settings) -> Gate:
    changes: dict[str, object] = {}
    if settings.gate == "guarded" and settings.pruning == "reuse":
        changes |= GUARDED_FOR_REUSE
    for name in GATE_OPTIONS:
        value = getattr(settings, name)
        if value is None:
            continue
        if settings.gate == "off" or not GATES.is_ours(settings.gate):
            raise AdpError(f"{name} has no meaning for gate:={settings.gate}. Leave one out.")
        changes[name.removeprefix("gate_")] = value
    return Gate.preset(settings.gate, **changes)


def keeps_in_use(settings: Settings, space: ActionSpace | None) -> list[float]:
    """Every share of the tokens that a run can ask for, the smallest last."""
    if settings.gate == "off":
        return [1.0]
    return [1.0, pruned_keep(settings, space)]


def pruned_keep(settings: Settings, space: ActionSpace | None) -> float:
    """The share of the visual tokens that a pruned call computes. An action space's `keep` is for dropping them."""
    if settings.keep:
        return settings.keep
    if settings.pruning == "reuse":
        return REUSE_KEEP
    return space.keep if space else DEFAULT_KEEP


def code_in_use(settings: Settings) -> dict[str, str]:
    """Which gate and pruning method a result came from."""
    return {"gate": GATES.identify(settings.gate), "pruning": PRUNING_METHODS.identify(settings.pruning)}


def check_space(settings: Settings, space: ActionSpace | None, own_space: ActionSpace | None) -> ActionSpace:
    """`space` is the one in use, and `own_space` what the checkpoint would have without the user's choice."""
    if space is None:
        raise AdpError(
            f"The checkpoint has no {FILE}, so its units and frames are unknown. "
            "Set action_space to a YAML file that states them. If it was trained in our convention, "
            "name the arm that it was trained on: `jaco2` or `kortex`."
        )
    for stated in (space, own_space):
        if stated and "libero" in (stated.made_for, stated.proprio):
            raise AdpError(
                "This checkpoint was made for LIBERO's arm and frames. Use it with `adp eval --suite`, not a Jaco2."
            )
    own_arm = own_space.arm if own_space else None
    space = space.with_arm(own_arm)
    if own_arm and space.arm != own_arm:
        raise AdpError(
            f"The checkpoint was trained on the arm {own_arm}, but action_space says {space.arm}. "
            "An action space cannot change that, so leave it out."
        )
    _check_views(settings, space)
    if settings.dry_run:  # Nothing moves, so any arm will do.
        return space
    if not settings.is_simulated:
        _check_for_real_arm(settings, space, own_space)
    if space.arm and space.arm != arm_name(settings.arm_label):
        raise AdpError(
            f"The action space is for the arm {space.arm}, and {settings.arm_label} has another base frame. "
            "Use a checkpoint and an action space for this arm, or watch this one with dry_run:=true."
        )
    return space


def _check_views(settings: Settings, space: ActionSpace) -> None:
    if "scene" not in settings.camera_views:  # The simulator or another machine makes the frames.
        return
    has_wrist_camera = "wrist" in settings.camera_views
    if has_wrist_camera != ("wrist" in space.views):
        cure = "Leave out the wrist camera" if has_wrist_camera else "Set wrist_camera or wrist_camera_topic"
        raise AdpError(f"The action space has the views: {', '.join(space.views)}. {cure}.")


def _check_for_real_arm(settings: Settings, space: ActionSpace, own_space: ActionSpace | None) -> None:
    for stated in (space, own_space):
        if stated and stated.made_for != "real":
            raise AdpError(
                "This checkpoint was made for a simulator, and never moves a real arm. "
                "Use one that was fine-tuned on yours, or watch this one with dry_run:=true."
            )
    if own_space and own_space.rate_hz != space.rate_hz:
        raise AdpError(
            f"The checkpoint was trained at {own_space.rate_hz:g} Hz, but action_space says {space.rate_hz:g}. "
            "A real arm runs only at the checkpoint's own rate."
        )
    if space.arm is None:
        place = settings.action_space or f"the {FILE} in the checkpoint"
        raise AdpError(
            "The action space does not say which arm the checkpoint was trained on, and arms differ in their "
            f"base frames. If it was this one, add the line `arm: {arm_name(settings.arm_label)}` to {place}."
        )


def _make_limits(settings: Settings, arm: ArmInfo) -> Limits:
    is_too_slow = settings.max_speed_m_s < DEAD_BAND_M_S or settings.max_turn_rad_s < DEAD_BAND_RAD_S
    if arm.falls_short and is_too_slow:
        raise AdpError(
            "This arm may ignore such slow commands. "
            f"Allow max_speed_m_s {DEAD_BAND_M_S} and max_turn_rad_s {DEAD_BAND_RAD_S} or more."
        )
    top_speed_m_s, top_turn_rad_s = arm.top_speeds
    low_m, high_m = settings.workspace_corners_m
    return Limits(
        speed_m_s=min(settings.max_speed_m_s, top_speed_m_s),
        turn_rad_s=min(settings.max_turn_rad_s, top_turn_rad_s),
        acceleration_m_s2=settings.max_acceleration_m_s2,
        turn_acceleration_rad_s2=settings.max_turn_acceleration_rad_s2,
        low_m=np.array(low_m),
        high_m=np.array(high_m),
        chain=Chain(arm.urdf) if arm.urdf else None,
        top_speeds=arm.top_speeds,
    )
