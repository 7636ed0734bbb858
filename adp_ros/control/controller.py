"""What the arm is told at each tick. The controller trusts no other node: every limit and timeout is here."""

import math
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from adp_ros.control.chunks import CHUNK_STEPS, Chunk, action_due
from adp_ros.control.limits import Limits
from adp_ros.control.poses import Array, cap, difference, integrate
from adp_ros.errors import AdpError

TICK_S = 0.01  # the Jaco2 takes one velocity point per 10 ms
REANCHOR_S = 1.0  # the commanded pose is drawn to the measured one with this time constant
WATCHED_NODES = ("camera", "inference")
MAX_STAMP_LEAD_S = 0.05
MAX_SILENCE_PER_TICK_S = 0.05  # while the driver itself is held up, heartbeats wait unread in its queue
HOME_GAIN_PER_S, HOME_M_S, HOME_RAD_S = 4.0, 0.12, 0.4
HOME_TOLERANCE_M, HOME_TOLERANCE_RAD, HOME_TIMEOUT_S = 0.001, 0.005, 60.0

STOPS = {
    "requested": "The stop service was called.",
    "camera_lost": "The camera node's heartbeat stopped. Check its log and the machine's load.",
    "inference_lost": "The inference node's heartbeat stopped. Check its log and the machine's load.",
    "stale_chunk": "The last chunk ran out. Check the camera; for a model slower than 0.35 s, use replan_steps:=8.",
    "late_chunk": "A chunk came too late to play. For a slow model, use replan_steps:=8 and raise open_loop_age_s.",
    "bad_chunk": "A chunk was malformed, not finite or stamped in the future. Check what publishes on `chunk`.",
    "home_failed": "The start pose was not reached. Check for obstacles, and that the workspace contains it.",
    "shutdown": "The driver is exiting.",
}


class State(Enum):
    WAITING = "waiting"  # for a chunk, which is no fault
    RUNNING = "running"
    HOMING = "homing"
    HOME = "home"  # and staying there until `start`
    STOPPED = "stopped"  # latched until `start`


@dataclass(frozen=True)
class Command:
    twist: Array
    gripper_open: bool | None  # None leaves the fingers as they are
    pose: Array  # where the earlier commands should have brought the tool


