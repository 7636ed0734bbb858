"""The inference node. Callbacks only store what arrives; one worker thread owns the model and the planner."""

import gc
import json
import math
import threading
import time
import uuid
from collections.abc import Mapping
from functools import partial

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CompressedImage, JointState
from std_msgs.msg import Header, String
from trajectory_msgs.msg import MultiDOFJointTrajectory

from adp_ros.assembly import check_space, keeps_in_use, make_gate, make_planner
from adp_ros.control.history import History, Series
from adp_ros.control.planner import Planner
from adp_ros.control.stops import State
from adp_ros.control.views import Matcher
from adp_ros.errors import AdpError
from adp_ros.instruction import check_instruction

# Not on the worker thread: scipy looks into any torch that it finds, even one that is only half imported.
from adp_ros.policy import Policy
from adp_ros.ros import decode, encode, reports, topics
from adp_ros.ros.images import JPEG_DEPTH
from adp_ros.ros.link import Robot, RobotLink
from adp_ros.ros.node import LATCHED, GraphNode


class Inference(GraphNode):
    def __init__(self) -> None:
        super().__init__("inference")
        self._changed = threading.Condition()  # guards the next three
        self._newest: tuple[list[CompressedImage], float] | None = None  # the views of one moment, and when they came
        self._instruction = ""
        self._link = RobotLink(self, self._on_robot) if self.settings.role == "policy" else None
        self._robot = None if self._link else Robot("", self.settings)  # the one to serve
        self._served: Robot | None = None  # the one that the planner is ready for
        self._views: tuple[str, ...] = ()
        self._history, self._end_s, self._identity = History(), math.inf, uuid.uuid4().hex
        self._base_frame, self._arm_follows, self._interrupted, self._calls = "", False, False, 0

        self._chunks = self.create_publisher(MultiDOFJointTrajectory, topics.CHUNK, 4)
        self._traces = self.create_publisher(DiagnosticArray, topics.TRACE, 20)
        self._runs = self.create_publisher(String, topics.RUN, LATCHED)
        self._holds = self.create_publisher(Header, topics.HOLD, 4)
        self.create_subscription(
            PoseStamped, topics.COMMANDED_POSE, partial(self._on_pose, self._history.commanded), 20
        )
        self.create_subscription(PoseStamped, topics.MEASURED_POSE, partial(self._on_pose, self._history.measured), 20)
        self.create_subscription(JointState, topics.JOINT_STATES, self._on_joints, 20)
        self.create_subscription(DiagnosticArray, topics.STATUS, self._on_status, 4)
        self.create_subscription(String, topics.INSTRUCTION, self._on_instruction, 4)
        self.beat(self._heartbeat)
        self.in_background(self._work)

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        text = "ready" if self._served else "loading" if self._robot else "waiting for the robot side"
        return text, {"calls": self._calls, "instruction": self._instruction}, True

    def _heartbeat(self) -> str | None:
        """Silent if the link fails towards us, so that the arm stops then too."""
        served, link = self._served, self._link
        if link and served:
            self._end_s = min(self._end_s, time.monotonic() + (self.settings.duration or math.inf))
            self.done |= time.monotonic() > self._end_s
        return f"inference/{served.session}/{self._identity}" if served and not (link and link.silent) else None

    def _on_robot(self, robot: Robot | None) -> None:
        with self._changed:
            self._robot, self._served, self._instruction, self._newest = robot, None, "", None
            self._changed.notify()

    def _on_pose(self, series: Series, message: PoseStamped) -> None:
        self._base_frame = message.header.frame_id
        series.add(decode.seconds(message.header.stamp), decode.pose(message))

    def _on_joints(self, message: JointState) -> None:
        self._history.fingers_rad.add(decode.seconds(message.header.stamp), decode.fingers_rad(message))

    def _on_status(self, message: DiagnosticArray) -> None:
        self._arm_follows = decode.report(message).get("state") in (State.WAITING.value, State.RUNNING.value)
        self._interrupted |= not self._arm_follows  # which may be over before the next call

    def _on_image(self, matcher: Matcher[CompressedImage], view: str, message: CompressedImage) -> None:
        if images := matcher.add(view, decode.seconds(message.header.stamp), message):
            with self._changed:
                self._newest = images, time.time()
                self._changed.notify()

    def _on_instruction(self, message: String) -> None:
        instruction = message.data.strip()
        try:
            check_instruction(instruction)
        except AdpError as error:
            self.get_logger().error(f"{error} The task is unchanged.")
            return
        with self._changed:
            if instruction != self._instruction:
                self._instruction, self._newest = instruction, None
                self._holds.publish(encode.header(time.time()))

    def _work(self) -> None:
        make_gate(self.settings)  # a bad one fails before the weights load
        policy = Policy.from_settings(self.settings, spare_cores=2)
        if not self._robot:
            self.get_logger().info(f"Loaded on {policy.device}. Waiting for role:=robot in {self.get_namespace()}.")
        while True:
            with self._changed:
                robot = self._changed.wait_for(lambda: self._robot)
            assert robot
            self._serve(policy, robot)

    def _watch(self, views: tuple[str, ...]) -> None:
        matcher, self._views = Matcher[CompressedImage](views), views
        for view in views:
            on_image = partial(self._on_image, matcher, view)
            self.create_subscription(CompressedImage, topics.jpeg(view), on_image, JPEG_DEPTH)

    def _serve(self, policy: Policy, robot: Robot) -> None:
        """Until another launch of the robot side takes its place."""
        space = check_space(robot.settings, policy.action_space, policy.own_action_space)
        session = policy.session(robot.settings.pruning)
        keeps = keeps_in_use(robot.settings, space)
        planner = make_planner(robot.settings, session, space, make_gate(robot.settings))
        planner.history, instruction = self._history, robot.settings.instruction or space.instruction
        session.warm_up(instruction, keeps)
        if not self._views:
            self._watch(space.views)
        gc.freeze()
        with self._changed:
            if self._robot is not robot:
                return
            self._instruction, self._served = self._instruction or instruction, robot
            self._runs.publish(String(data=json.dumps(reports.run(robot.settings, policy, space, self._instruction))))
        self.get_logger().info(f"Ready on {policy.device}: {self._instruction}")

        def has_work() -> bool:
            due = self._newest and planner.due(decode.seconds(self._newest[0][0].header.stamp))
            return bool(due) or self._instruction != instruction or self._robot is not robot

        while True:
            with self._changed:
                self._changed.wait_for(has_work)
                if self._robot is not robot:
                    return
                wanted, newest, self._newest = self._instruction, self._newest, None
            if wanted != instruction:
                instruction = wanted
                planner.reset()
                session.warm_up(instruction, keeps)
                self.get_logger().info(f"New instruction: {instruction}")
            elif newest:
                self._infer(policy, planner, instruction, *newest)

    def _infer(
        self, policy: Policy, planner: Planner, instruction: str, images: list[CompressedImage], came_s: float
    ) -> None:
        if self._interrupted or not self._arm_follows:
            self._interrupted = False
            planner.reset()  # the way home, or a stop, says nothing about the task
        stamp = Header(stamp=images[0].header.stamp, frame_id=self._base_frame)
        plan = planner.plan(decode.seconds(stamp.stamp), [bytes(image.data) for image in images], instruction)
        if plan is None:
            return
        if self.settings.extra_latency_s:
            time.sleep(self.settings.extra_latency_s)
        if instruction == self._instruction:
            chunk, sent_s = encode.to_chunk(stamp, plan.chunk), time.time()
            self._chunks.publish(chunk)
            planner.sent(plan.chunk.stamp_s, sent_s - came_s)
            frames_s = [decode.seconds(image.header.stamp) for image in images]
            ahead_s = self._link.ahead_s if self._link else 0.0
            trace = reports.trace(policy, planner, plan, instruction, frames_s, came_s, sent_s, ahead_s)
            self._traces.publish(encode.to_report(stamp, "inference", plan.reason, trace))
            self._calls += 1
