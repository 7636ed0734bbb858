"""The driver node: the only one that touches the arm."""

import math
import time
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from std_msgs.msg import Header
from trajectory_msgs.msg import MultiDOFJointTrajectory

from adp_ros.arms.base import Arm, ArmFault
from adp_ros.arms.remote import RemoteArm
from adp_ros.assembly import make_controller
from adp_ros.control.controller import Command
from adp_ros.control.poses import Array
from adp_ros.control.stops import STOPS, State
from adp_ros.control.tracking import TICK_S
from adp_ros.errors import AdpError
from adp_ros.processes import take_real_time
from adp_ros.ros import decode, discovery, encode, launching, link, roles, topics
from adp_ros.ros.node import HEARTBEAT_S, UNRELIABLE, GraphNode
from adp_ros.ros.service import offer
from adp_ros.ros.stop_socket import StopSocket
from adp_ros.ros.telemetry import Telemetry

STATUS_S = 0.5  # and at every change
MAX_CLOCK_STEP_S = 0.05


class Driver(GraphNode):
    def __init__(self) -> None:
        super().__init__("driver")
        settings, self._sim = self.settings, None
        roles.check_ready_to_run(settings)
        if settings.is_simulated:
            from adp_ros.arms.simulation import Simulation  # a real arm needs no MuJoCo

            self._sim = Simulation(self)
        self._arm: Arm = self._sim.arm if self._sim else RemoteArm(settings)
        self._dry_run = settings.dry_run
        self._controller = controller = make_controller(settings, self._arm.info)
        self._frame = self._arm.info.base_frame
        self._start_pose = self._sim.start_pose if self._sim else settings.start_pose
        self._end_s, self._clock_offset_s, self._detail = math.inf, _clock_offset_s(), ""
        self._reported: tuple[object, ...] = (controller.state,)
        self._unplayed: list[tuple[Header, float]] = []  # chunks since the last tick, and when each came

        self._policies: dict[str, float] = {}  # when each was last heard
        session = link.announce(self, partial(controller.stop, "second_graph"))
        self._session = session if settings.role == "robot" else ""
        self._topics = Telemetry(self, self._arm.info, self._sim.open_rad if self._sim else settings.gripper_open_rad)
        self._status = self.create_publisher(DiagnosticArray, topics.STATUS, 10)
        if settings.role != "teleop":  # where only a held control may move the arm
            self.create_subscription(MultiDOFJointTrajectory, topics.CHUNK, self._on_chunk, 4)
        self.create_subscription(Header, topics.HEARTBEAT, self._on_heartbeat, UNRELIABLE)
        self.create_subscription(Header, topics.HOLD, lambda _: controller.hold(time.time()), 4)
        if settings.device:
            self.create_subscription(MultiDOFJointTrajectory, topics.TELEOP, self._on_steering, 16)
        # Calls that wait together are served in this order, and only one start can wait, so a stop has the last word.
        offer(self, "start", partial(self._serve, self._start), depth=1)
        offer(self, "recover", partial(self._serve, self._recover), depth=1)
        offer(self, "home", partial(self._serve, self._home))
        offer(self, "reset", partial(self._serve, self._reset))
        offer(self, "stop", partial(self._serve, lambda: controller.stop("requested")))
        self._stop_socket = StopSocket(self.get_namespace())
        self.every(TICK_S, self._tick)
        self.every(STATUS_S, self._publish_status)

        self.get_logger().info(f"{launching.CONNECTED} {self._arm.info.model}. {self._arm.info.needs}")
        self.get_logger().info(f"To stop it from another terminal: {self._stop_socket.address.command}")
        if advice := discovery.terminal_advice(settings):
            self.get_logger().info(advice)
        if settings.role == "robot":
            self.get_logger().info(f"Waiting for role:=policy in {self.get_namespace()}.")
        if self._sim and not self._dry_run:
            self._arm.engage()
        elif not self._dry_run:
            controller.stop("not_started")
        if not self._sim:
            take_real_time()

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        controller = self._controller
        values = {"state": controller.state.value, "stop_reason": controller.stop_reason}
        values["gripper"] = "open" if self._topics.gripper_open else "closed"
        values["held"] = str(controller.steered).lower()
        text = f"{STOPS[controller.stop_reason]} {self._detail}" if controller.stop_reason else controller.state.value
        return text.strip(), values | (self._sim.score() if self._sim else {}), not controller.faulted

    def close(self) -> None:
        self._arm.halt()
        self._topics.rest(time.time())
        if self._controller.faulted and self.done:
            self.failure = AdpError(f"The run ended with the arm stopped ({self._controller.stop_reason}).")
        self._controller.stop("shutdown")
        self._publish_status()
        self._arm.close()
        for publisher in (self._topics.twists, self._status):
            publisher.wait_for_all_acked(encode.LAST_WORDS)

    def _on_heartbeat(self, message: Header) -> None:
        node, _, detail = message.frame_id.partition("/")
        if node != "inference":
            return self._controller.watchdog.heartbeat(node, detail)
        (session, _, identity), now_s = detail.partition("/"), time.monotonic()
        self._policies[identity] = now_s
        self._policies = {who: s for who, s in self._policies.items() if now_s - s < 2 * HEARTBEAT_S}
        if len(self._policies) > 1:
            self._controller.stop("second_graph")
        elif session == self._session:  # so it has checked its checkpoint against this launch's arm
            self._controller.watchdog.heartbeat(node)

    def _on_steering(self, message: MultiDOFJointTrajectory) -> None:
        try:
            action = np.array(decode.action(message)) if message.points else None
        except IndexError:
            return self._controller.stop("bad_chunk")
        self._controller.steer(action, decode.seconds(message.header.stamp), time.time())

    def _on_chunk(self, message: MultiDOFJointTrajectory) -> None:
        self._check_clock()
        now_s, chunk = time.time(), decode.chunk(message, self._frame)
        if chunk is None:
            self._controller.stop("bad_chunk")
        elif self._controller.receive(chunk, now_s):
            self._unplayed.append((message.header, now_s))

    def _start(self) -> None:
        self._controller.check_start()
        if not self._dry_run:
            self._arm.engage()
        self._controller.start(time.time())
        self._detail = ""

    def _recover(self) -> None:
        """In one call: between a start and a home, the policy would have the arm."""
        pose = self._home_pose()  # first, so that a refusal leaves the stop latched
        self._start()
        self._controller.home(time.time(), pose)

    def _home(self, gripper_open: bool | None = None) -> None:
        self._controller.home(time.time(), self._home_pose(), gripper_open)

    def _home_pose(self) -> Array:
        if self.settings.device == "joystick":
            raise AdpError("With device:=joystick we only watch the arm. Use the joystick's own Home.")
        if self._start_pose is None:
            raise AdpError("No start_pose is set. Teach one with `adp bringup`.")
        return np.array(self._start_pose)

    def _reset(self) -> None:
        self._sim.episodes.reset(self._controller, time.time()) if self._sim else self._home(gripper_open=True)

    def _serve(self, action: Callable[[], None]) -> str:
        self._report_changes()  # a stop that is still unreported must reach the arm before any start
        try:
            action()
        except ArmFault as fault:
            self._controller.stop(fault.reason)
            raise
        self._report_changes()
        return str(self._controller.state.value)

    def _check_clock(self) -> None:
        offset_s, self._clock_offset_s = self._clock_offset_s, _clock_offset_s()
        if abs(offset_s - self._clock_offset_s) > MAX_CLOCK_STEP_S:
            self._controller.stop("clock_stepped")

    def _tick(self) -> None:
        now_s, controller = time.time(), self._controller
        unplayed, self._unplayed = self._unplayed, []
        if self._stop_socket.poll():
            controller.stop("requested")
            self._report_changes()
        self._check_clock()
        if controller.watchdog.ready and self.settings.duration:
            self._end_s = min(self._end_s, time.monotonic() + self.settings.duration)
        self.done = time.monotonic() > self._end_s
        try:
            state = self._arm.read()
        except ArmFault as fault:
            self._detail = str(fault)
            controller.stop(fault.reason)
            self._report_changes()
            return self._topics.rest(now_s)
        if self._sim:
            self._sim.publish_scene(now_s)
        command = controller.tick(now_s, state)
        self._report_changes()
        self._arm.send(command.twist, command.gripper_open)
        commanded_s = time.time()

        self._topics.tick(now_s, state, command)
        for frame, received_s in unplayed if controller.state is State.RUNNING else []:
            self.publish_timing("driver", frame, received_ms=received_s, commanded_ms=commanded_s)
        if self._dry_run and controller.state in (State.RUNNING, State.TELEOP):
            self.get_logger().info(_in_words(command), throttle_duration_sec=0.5)
        if self._sim and self._sim.tick(controller, now_s):
            self.done = True

    def _publish_status(self) -> None:
        self._status.publish(self.health_report())

    def _report_changes(self) -> None:
        controller, reported_state = self._controller, self._reported[0]
        now = (controller.state, controller.steered, self._topics.gripper_open, self._sim and self._sim.score())
        if now == self._reported:
            return
        if controller.state is State.STOPPED and reported_state is not State.STOPPED:
            self._arm.halt()
            self._topics.rest(time.time())
            self.get_logger().warning(f"Stopped ({controller.stop_reason}). {self.health()[0]}")
            self.publish_health()
        self._reported = now
        self._publish_status()


def _clock_offset_s() -> float:
    """The wall clock against the monotonic one. Being preempted between the two readings must not look like a step."""
    return sorted(time.time() - time.monotonic() for _ in range(3))[1]


def _in_words(command: Command) -> str:
    linear, angular = (" ".join(f"{value:+.3f}" for value in part) for part in command.twist.reshape(2, 3))
    gripper = {None: "unchanged", True: "open", False: "closed"}[command.gripper_open]
    return f"Dry run. Would send {linear} m/s, {angular} rad/s, gripper {gripper}."
