"""What the arm is told at each tick. The controller trusts no other node: every limit and timeout is here."""

import math
from dataclasses import dataclass, replace

import numpy as np

from adp_ros.control.chunks import CHUNK_STEPS, Chunk, action_due
from adp_ros.control.limits import Limits
from adp_ros.control.poses import ArmState, Array, cap, difference, lengths
from adp_ros.control.stops import HARMLESS_STOPS, STOPS, State
from adp_ros.control.tracking import TICK_S, DeadBandCompensator, Tracker
from adp_ros.control.watchdog import Watchdog
from adp_ros.errors import AdpError

MAX_STAMP_LEAD_S = 0.05
GRIPPER_CLOSES, GRIPPER_OPENS = 0.4, 0.6  # in between it stays as it is, so it cannot flicker
WALL_MARGIN_M = 0.005  # nearer to a wall, braking leaves no speed that an arm with a dead band would follow
STEER_LIFE_S = 0.08  # with a tick, a silent device stops the arm within 0.1 s
HOME_GAIN_PER_S, HOME_M_S, HOME_RAD_S = 4.0, 0.12, 0.4
HOME_TOLERANCE, HOME_TIMEOUT_S = np.array([0.001, 0.005]), 60.0  # in m and rad


@dataclass(frozen=True)
class Command:
    twist: Array
    gripper_open: bool | None  # None leaves the fingers as they are
    pose: Array  # where the earlier commands should have brought the tool
    wanted: Array  # the twist before any boost, which is what a policy learns to give


