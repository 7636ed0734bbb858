"""Make the controller and the planner from the settings. The live graph and the evaluator both start here."""

import time

import numpy as np

from adp_ros.control.action_space import FILE, ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.controller import Controller
from adp_ros.control.gate import CHOICES, Gate
from adp_ros.control.limits import Limits
from adp_ros.control.planner import Planner, Predict
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.settings import Settings


def make_controller(settings: Settings, start_pose: Array) -> Controller:
    limits = Limits(
        settings["max_speed_m_s"],
        settings["max_turn_rad_s"],
        settings["max_acceleration_m_s2"],
        settings["max_turn_acceleration_rad_s2"],
        low_m=np.array(settings["workspace"][::2]),
        high_m=np.array(settings["workspace"][1::2]),
    )
    open_loop_age_s = settings["open_loop_age_s"] if settings["replan_steps"] == CHUNK_STEPS else None
    return Controller(limits, start_pose, settings["blend"], settings["heartbeat_timeout_s"], open_loop_age_s)


def make_gate(settings: Settings) -> Gate:
    changes = {name: settings[f"gate_{name}"] for name in CHOICES if settings[f"gate_{name}"]}
    if changes and settings["gate"] == "off":
        raise AdpError(f"gate:=off never prunes, so gate_{next(iter(changes))} has no meaning. Leave one out.")
    return Gate.preset(settings["gate"], **changes)


def make_planner(settings: Settings, predict: Predict, space: ActionSpace | None, gate: Gate) -> tuple[Planner, str]:
    """A warmed planner, and the first instruction."""
    if space is None:
        raise AdpError(
            f"The checkpoint has no {FILE}, so its units and frames are unknown. "
            "Set action_space to a YAML file that states them, or to `jaco2` if it was trained in our convention."
        )
    if space.made_for == "libero" or space.proprio == "libero":
        raise AdpError("This checkpoint was made for LIBERO's arm and frames. Use it with `adp predict`, not a Jaco2.")
    if "wrist" in space.views and (settings["camera"] or settings["camera_topic"]):
        raise AdpError("The action space has a wrist view, which only the simulator has. Use a one-view checkpoint.")
    instruction = settings["instruction"] or space.instruction
    planner = Planner(predict, space, gate, settings["keep"] or space.keep, settings["replan_steps"], time.perf_counter)
    planner.warm_up(instruction)
    return planner, instruction
