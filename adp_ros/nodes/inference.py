"""The inference node: frames come in, and chunks of actions go out.

Two threads share the work. The ROS thread runs the `_on_*` callbacks, which only store what arrives, and sends the
heartbeat. The worker thread owns the model and the planner, so a slow forward pass never delays a heartbeat.

A frame goes through `_on_image`, the loop in `_serve`, and `_plan_and_publish`.

On one machine the robot side is known from the start. With `role:=policy` it runs on another machine and may be
launched again at any time, so a `RobotLink` reports each launch, and the worker prepares for each one anew.
"""

import gc
import json
import math
import threading
import time
import uuid
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CompressedImage, JointState
from std_msgs.msg import Header, String
from trajectory_msgs.msg import MultiDOFJointTrajectory

from adp_ros.assembly import check_space, code_in_use, keeps_in_use, make_gate, make_planner
from adp_ros.control.history import History, Series
from adp_ros.control.planner import Planner
from adp_ros.control.stops import POLICY_STATES
from adp_ros.control.views import Matcher
from adp_ros.errors import AdpError
from adp_ros.files import BUNDLED_POLICY
from adp_ros.instruction import clean_instruction, instruction_digest
from adp_ros.nodes.reference_topic import ReferencePublisher

# Not on the worker thread: scipy looks into any torch that it finds, even one that is only half imported.
from adp_ros.policy import Policy
from adp_ros.policy.checkpoint import locate
from adp_ros.ros import decode, encode, reports, topics
from adp_ros.ros.images import JPEG_DEPTH
from adp_ros.ros.link import RobotLink, RobotSide
from adp_ros.ros.node import LATCHED, GraphNode
from adp_ros.settings import Settings

SPARE_CORES = 2  # for the other nodes


class ReceivedFrames(NamedTuple):
    images: list[CompressedImage]  # the views of one moment, scene first
    received_s: float

    @property
    def stamp_s(self) -> float:
        return decode.seconds(self.images[0].header.stamp)