class Controller:
    def __init__(
        self,
        limits: Limits,
        watchdog: Watchdog,
        blend: str,
        open_loop_age_s: float | None,
        booster: DeadBandCompensator | None = None,
        dry_run: bool = False,
    ) -> None:
        """With `open_loop_age_s`, chunks up to that age play whole from their receipt, and the arm waits between."""
        self.state, self.stop_reason, self.watchdog = State.WAITING, "", watchdog
        self._limits, self._blend, self._open_loop_age_s = limits, blend, open_loop_age_s
        self._tracker, self._booster, self._dry_run = Tracker(), booster, dry_run
        margin_m = WALL_MARGIN_M if booster else 0
        self._wanted_limits = replace(limits, low_m=limits.low_m + margin_m, high_m=limits.high_m - margin_m)
        self._chunks: list[Chunk] = []
        self._accept_after_s = self._last_tick_s = self._home_by_s = -math.inf
        self._home_pose: Array = np.zeros(6)
        self.homings = 0  # so that a caller can tell its own from a later one
        self._twist: Array = np.zeros(6)  # the motion that is wanted
        self._sent: Array = np.zeros(6)  # and what the arm is told, to make it
        self._gripper_open: bool | None = None
        self._steering: Array = np.zeros(7)
        self._steer_until_s = -math.inf

    @property
    def faulted(self) -> bool:
        """Stopped, and not because someone asked."""
        return bool(self.stop_reason) and self.stop_reason not in HARMLESS_STOPS

    @property
    def steered(self) -> bool:
        """At the last tick, the operator held the control."""
        return self.state is State.TELEOP and self._last_tick_s < self._steer_until_s

    def receive(self, chunk: Chunk, now_s: float) -> bool:
        """Whether it will play."""
        if self.state not in (State.WAITING, State.RUNNING) or not self.watchdog.ready:
            return False
        if fault := self.watchdog.fault():  # the cause, of which a late chunk is only the effect
            self.stop(fault)
            return False
        sound = chunk.actions.shape == (CHUNK_STEPS, 7) and np.isfinite(chunk.actions).all() and 0 < chunk.step_s <= 1
        if not (sound and chunk.stamp_s <= now_s + MAX_STAMP_LEAD_S):
            self.stop("bad_chunk")
            return False
        if chunk.stamp_s <= self._accept_after_s:  # out of order, or planned before the last start or hold
            return False
        if not self._limits.plausible(chunk.actions):
            self.stop("wrong_units")
            return False
        self._accept_after_s = chunk.stamp_s
        open_loop = self._open_loop_age_s is not None
        if now_s >= (chunk.stamp_s + self._open_loop_age_s if self._open_loop_age_s else chunk.end_s):
            self.stop("late_chunk")
            return False
        if open_loop:
            self._chunks = [replace(chunk, stamp_s=now_s)]
        else:
            self._chunks = [*self._chunks[1 - CHUNK_STEPS :], replace(chunk, stamp_s=min(chunk.stamp_s, now_s))]
        self.state = State.RUNNING
        return True

    def steer(self, action: Array | None, stamp_s: float, now_s: float) -> None:
        """The operator takes over with a twist and the gripper, or with None lets go. A stop stays latched."""
        if action is None:
            self._steer_until_s = -math.inf
        elif self.state is not State.STOPPED and self.watchdog.ready and abs(now_s - stamp_s) < STEER_LIFE_S:
            if not np.isfinite(action).all():
                self.stop("bad_chunk")
            elif not self._limits.plausible(action[None]):
                self.stop("wrong_units")
            else:
                self.state, self._chunks = State.TELEOP, []
                self._steering, self._steer_until_s = action, min(stamp_s, now_s) + STEER_LIFE_S
                self._grip(action[6])

    def forget_motion(self) -> None:
        """The simulated arm was put somewhere else."""
        self._tracker.reset()
        self._twist = self._sent = np.zeros(6)

    def hold(self, now_s: float) -> None:
        """Come to rest without a fault, and wait for a chunk whose frame is newer than this moment."""
        self._chunks, self._accept_after_s = [], now_s
        if self.state is State.RUNNING:
            self.state = State.WAITING

    def stop(self, reason: str) -> None:
        """Latch a stop. The first reason is kept, since later ones are usually its effects."""
        if self.state is not State.STOPPED:
            self.state, self.stop_reason, self._chunks = State.STOPPED, reason, []
        self._twist = self._sent = np.zeros(6)
        self._gripper_open = None

    def check_start(self) -> None:
        if not self.watchdog.ready:
            raise AdpError("The camera or the model is not ready yet. Call start again once the log says Ready.")
        if fault := self.watchdog.fault():
            raise AdpError(STOPS[fault])

    def start(self, now_s: float) -> None:
        self.check_start()
        if self.state is State.STOPPED:
            self._tracker.reset()  # whatever moved the arm meanwhile was not us
        if self.state not in (State.WAITING, State.RUNNING):
            self.state, self.stop_reason = State.WAITING, ""
            self.hold(now_s)

    def home(self, now_s: float, pose: Array, gripper_open: bool | None = None) -> None:
        if self.state is State.STOPPED:
            raise AdpError(
                f"The arm is stopped ({self.stop_reason}). Call recover, which clears the stop and goes home."
            )
        self.state, self._chunks, self._home_by_s = State.HOMING, [], now_s + HOME_TIMEOUT_S
        self._home_pose, self._gripper_open, self.homings = pose, gripper_open, self.homings + 1

    def tick(self, now_s: float, arm: ArmState) -> Command:
        elapsed_s, self._last_tick_s = max(now_s - self._last_tick_s, 0), now_s
        self.watchdog.tick(elapsed_s, arm.pose)
        if fault := self.watchdog.fault():
            self.stop(fault)
        if self._tracker.lost or (self._booster and self._booster.stuck):
            self.stop("tracking_error")
        wanted: Array = np.zeros(6)
        if self.state is State.RUNNING:
            wanted = self._play(now_s)
        elif self.state is State.HOMING:
            wanted = self._head_home(now_s, arm.pose)
        elif self.steered:
            wanted = self._steering[:6]
        elif self.state is State.TELEOP:  # letting go skips the ramp, which would take a third of a second
            self._twist = self._sent = wanted

        dt_s = min(elapsed_s, TICK_S)  # a late tick earns no larger change of speed
        self._twist = self._wanted_limits.apply(wanted, self._twist, arm, dt_s)
        if self._booster:
            self._sent = self._limits.apply(self._booster.boost(self._twist, arm.pose), self._sent, arm, dt_s)
        else:
            self._sent = self._twist
        if self._dry_run:  # no arm follows
            self._tracker.reset()
        pose = self._tracker.follow(self._twist, arm.pose)
        moving = self.state in (State.RUNNING, State.HOMING, State.HOME, State.TELEOP)
        return Command(self._sent, self._gripper_open if moving else None, pose, self._twist)

    def _grip(self, share_open: float) -> None:
        if not GRIPPER_CLOSES <= share_open <= GRIPPER_OPENS:
            self._gripper_open = bool(share_open > GRIPPER_OPENS)

    def _play(self, now_s: float) -> Array:
        action = action_due(self._chunks, now_s, self._blend)
        if action is not None:
            self._grip(action[6])
            return action[:6]
        if self._open_loop_age_s is None:
            self.stop("stale_chunk")
        else:
            self.state = State.WAITING
        return np.zeros(6)

    def _head_home(self, now_s: float, measured_pose: Array) -> Array:
        error = difference(self._home_pose, measured_pose)
        if (lengths(error) < HOME_TOLERANCE).all():
            self.state = State.HOME
        elif now_s > self._home_by_s:
            self.stop("home_failed")
        else:
            return cap(HOME_GAIN_PER_S * error, HOME_M_S, HOME_RAD_S)
        return np.zeros(6)
