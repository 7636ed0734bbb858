"""What the arm is told at each tick. The controller trusts no other node: every limit and timeout is here."""

import math
from dataclasses import dataclass, replace

import numpy as np

from adp_ros.control.chunks import ACTION_VALUES, CHUNK_STEPS, Chunk, action_due
from adp_ros.control.limits import Limits
from adp_ros.control.poses import ArmState, Array, cap, difference, lengths
from adp_ros.control.stops import HARMLESS_STOPS, POLICY_STATES, STOPS, State
from adp_ros.control.tracking import TICK_S, DeadBandCompensator, Tracker
from adp_ros.control.watchdog import Watchdog
from adp_ros.errors import AdpError

MAX_STAMP_LEAD_S = 0.05
MAX_STEP_S = 1.0
# Between these two shares of fully open the gripper stays as it is, so it cannot flicker.
GRIPPER_CLOSES = 0.4
GRIPPER_OPENS = 0.6
WALL_MARGIN_M = 0.005  # Nearer to a wall, braking leaves no speed that an arm with a dead band would follow.
STEER_LIFE_S = 0.08  # With one tick added, a silent device stops the arm within 0.1 s.
HOME_GAIN_PER_S = 4.0
HOME_M_S = 0.12
HOME_RAD_S = 0.4
HOME_TOLERANCE = np.array([0.001, 0.005])  # in m and rad
HOME_TIMEOUT_S = 60.0


@dataclass(frozen=True)
class Command:
    twist: Array  # what the arm is told
    gripper_open: bool | None  # None leaves the fingers as they are.
    pose: Array  # where the earlier commands should have brought the tool
    wanted: Array  # the twist before dead-band compensation, which is what a policy learns to give


