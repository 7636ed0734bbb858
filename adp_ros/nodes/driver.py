"""The driver node: the only one that touches the arm."""

import time
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped, TwistStamped
from rclpy.duration import Duration
from sensor_msgs.msg import JointState
from std_msgs.msg import Header
from std_srvs.srv import Trigger
from trajectory_msgs.msg import MultiDOFJointTrajectory

from adp_ros.arms.base import Arm
from adp_ros.arms.sim import SimArm
from adp_ros.control.assembly import make_controller
from adp_ros.control.controller import STOPS, TICK_S, State
from adp_ros.control.poses import Array
from adp_ros.control.schedule import Schedule
from adp_ros.errors import AdpError
from adp_ros.nodes import messages, topics
from adp_ros.nodes.base import GraphNode
from adp_ros.sim.episodes import Episodes
from adp_ros.sim.scene import FRAME_S
from adp_ros.sim.world import World

STATUS_S = 0.5  # and at every change


class Driver(GraphNode):
    def __init__(self) -> None:
        super().__init__("driver")
        self._world = World()
        self._arm: Arm = SimArm(self._world)
        self._controller = controller = make_controller(self.settings, self._arm.start_pose)
        self._episodes = Episodes(self._world, controller, self.settings["seed"], self.settings["duration"])
        self._frames = Schedule(FRAME_S)
        self._reported_state, self._reported_episodes = controller.state, 0

        self._twists = self.create_publisher(TwistStamped, topics.COMMANDED_TWIST, 20)
        self._commanded = self.create_publisher(PoseStamped, topics.COMMANDED_POSE, 20)
        self._measured = self.create_publisher(PoseStamped, topics.MEASURED_POSE, 20)
        self._joints = self.create_publisher(JointState, topics.JOINT_STATES, 20)
        self._sim_states = self.create_publisher(JointState, topics.SIM_STATE, 1)
        self._status = self.create_publisher(DiagnosticArray, topics.STATUS, 10)
        self.create_subscription(MultiDOFJointTrajectory, topics.CHUNK, self._on_chunk, 4)
        self.create_subscription(Header, topics.HEARTBEAT, lambda m: controller.heartbeat(m.frame_id), 8)
        self.create_subscription(Header, topics.HOLD, lambda _: controller.hold(time.time()), 4)
        self.create_service(Trigger, "stop", partial(self._serve, lambda _: controller.stop("requested")))
        self.create_service(Trigger, "start", partial(self._serve, controller.start))
        self.create_service(Trigger, "home", partial(self._serve, controller.home))
        self.every(TICK_S, self._tick)
        self.every(STATUS_S, self._publish_status)

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        controller, episodes = self._controller, self._episodes
        values = {
            "state": controller.state.value,
            "stop_reason": controller.stop_reason,
            "episodes": episodes.finished,
            "successes": episodes.successes,
            "success_time_s": f"{episodes.success_time_s:.2f}",
        }
        return STOPS.get(controller.stop_reason, controller.state.value), values, not controller.faulted

    def close(self) -> None:
        self._arm.halt()
        self._publish_twist(messages.header(time.time(), self._arm.base_frame), np.zeros(6))
        if self._controller.faulted and self.done:
            self.failure = AdpError(f"The run ended with the arm stopped ({self._controller.stop_reason}).")
        self._controller.stop("shutdown")
        self._publish_status()
        for publisher in (self._twists, self._status):
            publisher.wait_for_all_acked(Duration(seconds=0.1))

    def _on_chunk(self, message: MultiDOFJointTrajectory) -> None:
        if chunk := messages.from_chunk(message, self._arm.base_frame):
            self._controller.receive(chunk, time.time())
        else:
            self._controller.stop("bad_chunk")

    def _serve(self, action: Callable[[float], None], _: Trigger.Request, reply: Trigger.Response) -> Trigger.Response:
        try:
            action(time.time())
        except AdpError as error:
            reply.message = str(error)
        else:
            self._report_changes()
            reply.success, reply.message = True, self._controller.state.value
        return reply

    def _tick(self) -> None:
        now_s, state = time.time(), self._arm.read()
        qpos = self._world.data.qpos.tolist()
        command = self._controller.tick(now_s, state.pose)
        self._report_changes()
        self._arm.send(command.twist, command.gripper_open)

        stamp = messages.header(now_s, self._arm.base_frame)
        self._publish_twist(stamp, command.twist)
        self._commanded.publish(messages.to_pose(stamp, command.pose))
        self._measured.publish(messages.to_pose(stamp, state.pose))
        angles_rad = [*state.joints_rad.tolist(), *state.fingers_rad.tolist()]
        self._joints.publish(JointState(header=stamp, name=self._arm.joint_names, position=angles_rad))
        if self._frames.due(now_s):
            self._frames.take(now_s)
            self._sim_states.publish(JointState(header=stamp, position=qpos))
        self._episodes.tick(now_s)
        self.done = self._episodes.over

    def _publish_twist(self, stamp: Header, twist: Array) -> None:
        self._twists.publish(TwistStamped(header=stamp, twist=messages.to_twist(twist)))

    def _publish_status(self) -> None:
        self._status.publish(self.health_report())

    def _report_changes(self) -> None:
        controller, episodes = self._controller, self._episodes
        if (controller.state, episodes.finished) == (self._reported_state, self._reported_episodes):
            return
        if controller.state is State.STOPPED and self._reported_state is not State.STOPPED:
            self._arm.halt()
            self.get_logger().warning(f"Stopped ({controller.stop_reason}). {STOPS[controller.stop_reason]}")
            self.publish_health()
        if episodes.finished != self._reported_episodes:
            self.get_logger().info(f"Episode {episodes.finished}: {episodes.outcome}")
        self._reported_state, self._reported_episodes = controller.state, episodes.finished
        self._publish_status()
