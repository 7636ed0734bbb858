"""Make the controller and the planner from the settings. The live graph and the evaluator both start here."""

import time

import numpy as np

from adp_ros.control.action_space import DEFAULT_KEEP, FILE, ActionSpace, arm_name
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.controller import Controller
from adp_ros.control.gate import Gate
from adp_ros.control.kinematics import Chain
from adp_ros.control.limits import Limits
from adp_ros.control.planner import Planner, Predictor
from adp_ros.control.poses import ArmInfo
from adp_ros.control.tracking import DeadBandCompensator
from adp_ros.control.watchdog import WATCHED_NODES, Watchdog
from adp_ros.errors import AdpError
from adp_ros.plugins import GATES, PRUNING_METHODS
from adp_ros.settings import Settings
from adp_ros.settings.schema import GATE_OPTIONS


def make_controller(settings: Settings, arm: ArmInfo) -> Controller:
    if arm.falls_short and (settings.max_speed_m_s < 0.03 or settings.max_turn_rad_s < 0.2):
        raise AdpError(
            "This arm may ignore such slow commands. Allow max_speed_m_s 0.03 and max_turn_rad_s 0.2 or more."
        )
    low_m, high_m = map(np.array, settings.workspace_corners_m)
    limits = Limits(
        min(settings.max_speed_m_s, arm.top_speeds[0]),
        min(settings.max_turn_rad_s, arm.top_speeds[1]),
        settings.max_acceleration_m_s2,
        settings.max_turn_acceleration_rad_s2,
        low_m,
        high_m,
        Chain(arm.urdf) if arm.urdf else None,
    )
    open_loop_age_s = settings.open_loop_age_s if settings.replan_steps == CHUNK_STEPS else None
    dry_run = settings.dry_run
    booster = DeadBandCompensator() if arm.falls_short and not dry_run else None
    watchdog = Watchdog(settings.heartbeat_timeout_s, ("camera",) if settings.role == "teleop" else WATCHED_NODES)
    return Controller(limits, watchdog, settings.blend, open_loop_age_s, booster, dry_run)


def make_gate(settings: Settings) -> Gate:
    options = {name.removeprefix("gate_"): getattr(settings, name) for name in GATE_OPTIONS}
    changes = {name: value for name, value in options.items() if value is not None}
    if changes and (settings.gate == "off" or not GATES.is_ours(settings.gate)):
        raise AdpError(f"gate_{next(iter(changes))} has no meaning for gate:={settings.gate}. Leave one out.")
    return Gate.preset(settings.gate, **changes)


def keeps_in_use(settings: Settings, space: ActionSpace | None) -> list[float]:
    """Every share of the tokens that a run can ask for, the smallest last."""
    if settings.gate == "off":
        return [1.0]
    return [1.0, settings.keep or (space.keep if space else DEFAULT_KEEP)]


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
    if any(stated and "libero" in (stated.made_for, stated.proprio) for stated in (space, own_space)):
        raise AdpError("This checkpoint was made for LIBERO's arm and frames. Use it with `adp predict`, not a Jaco2.")
    own_arm = own_space.arm if own_space else None
    space = space.with_arm(own_arm)
    if own_arm and space.arm != own_arm:
        raise AdpError(
            f"The checkpoint was trained on the arm {own_arm}, but action_space says {space.arm}. "
            "An action space cannot change that, so leave it out."
        )
    cameras = settings.camera_views
    if "scene" in cameras and ("wrist" in cameras) != ("wrist" in space.views):
        cure = "Leave out the wrist camera" if "wrist" in cameras else "Set wrist_camera or wrist_camera_topic"
        raise AdpError(f"The action space has the views: {', '.join(space.views)}. {cure}.")
    if not settings.is_simulated and not settings.dry_run:
        if any(stated and stated.made_for != "real" for stated in (space, own_space)):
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
            raise AdpError(
                "The action space does not say which arm the checkpoint was trained on, and arms differ in their "
                f"base frames. If it was this one, add the line `arm: {arm_name(settings.arm)}` to "
                f"{settings.action_space or f'the {FILE} in the checkpoint'}."
            )
    if space.arm and space.arm != arm_name(settings.arm) and not settings.dry_run:
        raise AdpError(
            f"The action space is for the arm {space.arm}, and arm:={settings.arm} has another base frame. "
            "Use a checkpoint and an action space for this arm, or watch this one with dry_run:=true."
        )
    return space


def make_planner(settings: Settings, model: Predictor, space: ActionSpace, gate: Gate) -> Planner:
    keep = settings.keep or space.keep
    return Planner(model, space, gate, keep, settings.replan_steps, time.perf_counter)