class Controller:
    def __init__(
        self, limits: Limits, start_pose: Array, blend: str, heartbeat_timeout_s: float, open_loop_age_s: float | None
    ) -> None:
        """With `open_loop_age_s`, chunks up to that age play whole from their receipt, and the arm waits between."""
        self.state, self.stop_reason = State.WAITING, ""
        self.ready = False  # true from the first moment at which every watched node is alive
        self._limits, self._start_pose, self._blend = limits, start_pose, blend
        self._heartbeat_timeout_s, self._open_loop_age_s = heartbeat_timeout_s, open_loop_age_s
        self._silent_s = dict.fromkeys(WATCHED_NODES, math.inf)
        self._chunks: list[Chunk] = []
        self._accept_after_s = self._last_tick_s = self._home_by_s = -math.inf
        self._twist: Array = np.zeros(6)
        self._pose: Array | None = None
        self._gripper_open: bool | None = None

    @property
    def faulted(self) -> bool:
        """Stopped, and not because someone asked."""
        return self.stop_reason not in ("", "requested", "shutdown")

    def heartbeat(self, node: str) -> None:
        if node in self._silent_s:
            self._silent_s[node] = 0.0
            self.ready = self.ready or max(self._silent_s.values()) <= self._heartbeat_timeout_s

    def receive(self, chunk: Chunk, now_s: float) -> None:
        if self.state not in (State.WAITING, State.RUNNING) or not self.ready:
            return
        sound = chunk.actions.shape == (CHUNK_STEPS, 7) and np.isfinite(chunk.actions).all() and 0 < chunk.step_s <= 1
        if not (sound and chunk.stamp_s <= now_s + MAX_STAMP_LEAD_S):
            return self.stop("bad_chunk")
        if chunk.stamp_s <= self._accept_after_s:  # out of order, or planned before the last start or hold
            return
        self._accept_after_s = chunk.stamp_s
        open_loop = self._open_loop_age_s is not None
        if now_s >= (chunk.stamp_s + self._open_loop_age_s if self._open_loop_age_s else chunk.end_s):
            return self.stop("late_chunk")
        if open_loop:
            self._chunks = [replace(chunk, stamp_s=now_s)]
        else:
            self._chunks = [*self._chunks[1 - CHUNK_STEPS :], replace(chunk, stamp_s=min(chunk.stamp_s, now_s))]
        self.state = State.RUNNING

    def hold(self, now_s: float) -> None:
        """Come to rest without a fault, and wait for a chunk whose frame is newer than this moment."""
        self._chunks, self._accept_after_s = [], now_s
        if self.state is State.RUNNING:
            self.state = State.WAITING

    def stop(self, reason: str) -> None:
        """Latch a stop. The first reason is kept, since later ones are usually its effects."""
        if self.state is not State.STOPPED:
            self.state, self.stop_reason, self._chunks = State.STOPPED, reason, []
        self._twist = np.zeros(6)

    def start(self, now_s: float) -> None:
        if lost := self._lost_node():
            raise AdpError(STOPS[f"{lost}_lost"])
        if self.state not in (State.WAITING, State.RUNNING):
            self.state, self.stop_reason = State.WAITING, ""
            self.hold(now_s)

    def home(self, now_s: float, open_gripper: bool = False) -> None:
        if self.state is State.STOPPED:
            raise AdpError(f"The arm is stopped ({self.stop_reason}). Call start first.")
        self.state, self._chunks, self._home_by_s = State.HOMING, [], now_s + HOME_TIMEOUT_S
        self._gripper_open = open_gripper or None

    def tick(self, now_s: float, measured_pose: Array) -> Command:
        elapsed_s, self._last_tick_s = max(now_s - self._last_tick_s, 0), now_s
        for node in WATCHED_NODES:
            self._silent_s[node] += min(elapsed_s, MAX_SILENCE_PER_TICK_S)
        if lost := self._lost_node():
            self.stop(f"{lost}_lost")
        wanted: Array = np.zeros(6)
        if self.state is State.RUNNING:
            wanted = self._play(now_s)
        elif self.state is State.HOMING:
            wanted = self._head_home(now_s, measured_pose)

        # A late tick earns no larger change of speed.
        self._twist = self._limits.apply(wanted, self._twist, measured_pose[:3], min(elapsed_s, TICK_S))
        pose = measured_pose if self._pose is None else self._pose
        self._pose = integrate(pose, self._twist + difference(measured_pose, pose) / REANCHOR_S, TICK_S)
        moving = self.state in (State.RUNNING, State.HOMING)
        return Command(self._twist, self._gripper_open if moving else None, pose)

    def _play(self, now_s: float) -> Array:
        action = action_due(self._chunks, now_s, self._blend)
        if action is not None:
            self._gripper_open = bool(action[6] > 0.5)
            return action[:6]
        if self._open_loop_age_s is None:
            self.stop("stale_chunk")
        else:
            self.state = State.WAITING
        return np.zeros(6)

    def _head_home(self, now_s: float, measured_pose: Array) -> Array:
        error = difference(self._start_pose, measured_pose)
        if np.linalg.norm(error[:3]) < HOME_TOLERANCE_M and np.linalg.norm(error[3:]) < HOME_TOLERANCE_RAD:
            self.state = State.HOME
        elif now_s > self._home_by_s:
            self.stop("home_failed")
        else:
            return cap(HOME_GAIN_PER_S * error, HOME_M_S, HOME_RAD_S)
        return np.zeros(6)

    def _lost_node(self) -> str | None:
        lost = (node for node, silent_s in self._silent_s.items() if silent_s > self._heartbeat_timeout_s)
        return next(lost, None) if self.ready else None