class Controller:
    """Chunks come in through `receive`, the operator's actions through `steer`, and commands go out through `tick`."""

    def __init__(
        self,
        limits: Limits,
        watchdog: Watchdog,
        blend: str,
        open_loop_age_s: float | None,
        compensator: DeadBandCompensator | None = None,
        dry_run: bool = False,
    ) -> None:
        """With `open_loop_age_s`, chunks up to that age play whole from their receipt, and the arm waits between."""
        self.state = State.WAITING
        self.stop_reason = ""
        self.watchdog = watchdog
        self.homings = 0  # This count lets a caller tell its own move home from a later one.

        self._blend = blend
        self._open_loop_age_s = open_loop_age_s
        self._compensator = compensator
        self._dry_run = dry_run
        self._tracker = Tracker()
        margin_m = WALL_MARGIN_M if compensator else 0
        self._wanted_limits = replace(limits, low_m=limits.low_m + margin_m, high_m=limits.high_m - margin_m)
        self._sent_limits = limits

        self._chunks: list[Chunk] = []
        self._accept_after_s = -math.inf
        self._steering: Array = np.zeros(ACTION_VALUES)
        self._steer_until_s = -math.inf
        self._home_pose: Array = np.zeros(6)
        self._home_by_s = -math.inf

        self._last_tick_s = -math.inf
        self._wanted_twist: Array = np.zeros(6)  # how the tool should move
        self._sent_twist: Array = np.zeros(6)  # what the arm is told, to make it move so
        self._gripper_open: bool | None = None

    @property
    def faulted(self) -> bool:
        """Stopped, and not because someone asked."""
        return bool(self.stop_reason) and self.stop_reason not in HARMLESS_STOPS

    @property
    def steered(self) -> bool:
        """At the last tick, the operator held the control."""
        return self.state is State.TELEOP and self._last_tick_s < self._steer_until_s

    def receive(self, chunk: Chunk, now_s: float) -> bool:
        """Take a chunk from the policy. Returns whether it will play."""
        if self.state not in POLICY_STATES or not self.watchdog.ready:
            return False
        if fault := self.watchdog.fault():  # This is the cause, of which a late chunk is only the effect.
            self.stop(fault)
            return False
        if not _is_well_formed(chunk, now_s):
            self.stop("bad_chunk")
            return False
        if chunk.stamp_s <= self._accept_after_s:  # It is out of order, or was planned before the last start or hold.
            return False
        if not self._sent_limits.plausible(chunk.actions):
            self.stop("wrong_units")
            return False
        self._accept_after_s = chunk.stamp_s
        deadline_s = chunk.stamp_s + self._open_loop_age_s if self._open_loop_age_s else chunk.end_s
        if now_s >= deadline_s:
            self.stop("late_chunk")
            return False
        if self._open_loop_age_s is None:
            self._chunks.append(replace(chunk, stamp_s=min(chunk.stamp_s, now_s)))
            self._chunks = self._chunks[-CHUNK_STEPS:]
        else:
            self._chunks = [replace(chunk, stamp_s=now_s)]
        self.state = State.RUNNING
        return True

    def steer(self, action: Array | None, stamp_s: float, now_s: float) -> None:
        """The operator takes over with a twist and the gripper, or with None lets go. A stop stays latched."""
        if action is None:
            self._steer_until_s = -math.inf
            return
        is_recent = abs(now_s - stamp_s) < STEER_LIFE_S
        if self.state is State.STOPPED or not self.watchdog.ready or not is_recent:
            return
        if not np.isfinite(action).all():
            self.stop("bad_chunk")
            return
        if not self._sent_limits.plausible(action[np.newaxis]):
            self.stop("wrong_units")
            return
        self.state = State.TELEOP
        self._chunks = []
        self._steering = action
        self._steer_until_s = min(stamp_s, now_s) + STEER_LIFE_S
        self._grip(action[6])

    def forget_motion(self) -> None:
        """The arm was put somewhere else, as between simulated episodes."""
        self._tracker.reset()
        self._halt()

    def hold(self, now_s: float) -> None:
        """Come to rest without a fault, and wait for a chunk whose frame is newer than this moment."""
        self._chunks = []
        self._accept_after_s = now_s
        if self.state is State.RUNNING:
            self.state = State.WAITING

    def rest(self, state: State) -> None:
        """Take the arm from the policy without a fault, until `start`. `state` is one of RESTS."""
        if self.state in (*POLICY_STATES, State.SETTLED):
            self.state = state
            self._chunks = []

    def stop(self, reason: str) -> None:
        """Latch a stop. The first reason is kept, since later ones are usually its effects."""
        if self.state is not State.STOPPED:
            self.state = State.STOPPED
            self.stop_reason = reason
            self._chunks = []
        self._halt()
        self._gripper_open = None

    def check_start(self) -> None:
        if not self.watchdog.ready:
            raise AdpError("The camera or the model is not ready yet. Call start again once the log says Ready.")
        if fault := self.watchdog.fault():
            raise AdpError(STOPS[fault])

    def start(self, now_s: float) -> None:
        self.check_start()
        if self.state is State.STOPPED:
            self._tracker.reset()  # Whatever moved the arm meanwhile was not us.
        if self.state not in POLICY_STATES:
            self.state = State.WAITING
            self.stop_reason = ""
            self.hold(now_s)

    def home(self, now_s: float, pose: Array, gripper_open: bool | None = None) -> None:
        if self.state is State.STOPPED:
            raise AdpError(
                f"The arm is stopped ({self.stop_reason}). Call recover, which clears the stop and goes home."
            )
        self.state = State.HOMING
        self.homings += 1
        self._chunks = []
        self._home_pose = pose
        self._home_by_s = now_s + HOME_TIMEOUT_S
        self._gripper_open = gripper_open

    def tick(self, now_s: float, arm: ArmState) -> Command:
        """Check for faults, choose a twist, and limit it. The driver calls this at 100 Hz."""
        elapsed_s = max(now_s - self._last_tick_s, 0)
        self._last_tick_s = now_s
        self._stop_on_faults(elapsed_s, arm.pose)

        target = self._target_twist(now_s, arm.pose)
        if self.state is State.TELEOP and not self.steered:
            self._halt()  # Letting go skips the ramp, which would take a third of a second.
        dt_s = min(elapsed_s, TICK_S)  # A late tick earns no larger change of speed.
        self._wanted_twist = self._wanted_limits.apply(target, self._wanted_twist, arm, dt_s)
        if self._compensator:
            compensated = self._compensator.compensate(self._wanted_twist, arm.pose)
            self._sent_twist = self._sent_limits.apply(compensated, self._sent_twist, arm, dt_s)
        else:
            self._sent_twist = self._wanted_twist

        if self._dry_run:  # No arm follows, and that is no fault.
            self._tracker.reset()
        commanded_pose = self._tracker.follow(self._wanted_twist, arm.pose)
        may_grip = self.state in (State.RUNNING, State.HOMING, State.HOME, State.TELEOP)
        gripper_open = self._gripper_open if may_grip else None
        return Command(self._sent_twist, gripper_open, commanded_pose, self._wanted_twist)

    def _stop_on_faults(self, elapsed_s: float, measured_pose: Array) -> None:
        self.watchdog.tick(elapsed_s, measured_pose)
        if fault := self.watchdog.fault():
            self.stop(fault)
        is_stuck = self._compensator is not None and self._compensator.stuck
        if self._tracker.lost or is_stuck:
            self.stop("tracking_error")

    def _target_twist(self, now_s: float, measured_pose: Array) -> Array:
        """What whoever has the arm asks for, before any limit."""
        if self.state is State.RUNNING:
            return self._play(now_s)
        if self.state is State.HOMING:
            return self._head_home(now_s, measured_pose)
        if self.steered:
            return self._steering[:6]
        return np.zeros(6)

    def _halt(self) -> None:
        """Come to rest at once, without the ramp."""
        self._wanted_twist = np.zeros(6)
        self._sent_twist = np.zeros(6)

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
            return np.zeros(6)
        if now_s > self._home_by_s:
            self.stop("home_failed")
            return np.zeros(6)
        return cap(HOME_GAIN_PER_S * error, HOME_M_S, HOME_RAD_S)


def _is_well_formed(chunk: Chunk, now_s: float) -> bool:
    """A value that is not a number fails each of these tests."""
    return bool(
        chunk.actions.shape == (CHUNK_STEPS, ACTION_VALUES)
        and np.isfinite(chunk.actions).all()
        and 0 < chunk.step_s <= MAX_STEP_S
        and chunk.stamp_s <= now_s + MAX_STAMP_LEAD_S
    )
