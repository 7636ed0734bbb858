"""Stand-ins for ROS 2 Cartesian controllers, each with its real counterpart's traps, that move the MuJoCo arm."""

import os
import sys
import threading
import time
import uuid
from contextlib import closing, contextmanager, suppress
from typing import ClassVar
from unittest import mock

import interfaces
import numpy as np
import rclpy
import yaml
from common import ROOT
from geometry_msgs.msg import PoseStamped, TransformStamped, Twist, TwistStamped
from rclpy.action import ActionServer
from rclpy.executors import SingleThreadedExecutor, TimeoutException
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rigs import Rig
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray, Int8
from std_srvs.srv import SetBool, Trigger

from adp_ros.control.poses import difference
from adp_ros.ros import decode, encode
from adp_ros.ros.node import LATCHED

BEST_EFFORT = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
STROKE_RAD = np.radians(80)
OPEN_M = 0.04  # the gripper's own units run the other way, as a Franka's do


def as_array(twist):
    return np.array([getattr(half, axis) for half in (twist.linear, twist.angular) for axis in "xyz"])


def transform(parent, child, stamp_s, position_m, rotation):
    message = TransformStamped(header=encode.header(stamp_s, parent), child_frame_id=child)
    pose = encode.to_pose(message.header, np.array([*position_m, *rotation.as_rotvec()])).pose
    moved = message.transform.translation
    moved.x, moved.y, moved.z, message.transform.rotation = *map(float, position_m), pose.orientation
    return message


