"""Write an episode from a lab's own frames and arrays. docs/importing.md shows how."""

import math
from collections import defaultdict
from pathlib import Path
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError
from scipy.spatial.transform import Rotation

from adp_ros import jpeg
from adp_ros.bags.reader import types
from adp_ros.control.action_space import RECIPE, ActionSpace
from adp_ros.control.poses import Array
from adp_ros.datasets.episodes import EpisodeWriter
from adp_ros.datasets.grid import FULL_STROKE_RAD, convert
from adp_ros.datasets.meaning import GRIPPER_SLACK
from adp_ros.datasets.recording import EpisodeTracks, Track
from adp_ros.errors import AdpError, unknown
from adp_ros.files import CONFIG, user_path
from adp_ros.instruction import clean_instruction
from adp_ros.ros import topics
from adp_ros.settings import CAMERAS

FINGER_NAMES = ["finger_1", "finger_2"]
MAX_REACH_M = 10
MAX_TIME_S = 2**31  # which a ROS stamp holds
GRIPPER_SILENCE_S = 0.05  # after which its last value is repeated, since many report only their changes
SLOWEST_CAMERA_STEPS = 1.2  # between two frames, as a rule


def make_message(kind: str, *fields: Any) -> Any:
    """`kind` is like `geometry_msgs/Point`."""
    return types().types[kind.replace("/", "/msg/")](*fields)


