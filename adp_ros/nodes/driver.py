"""The driver node: the only one that touches the arm."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from std_msgs.msg import Header
from trajectory_msgs.msg import MultiDOFJointTrajectory

from adp_ros.arms.base import ArmFault
from adp_ros.arms.opening import open_arm
from adp_ros.assembly import make_controller
from adp_ros.control.controller import Command
from adp_ros.control.stops import RESTS, STOPS, State
from adp_ros.errors import AdpError
from adp_ros.nodes.task_server import TaskServer
from adp_ros.nodes.workcell import make_workcell
from adp_ros.processes import take_real_time
from adp_ros.ros import decode, discovery, encode, launching, link, roles, topics
from adp_ros.ros.arm.backstop import Backstop
from adp_ros.ros.node import HEARTBEAT_S, UNRELIABLE, GraphNode
from adp_ros.ros.service import offer
from adp_ros.ros.stop_socket import StopSocket
from adp_ros.ros.telemetry import Telemetry
from adp_ros.ros.ticker import Ticker

STATUS_S = 0.5  # and at every change
MAX_CLOCK_STEP_S = 0.05


class Driver(GraphNode):
    def __init__(self) -> None:
        super().__init__("driver")
        settings = self.settings
        roles.check_ready_to_run(settings)
        self._arm = open_arm(replace(settings, remap_rules=launching.remap_rules(sys.argv)))
        self._backstop = Backstop(self, settings, self._arm.info.base_frame)
        self._workcell = make_workcell(self, self._arm)
        self._controller = make_controller(settings, self._arm.info)
        self._tasks = TaskServer(self, self._controller, self._workcell)
        self._end_s = math.inf
        self._clock_offset_s = _clock_offset_s()
        self._fault_detail = ""
        self._reported_state = self._controller.state
        self._reported_values: dict[str, str] = {}
        self._unplayed: list[tuple[Header, float]] = []  # chunks since the last tick, and when each came
        self._policies_heard_s: dict[str, float] = {}

        launch_id = link.announce(self, partial(self._controller.stop, "second_graph"))
        self._launch_id = launch_id if settings.role == "robot" else ""
        self._telemetry = Telemetry(self, self._arm.info, self._workcell.gripper_open_rad)
        self._status = self.create_publisher(DiagnosticArray, topics.STATUS, 10)
        self._subscribe()
        self._offer_services()
        self._stop_socket = StopSocket(self.get_namespace())
        self._ticker = Ticker(self, self._tick)
        self.every(STATUS_S, self._publish_status)
        self._log_advice()

        if not settings.dry_run:
            if self._workcell.can_do_harm:
                self._controller.stop("not_started")
            else:
                self._arm.engage()
        if self._workcell.waits_for_tasks:
            self._home()
        if self._workcell.can_do_harm:
            take_real_time()

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        controller = self._controller
        text = RESTS.get(controller.state, controller.state.value)
        if controller.stop_reason:
            text = f"{STOPS[controller.stop_reason]} {self._fault_detail}".strip()
        values = {"state": controller.state.value, "stop_reason": controller.stop_reason}
        return text, values | self._status_values(), not controller.faulted

    def close(self) -> None:
        self._arm.halt()
        self._telemetry.publish_zero_twist(time.time())
        if self._controller.faulted and self.done:
            self.failure = AdpError(f"The run ended with the arm stopped ({self._controller.stop_reason}).")
        self._controller.stop("shutdown")
        self._tasks.update()
        self._publish_status()
        self._arm.close()
        for publisher in (self._telemetry.twists, self._status, self._tasks.results):
            publisher.wait_for_all_acked(encode.LAST_WORDS)

    def _tick(self) -> None:
        """Read the arm, let the controller decide, and send its command."""
        now_s = time.time()
        controller = self._controller
        unplayed = self._unplayed
        self._unplayed = []
        if self._stop_socket.poll():
            controller.stop("requested")
            self._act_on_changes()
        self._check_clock()
        if controller.watchdog.ready and self.settings.duration:
            self._end_s = min(self._end_s, time.monotonic() + self.settings.duration)
        self.done = time.monotonic() > self._end_s

        try:
            state = self._arm.read()
        except ArmFault as fault:
            if fault.reason == "arm_lost":
                self._backstop.arm_is_lost()
            self._fault_detail = str(fault)
            controller.stop(fault.reason)
            self._act_on_changes()
            self._telemetry.publish_zero_twist(now_s)
            return
        self._workcell.before_command(now_s)
        command = controller.tick(now_s, state)
        self._act_on_changes()
        self._arm.send(command.twist, command.gripper_open)
        commanded_s = time.time()

        self._telemetry.publish(now_s, state, command)
        if controller.state is State.RUNNING:
            for frame, received_s in unplayed:
                self.publish_timing("driver", frame, received_ms=received_s, commanded_ms=commanded_s)
        if self.settings.dry_run and controller.state in (State.RUNNING, State.TELEOP):
            self.get_logger().info(_describe_dry_run(command), throttle_duration_sec=0.5)
        self._workcell.after_command(controller, now_s)
        self._tasks.watch(state, command)
        if self._workcell.is_finished():
            self.done = True

    def _act_on_changes(self) -> None:
        """Halt the arm at a new stop, and publish the status if it has changed."""
        controller = self._controller
        self._tasks.update()
        values = self._status_values()
        if controller.state is self._reported_state and values == self._reported_values:
            return
        if controller.state is State.STOPPED and self._reported_state is not State.STOPPED:
            self._arm.halt()
            self._telemetry.publish_zero_twist(time.time())
            text, _, _ = self.health()
            self.get_logger().warning(f"Stopped ({controller.stop_reason}). {text}")
            self.publish_health()
        if controller.state in RESTS and controller.state is not self._reported_state:
            self.get_logger().info(f"{controller.state.value.capitalize()}. {RESTS[controller.state]}")
        self._reported_state = controller.state
        self._reported_values = values
        self._publish_status()

    def _status_values(self) -> dict[str, str]:
        gripper = "open" if self._telemetry.gripper_open else "closed"
        values = {"gripper": gripper, "held": str(self._controller.steered).lower()}
        return values | self._tasks.status() | self._workcell.status()

    def _publish_status(self) -> None:
        self._status.publish(self.health_report())

    def _check_clock(self) -> None:
        last_offset_s = self._clock_offset_s
        self._clock_offset_s = _clock_offset_s()
        if abs(last_offset_s - self._clock_offset_s) > MAX_CLOCK_STEP_S:
            self._controller.stop("clock_stepped")

    def _subscribe(self) -> None:
        if self.settings.role != "teleop":  # where only a held control may move the arm
            self.create_subscription(MultiDOFJointTrajectory, topics.CHUNK, self._on_chunk, 4)
        self.create_subscription(Header, topics.HEARTBEAT, self._on_heartbeat, UNRELIABLE)
        self.create_subscription(Header, topics.HOLD, lambda _: self._controller.hold(time.time()), 4)
        if self.settings.device:
            self.create_subscription(MultiDOFJointTrajectory, topics.TELEOP, self._on_steering, 16)

    def _on_chunk(self, message: MultiDOFJointTrajectory) -> None:
        self._check_clock()
        now_s = time.time()
        chunk = decode.chunk(message, self._arm.info.base_frame)
        if chunk is None:
            self._controller.stop("bad_chunk")
        elif not self._tasks.is_pending and self._controller.receive(chunk, now_s):
            self._unplayed.append((message.header, now_s))
            self._ticker.tick_now()
            self._telemetry.publish_path(chunk)

    def _on_heartbeat(self, message: Header) -> None:
        node, _, detail = message.frame_id.partition("/")
        if node != "inference":
            self._controller.watchdog.heartbeat(node, detail)
            return
        launch_id, _, detail = detail.partition("/")
        identity, _, digest = detail.partition("/")
        now_s = time.monotonic()
        self._policies_heard_s[identity] = now_s
        self._policies_heard_s = {
            policy: heard_s for policy, heard_s in self._policies_heard_s.items() if now_s - heard_s < 2 * HEARTBEAT_S
        }
        if len(self._policies_heard_s) > 1:
            self._controller.stop("second_graph")
        elif launch_id == self._launch_id:  # so it has checked its checkpoint against this launch's arm
            self._controller.watchdog.heartbeat(node)
            self._tasks.policy_plans_for(digest)

    def _on_steering(self, message: MultiDOFJointTrajectory) -> None:
        try:
            action = np.array(decode.action(message)) if message.points else None
        except IndexError:
            self._controller.stop("bad_chunk")
            return
        self._controller.steer(action, decode.seconds(message.header.stamp), time.time())

    def _offer_services(self) -> None:
        """Calls that wait together are served in this order, and only one start can wait, so a stop comes last."""
        offer(self, "start", partial(self._serve, self._start), depth=1)
        offer(self, "recover", partial(self._serve, self._recover), depth=1)
        offer(self, "home", partial(self._serve, self._home))
        offer(self, "reset", partial(self._serve, self._reset))
        offer(self, "stop", partial(self._serve, self._stop))

    def _serve(self, action: Callable[[], None]) -> str:
        self._act_on_changes()  # a stop that is still unreported must reach the arm before any start
        try:
            action()
        except ArmFault as fault:
            self._controller.stop(fault.reason)
            raise
        self._act_on_changes()
        return str(self._controller.state.value)

    def _start(self) -> None:
        self._controller.check_start()
        if not self.settings.dry_run:
            self._arm.engage()
            self._backstop.arm_may_move()
        self._controller.start(time.time())
        self._fault_detail = ""

    def _recover(self) -> None:
        """In one call: between a start and a home, the policy would have the arm."""
        pose = self._workcell.home_pose()  # first, so that a refusal leaves the stop latched
        self._start()
        self._controller.home(time.time(), pose)

    def _home(self) -> None:
        self._controller.home(time.time(), self._workcell.home_pose())

    def _reset(self) -> None:
        self._workcell.reset(self._controller, time.time())

    def _stop(self) -> None:
        self._controller.stop("requested")

    def _log_advice(self) -> None:
        log = self.get_logger()
        log.info(f"Connected to a {self._arm.info.model}. {self._arm.info.needs}")
        log.info(f"To stop it from another terminal: {self._stop_socket.address.command}")
        if advice := discovery.terminal_advice(self.settings):
            log.info(advice)
        if self.settings.role == "robot":
            log.info(f"Waiting for role:=policy in {self.get_namespace()}.")


def _clock_offset_s() -> float:
    """The wall clock against the monotonic one. Being preempted between the two readings must not look like a step."""
    return statistics.median(time.time() - time.monotonic() for _ in range(3))


def _describe_dry_run(command: Command) -> str:
    linear = " ".join(f"{value:+.3f}" for value in command.twist[:3])
    angular = " ".join(f"{value:+.3f}" for value in command.twist[3:])
    gripper = {None: "unchanged", True: "open", False: "closed"}[command.gripper_open]
    return f"Dry run. Would send {linear} m/s, {angular} rad/s, gripper {gripper}."