class Inference(GraphNode):
    def __init__(self) -> None:
        super().__init__("inference")
        # The lock guards the four fields after it, and wakes the worker when it has something to do.
        self._lock = threading.Condition()
        self._newest_frames: ReceivedFrames | None = None
        self._instruction = ""
        self._robot: RobotSide | None = None  # the one to plan for
        self._ready_for: RobotSide | None = None  # the same, once the worker has prepared for it

        # The ROS thread writes these, and the worker reads them without the lock.
        self._history = History()
        self._base_frame = ""
        self._arm_follows_policy = False
        self._was_interrupted = False  # the worker clears it

        self._views: tuple[str, ...] = ()  # those that are subscribed to
        self._loaded_code: dict[str, str] = {}
        self._pruning = ""  # the method's name
        self._calls = 0
        self._identity = uuid.uuid4().hex  # by which a driver notices a second policy
        self._end_s = math.inf

        self._link: RobotLink | None = None
        if self.settings.role == "policy":
            self._link = RobotLink(self, self._on_robot)
        else:
            self._robot = RobotSide.on_this_machine(self.settings)

        self._chunks = self.create_publisher(MultiDOFJointTrajectory, topics.CHUNK, 4)
        self._traces = self.create_publisher(DiagnosticArray, topics.TRACE, 20)
        self._runs = self.create_publisher(String, topics.RUN, LATCHED)
        self._reference = ReferencePublisher(self)
        self._holds = self.create_publisher(Header, topics.HOLD, 4)
        on_commanded_pose = partial(self._on_pose, self._history.commanded)
        on_measured_pose = partial(self._on_pose, self._history.measured)
        self.create_subscription(PoseStamped, topics.COMMANDED_POSE, on_commanded_pose, 20)
        self.create_subscription(PoseStamped, topics.MEASURED_POSE, on_measured_pose, 20)
        self.create_subscription(JointState, topics.JOINT_STATES, self._on_joints, 20)
        self.create_subscription(DiagnosticArray, topics.STATUS, self._on_status, 4)
        self.create_subscription(String, topics.INSTRUCTION, self._on_instruction, 4)
        self.send_heartbeats(self._heartbeat)
        self.in_background(self._work)

    # The ROS thread.

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        if self._ready_for:
            text = "ready"
        elif self._robot:
            text = "loading"
        else:
            text = "waiting for the robot side"
        return text, {"calls": self._calls, "instruction": self._instruction}, True

    def _heartbeat(self) -> str | None:
        robot = self._ready_for
        if robot is None:
            return None
        if self._link:
            self._end_after_duration()
            if self._link.is_silent:  # the link may have failed only towards us, and the arm must stop then too
                return None
        return f"inference/{robot.launch_id}/{self._identity}/{instruction_digest(self._instruction)}"

    def _end_after_duration(self) -> None:
        """Counts from the first call. On one machine, the driver does this."""
        duration_s = self.settings.duration or math.inf
        self._end_s = min(self._end_s, time.monotonic() + duration_s)
        if time.monotonic() > self._end_s:
            self.done = True

    def _on_image(self, matcher: Matcher[CompressedImage], view: str, message: CompressedImage) -> None:
        """Frames never queue: a new one replaces any that the worker has not taken."""
        images = matcher.add(view, decode.seconds(message.header.stamp), message)
        if images:
            with self._lock:
                self._newest_frames = ReceivedFrames(images, time.time())
                self._lock.notify()

    def _on_pose(self, series: Series, message: PoseStamped) -> None:
        self._base_frame = message.header.frame_id
        series.add(decode.seconds(message.header.stamp), decode.pose(message))

    def _on_joints(self, message: JointState) -> None:
        self._history.fingers_rad.add(decode.seconds(message.header.stamp), decode.fingers_rad(message))

    def _on_status(self, message: DiagnosticArray) -> None:
        state = decode.report(message).get("state")
        self._arm_follows_policy = any(state == known.value for known in POLICY_STATES)
        if not self._arm_follows_policy:
            self._was_interrupted = True  # the interruption may be over before the worker next looks

    def _on_instruction(self, message: String) -> None:
        try:
            instruction = clean_instruction(message.data)
        except AdpError as error:
            self.get_logger().error(f"{error} The task is unchanged.")
            return
        with self._lock:
            if instruction != self._instruction:
                self._instruction = instruction
                self._newest_frames = None
                self._holds.publish(encode.header(time.time()))  # the driver drops the old task's chunks

    def _on_robot(self, robot: RobotSide | None) -> None:
        """The robot side was launched, on another machine."""
        with self._lock:
            self._robot = robot
            self._ready_for = None
            self._instruction = ""
            self._newest_frames = None
            self._lock.notify()

    # The worker thread.

    def _work(self) -> None:
        # The weights can take minutes to load, so a bad gate fails first. `Policy` does so for a bad pruning method.
        make_gate(self.settings)
        self._loaded_code = code_in_use(self.settings)  # now, since the files may be edited while we run
        policy = Policy.from_settings(self.settings, spare_cores=SPARE_CORES)
        self._reference.publish_checkpoint(locate(self.settings.checkpoint or BUNDLED_POLICY))
        if not self._robot:
            self.get_logger().info(f"Loaded on {policy.device}. Waiting for role:=robot in {self.get_namespace()}.")
        while True:
            with self._lock:
                robot = self._lock.wait_for(lambda: self._robot)
            assert robot
            self._serve(policy, robot)

    def _serve(self, policy: Policy, robot: RobotSide) -> None:
        """Prepare for one launch of the robot side, and plan for it until another takes its place."""
        settings = robot.settings
        space = check_space(settings, policy.action_space, policy.own_action_space)
        session = policy.session(settings.pruning)
        self._pruning = self._code_for(settings)["pruning"]
        warm_up = partial(session.warm_up, keeps=keeps_in_use(settings, space))
        planner = make_planner(settings, session, space, make_gate(settings))
        planner.history = self._history
        instruction = settings.instruction or robot.task_instruction or space.instruction
        warm_up(instruction)
        if not self._views:
            self._subscribe_to_views(space.views)
        gc.freeze()  # a full collection of the model's objects would pause the loop

        with self._lock:
            if self._robot is not robot:
                return
            if not self._instruction:  # one that came on the topic in the meantime wins
                self._instruction = instruction
            self._ready_for = robot
            run = reports.run(settings, policy, space, self._instruction, self._code_for(settings))
            self._runs.publish(String(data=json.dumps(run)))
        self.get_logger().info(f"Ready on {policy.device}: {self._instruction}")
        self._reference.warn_if_new(self._instruction)

        while True:
            with self._lock:
                self._lock.wait_for(partial(self._has_work, robot, planner, instruction))
                if self._robot is not robot:
                    return
                wanted_instruction = self._instruction
                frames = self._newest_frames
                self._newest_frames = None
            if wanted_instruction != instruction:
                instruction = wanted_instruction
                planner.reset()
                warm_up(instruction)
                self.get_logger().info(f"New instruction: {instruction}")
                self._reference.warn_if_new(instruction)
            elif frames:
                self._plan_and_publish(policy, planner, instruction, frames)

    def _code_for(self, settings: Settings) -> dict[str, str]:
        """Which gate and pruning method run. The robot side may choose another than we did, but only a built-in one."""
        code = dict(self._loaded_code)
        if settings.gate != self.settings.gate:
            code["gate"] = settings.gate
        if settings.pruning != self.settings.pruning:
            code["pruning"] = settings.pruning
        return code

    def _subscribe_to_views(self, views: tuple[str, ...]) -> None:
        matcher = Matcher[CompressedImage](views)
        self._views = views
        for view in views:
            on_image = partial(self._on_image, matcher, view)
            self.create_subscription(CompressedImage, topics.jpeg(view), on_image, JPEG_DEPTH)

    def _has_work(self, robot: RobotSide, planner: Planner, instruction: str) -> bool:
        """Whether a frame is due, or the instruction or the robot side has changed. The caller holds the lock."""
        if self._newest_frames and planner.due(self._newest_frames.stamp_s):
            return True
        return self._instruction != instruction or self._robot is not robot

    def _plan_and_publish(self, policy: Policy, planner: Planner, instruction: str, frames: ReceivedFrames) -> None:
        if self._was_interrupted or not self._arm_follows_policy:
            self._was_interrupted = False
            planner.reset()  # the way home, or a stop, says nothing about the task
        header = Header(stamp=frames.images[0].header.stamp, frame_id=self._base_frame)
        jpegs = [bytes(image.data) for image in frames.images]
        plan = planner.plan(frames.stamp_s, jpegs, instruction)
        if plan is None:
            return
        if self.settings.extra_latency_s:
            time.sleep(self.settings.extra_latency_s)
        if instruction != self._instruction:  # it changed while the model ran, so this chunk is for the old task
            return

        chunk = encode.to_chunk(header, plan.chunk)
        sent_s = time.time()
        self._chunks.publish(chunk)
        planner.sent(plan.chunk.stamp_s, sent_s - frames.received_s)

        times = reports.CallTimes(
            frame_stamps_s=[decode.seconds(image.header.stamp) for image in frames.images],
            received_s=frames.received_s,
            sent_s=sent_s,
            clock_ahead_s=self._link.clock_ahead_s if self._link else 0.0,
        )
        trace = reports.trace(policy, planner, plan, instruction, self._pruning, times)
        self._traces.publish(encode.to_report(header, "inference", plan.reason, trace))
        self._calls += 1