class ControllerRig(Rig):
    """It reports and moves a flange, which is `flange_m` behind the tool."""

    controller, topic, kind, flange_m, uses_tf, gripper = "twist", "twist", TwistStamped, 0.1, False, "topic"

    def __init__(self, folder, packages):
        if str(packages) not in sys.path:
            sys.path.append(str(packages))
        self.name = f"c{uuid.uuid4().hex[:8]}"
        self.node, self._executor = rclpy.create_node("servo_node", namespace=self.name), SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self.message, self.messages, self.grip_m = None, 0, None
        self.reporting, self.stamp_lag_s, self.frame = True, 0.0, f"{self.name}_base"
        self._ticks, self._commands, self._poses = 0, None, None
        self.profile = {"controller": self.controller, "command_topic": f"/{self.name}/{self.topic}"}
        self.profile |= {"tool_offset": [0, 0, self.flange_m, 0, 0, 0], "gripper_open": OPEN_M, "gripper_closed": 0}
        self.profile |= {"gripper_joint": "finger", "joint_topic": f"/{self.name}/joints"}
        self._joints = self.node.create_publisher(JointState, "joints", 1)
        self._offer_gripper()
        self.lock = threading.Lock()
        self.listen()
        self.publish_poses()
        self.offer()
        path = folder / "My arm é.yaml"
        path.write_text(yaml.safe_dump(self.profile))
        self.settings = {"arm": "ros", "arm_profile": str(path)}
        paths = [str(packages), os.environ.get("PYTHONPATH")]
        self.environment = {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        super().__init__()

    def offer(self):
        pass

    def listen(self, listening=True):
        with self.lock:
            if listening:
                self._commands = self.node.create_subscription(self.kind, self.topic, self.on_command, BEST_EFFORT)
            else:
                self.node.destroy_subscription(self._commands)
                self.message = None

    def publish_poses(self, publishing=True):
        with self.lock:
            if not publishing:
                self.node.destroy_publisher(self._poses)
                self._poses = None
            elif self.uses_tf:
                from tf2_msgs.msg import TFMessage

                self._poses = self.node.create_publisher(TFMessage, "/tf", 10)
                fixed = [
                    transform(f"{self.name}_world", self.frame, 0, [1, 2, 3], Rotation.from_rotvec([0.1, 0.2, 2])),
                    transform(f"{self.name}_wrist", f"{self.name}_flange", 0, [0, 0, 0.05], Rotation.identity()),
                ]
                self.node.create_publisher(TFMessage, "/tf_static", LATCHED).publish(TFMessage(transforms=fixed))
                self.profile |= {"base_frame": self.frame, "tool_frame": f"{self.name}_flange"}
            else:
                self._poses = self.node.create_publisher(PoseStamped, "pose", BEST_EFFORT)
                self.profile["pose_topic"] = f"/{self.name}/pose"

    def close(self):
        super().close()
        self._executor.shutdown()
        self.node.destroy_node()

    def on_command(self, message):
        self.message, self.messages = message, self.messages + 1

    def flange_twist(self):
        """It keeps its last twist for ever."""
        return as_array(self.message.twist) * (self.message.header.frame_id == self.frame)

    def tick(self):
        with suppress(TimeoutException):
            while True:
                self._executor.wait_for_ready_callbacks(timeout_sec=0)[0]()
        if self.grip_m is not None:
            goal_rad = (1 - self.grip_m / OPEN_M) * STROKE_RAD
            self.world.data.ctrl[6:8] += np.clip(goal_rad - self.world.data.ctrl[6:8], -0.01, 0.01)
            fingers_rad = self._state.fingers_rad
            self.world.data.ctrl[6:8] = self.world.data.ctrl[6:8].clip(fingers_rad - 0.12, fingers_rad + 0.12)
        if self.message is None:
            return np.zeros(6)
        twist = self.flange_twist()
        return twist + np.array([*np.cross(twist[3:], self._rotation.apply([0, 0, self.flange_m])), 0, 0, 0])

    def report(self):
        self._state, self._ticks = self.world.arm_state(), self._ticks + 1
        self._rotation, stamp_s = Rotation.from_rotvec(self._state.pose[3:]), time.time() - self.stamp_lag_s
        self.flange = self._state.pose - [*self._rotation.apply([0, 0, self.flange_m]), 0, 0, 0]
        if self._ticks % 3 == 0:
            gap_m = OPEN_M * (1 - self._state.fingers_rad.mean() / STROKE_RAD)
            self._joints.publish(JointState(name=["elbow", "finger"], position=[1.0, gap_m]))
        if not (self.reporting and self._poses):
            return
        if self.uses_tf:
            wrist_m = self.flange[:3] - self._rotation.apply([0, 0, 0.05])
            moving = transform(self.frame, f"{self.name}_wrist", stamp_s, wrist_m, self._rotation)
            self._poses.publish(self._poses.msg_type(transforms=[moving]))
        else:
            self._poses.publish(encode.to_pose(encode.header(stamp_s, self.frame), self.flange))

    def _offer_gripper(self):
        if self.gripper == "topic":
            self.profile["gripper_topic"] = f"/{self.name}/grip"
            self.node.create_subscription(Float64MultiArray, "grip", lambda m: setattr(self, "grip_m", m.data[0]), 1)
            return
        from control_msgs import action

        kind = getattr(action, self.gripper)

        def grip(goal):
            self.grip_m = float(np.ravel(goal.request.command.position)[0])
            goal.abort()  # as ros2_control does when the fingers stall
            return kind.Result(stalled=True)

        self.profile["gripper_action"] = f"/{self.name}/gripper_cmd"
        self._gripper = ActionServer(self.node, kind, "gripper_cmd", grip)


class HumbleServoRig(ControllerRig):
    """It must be started and unpaused, is unitless unless told otherwise, and drops a stamp that is 0.1 s old."""

    controller, topic, gripper = "servo", "servo_node/delta_twist_cmds", "GripperCommand"
    CODES: ClassVar = {"slowing for a collision": 3, "collision": 4, "leaving a singularity": 6}

    def offer(self):
        self.started, self.paused, self.code = False, True, 0
        self.node.declare_parameter("moveit_servo.command_in_type", "speed_units")
        self.offer_release()

    def offer_release(self):
        self._status = self.node.create_publisher(Int8, "~/status", 1)
        self.serve(Trigger, "start_servo", lambda _: setattr(self, "started", True))
        self.serve(Trigger, "unpause_servo", lambda _: setattr(self, "paused", False))
        self.serve(Trigger, "pause_servo", lambda _: setattr(self, "paused", True))

    def serve(self, kind, name, action):
        self.node.create_service(kind, f"~/{name}", lambda request, _: action(request) or kind.Response(success=True))

    def flange_twist(self):
        self._status.publish(self.status())
        is_fresh = time.time() - decode.seconds(self.message.header.stamp) < 0.1
        moves = self.started and not self.paused and is_fresh and self.code != self.CODES["collision"]
        return super().flange_twist() * moves

    def status(self):
        return Int8(data=self.code)


class JazzyServoRig(HumbleServoRig):
    """It must be switched to twists, and numbers its statuses differently."""

    uses_tf, gripper = True, "ParallelGripperCommand"
    CODES: ClassVar = {"slowing for a collision": 4, "collision": 5, "leaving a singularity": 3}

    def offer_release(self):
        from moveit_msgs.msg import ServoStatus
        from moveit_msgs.srv import ServoCommandType

        self._status = self.node.create_publisher(ServoStatus, "~/status", 1)
        self.serve(ServoCommandType, "switch_command_type", lambda r: setattr(self, "started", r.command_type == 1))
        self.serve(SetBool, "pause_servo", lambda request: setattr(self, "paused", request.data))

    def status(self):
        return self._status.msg_type(code=self.code)


class PoseRig(ControllerRig):
    """A spring to its target. It ignores another frame, and everything while two nodes publish."""

    controller, topic, kind = "pose", "target_pose", PoseStamped

    def on_command(self, message):
        if message.header.frame_id == self.frame and self.node.count_publishers(self.topic) == 1:
            super().on_command(message)

    def flange_twist(self):
        error = difference(decode.pose(self.message), self.flange)
        return 20 * error * (np.abs(error).max() > 2e-4)


class Ros2KortexRig(ControllerRig):
    """The tool's frame, degrees a second, and no timeout."""

    controller, kind, uses_tf, gripper = "ros2_kortex", Twist, True, "GripperCommand"

    def flange_twist(self):
        linear, angular_deg_s = self._rotation.apply(as_array(self.message).reshape(2, 3))
        angular = np.radians(angular_deg_s)
        return np.array([*linear - np.cross(angular, self._rotation.apply([0, 0, self.flange_m])), *angular])


CONTROLLER_RIGS = {
    "twist": ControllerRig,
    "servo_humble": HumbleServoRig,
    "servo_jazzy": JazzyServoRig,
    "pose": PoseRig,
    "ros2_kortex": Ros2KortexRig,
}


@contextmanager
def controller_rig(kind, folder):
    """Any process started in the block finds the stand-in's message packages. rclpy must have been started."""
    packages = interfaces.provide(ROOT / ".pytest_cache" / "interfaces")
    with closing(CONTROLLER_RIGS[kind](folder, packages)) as rig, mock.patch.dict(os.environ, rig.environment):
        yield rig