class EpisodeImport:
    """Adds one episode to a data set's folder when its `with` block ends, or nothing if there is an error.

    Its actions are the motion of its poses and its gripper. Times are in seconds, on any one clock.
    """

    def __init__(self, dataset: str | Path, instruction: str, *, arm: str | None = None, rate_hz: float = 10) -> None:
        self._instruction = clean_instruction(instruction)
        convention = ActionSpace.read(CONFIG / "action_spaces" / "jaco2.yaml").model_dump(exclude=RECIPE)
        try:
            self._space = ActionSpace.model_validate(convention | {"arm": arm, "rate_hz": rate_hz})
        except ValidationError as error:
            raise AdpError("Give the arm as a name, and rate_hz as a number from 1 to 50.") from error
        self._stamps_s: dict[str, list[float]] = defaultdict(list)  # by topic
        self._poses: list[Array] = []
        self._open_shares: dict[float, float] = {}  # by time
        self._writer = EpisodeWriter(user_path(dataset), "adp")
        self.path: Path | None = None  # once it is saved

    def __enter__(self) -> "EpisodeImport":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            if error is None:
                self.path = self._save()
        finally:
            self._writer.discard()

    def add_frame(self, time_s: float, rgb: Array, view: str = "scene") -> None:
        if view not in CAMERAS:
            raise unknown("view", view, CAMERAS)
        rgb = np.asarray(rgb)
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or rgb.size == 0:
            raise AdpError(f"A frame must be (height, width, 3) of uint8, in RGB. This is {rgb.shape} of {rgb.dtype}.")
        data = np.frombuffer(jpeg.encode(jpeg.resize(rgb)), np.uint8)  # as the live camera would send it
        self._write(topics.jpeg(view), time_s, "sensor_msgs/CompressedImage", "rgb8; jpeg compressed bgr8", data)

    def add_pose(self, time_s: float, position_m: ArrayLike, rotation: Rotation) -> None:
        """The tool's, in the arm's base frame."""
        position = np.asarray(position_m, float)
        if position.shape != (3,) or not np.abs(position).max() < MAX_REACH_M:
            raise AdpError(f"A position must be three numbers in metres, from the arm's base. This is {position}.")
        if not isinstance(rotation, Rotation) or not rotation.single:
            raise AdpError("Give one rotation, as SciPy's Rotation.from_quat or Rotation.from_euler makes it.")
        point = make_message("geometry_msgs/Point", *position)
        orientation = make_message("geometry_msgs/Quaternion", *rotation.as_quat())
        pose = make_message("geometry_msgs/Pose", point, orientation)
        self._write(topics.MEASURED_POSE, time_s, "geometry_msgs/PoseStamped", pose)
        self._poses.append(np.concatenate([position, rotation.as_rotvec()]))

    def add_gripper(self, time_s: float, open_share: float) -> None:
        """From 0 for closed to 1 for open. It holds until the next call, and without any it stays open."""
        if not -GRIPPER_SLACK <= open_share <= 1 + GRIPPER_SLACK:
            raise AdpError(f"The gripper must be from 0 (closed) to 1 (open), and is {open_share:g}. Correct its ends.")
        self._check_time(topics.JOINT_STATES, time_s, next(reversed(self._open_shares), None))
        self._open_shares[float(time_s)] = open_share

    def _write_gripper(self) -> Array:
        """Each value holds until the next. Returns the fingers' angles, as they were written."""
        pose_times_s = self._stamps_s[topics.MEASURED_POSE]
        open_shares = self._open_shares or dict.fromkeys(pose_times_s, 1.0)
        all_fingers_rad = []
        none = np.zeros(0)
        reported_s = math.inf
        for time_s in sorted({*open_shares, *pose_times_s}):
            if time_s in open_shares:
                reported_s = time_s
            elif not time_s - reported_s > GRIPPER_SILENCE_S:
                continue
            fingers_rad = np.full(2, (1 - open_shares[reported_s]) * FULL_STROKE_RAD)
            self._write(topics.JOINT_STATES, time_s, "sensor_msgs/JointState", FINGER_NAMES, fingers_rad, none, none)
            all_fingers_rad.append(fingers_rad)
        return np.array(all_fingers_rad)

    def _check_time(self, topic: str, time_s: float, last_s: float | None) -> None:
        if not 0 <= time_s < MAX_TIME_S or (last_s is not None and time_s <= last_s):
            raise AdpError(f"The times of {topic} must be seconds from 0 on, and must rise. One is {time_s}.")

    def _write(self, topic: str, time_s: float, kind: str, *fields: Any) -> None:
        stamps_s = self._stamps_s[topic]
        self._check_time(topic, time_s, stamps_s[-1] if stamps_s else None)
        stamps_s.append(float(time_s))
        time_ns = round(float(time_s) * 1e9)
        stamp = make_message("builtin_interfaces/Time", *divmod(time_ns, 10**9))
        message = make_message(kind, make_message("std_msgs/Header", stamp, "base"), *fields)
        cdr = bytes(types().serialize_cdr(message, message.__msgtype__))
        self._writer.write(topic, message.__msgtype__, time_ns, cdr)

    def _save(self) -> Path:
        fingers_rad = self._write_gripper()
        views = CAMERAS if self._stamps_s[topics.jpeg("wrist")] else CAMERAS[:1]
        space = self._space.model_copy(update={"views": views})
        self._check(space, fingers_rad)
        about = {
            "instruction": self._instruction,
            "outcome": "success",
            "action_space": space.model_dump(mode="json", exclude={"arm", *RECIPE}),
            "device": "import",
            "arm": space.arm,
            "correction": False,
            "seed": None,
        }
        return self._writer.save(about)

    def _check(self, space: ActionSpace, fingers_rad: Array) -> None:
        """What could not be read again is not saved."""
        frames: dict[str, Track] = {view: self._track(topics.jpeg(view)) for view in space.views}
        poses = self._track(topics.MEASURED_POSE)._replace(values=np.array(self._poses))
        fingers = self._track(topics.JOINT_STATES)._replace(values=fingers_rad)
        for view, track in frames.items():
            frame_s = float(np.median(np.diff(track.stamps_s)))
            if frame_s * space.rate_hz > SLOWEST_CAMERA_STEPS:
                raise AdpError(
                    f"The {view} camera has {1 / frame_s:.1f} frames a second, too few for {space.rate_hz:g} steps. "
                    "Give a rate that is no higher than the camera's, or check the times."
                )
        convert(EpisodeTracks(frames, poses, fingers, None), space)

    def _track(self, topic: str) -> Track:
        stamps_s = np.array(self._stamps_s[topic])
        if len(stamps_s) < 2:
            raise AdpError(f"The episode has {len(stamps_s)} of {topic}, and needs two or more. Nothing was saved.")
        return Track(stamps_s, np.arange(len(stamps_s)))
