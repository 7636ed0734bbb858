"""Read an episode's bag: its numbers at once, and its frames one by one when they are wanted."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.bags.reader import Bag, Message
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.ros import decode, topics

Images = list[bytes | Array]  # one per view, as `Policy.predict` takes them
FrameKey = tuple[str, int]  # a camera's topic, and the frame's index in it
MAX_DISORDER_S = 0.1


class Track(NamedTuple):
    """One topic, in the order of its stamps."""

    stamps_s: Array
    values: Array

    def nearest(self, times_s: Array) -> "Track":
        midpoints_s = (self.stamps_s[1:] + self.stamps_s[:-1]) / 2
        indices = np.searchsorted(midpoints_s, times_s)
        return Track(self.stamps_s[indices], self.values[indices])


@dataclass(frozen=True)
class EpisodeTracks:
    frames: dict[str, Track]  # by view; a value is the frame's index among those of its view in the bag
    poses: Track  # measured
    fingers_rad: Track
    actions: Track | None  # the wanted twist and the gripper; None if the arm's own joystick moved it


READERS = {
    topics.MEASURED_POSE: decode.position_and_quaternion,
    topics.JOINT_STATES: decode.fingers_rad,
    topics.ACTION: decode.action,
}


def read_tracks(episode: Path, views: tuple[str, ...]) -> EpisodeTracks:
    cameras = [topics.jpeg(view) for view in views]
    try:
        tracks = _read_topics(episode, cameras)
        for name in [*cameras, topics.MEASURED_POSE, topics.JOINT_STATES]:
            if name not in tracks or len(tracks[name].stamps_s) < 2:
                raise AdpError(f"{episode} holds no {name}. Record it again.")
        poses = _with_rotation_vectors(tracks[topics.MEASURED_POSE])
    except AdpError:
        raise
    except (ValueError, IndexError, AttributeError) as error:
        raise AdpError(f"{episode} holds messages that are not as we record them ({error}). Remove it.") from error
    frames = {view: tracks[topics.jpeg(view)] for view in views}
    return EpisodeTracks(frames, poses, tracks[topics.JOINT_STATES], tracks.get(topics.ACTION))


def read_frames(episode: Path, views: tuple[str, ...], frame_indices: Array) -> Iterator[Images]:
    """For each row of `frame_indices`, the JPEG of each view. Only frames that a later step needs are held."""
    cameras = [topics.jpeg(view) for view in views]
    steps = [list(zip(cameras, row, strict=True)) for row in frame_indices.tolist()]
    last_use: dict[FrameKey, int] = {}
    for step, keys in enumerate(steps):
        for key in keys:
            last_use[key] = step

    held: dict[FrameKey, bytes] = {}
    unread = _numbered_frames(episode, cameras)
    for step, keys in enumerate(steps):
        while any(key not in held for key in keys):
            found = next(unread, None)
            if found is None:
                raise AdpError(f"{episode} changed while it was read. Run the command again.")
            found_key, message = found
            if found_key in last_use:
                held[found_key] = message.decode().data.tobytes()
        images: Images = [held[key] for key in keys]
        for key in keys:
            if last_use[key] == step:
                del held[key]
        yield images


def _numbered_frames(episode: Path, cameras: list[str]) -> Iterator[tuple[FrameKey, Message]]:
    counts = dict.fromkeys(cameras, 0)
    for camera, message in _messages(episode, cameras):
        yield (camera, counts[camera]), message
        counts[camera] += 1


def _read_topics(episode: Path, cameras: list[str]) -> dict[str, Track]:
    stamps_s: dict[str, list[float]] = defaultdict(list)
    values: dict[str, list[object]] = defaultdict(list)
    for name, message in _messages(episode, [*cameras, *READERS]):
        stamps_s[name].append(message.stamp_s())
        if name in READERS:
            values[name].append(READERS[name](message.decode()))
        else:  # Of a frame, only its index is kept.
            values[name].append(len(values[name]))
    return {name: _track(stamps_s[name], np.array(rows)) for name, rows in values.items()}


def _with_rotation_vectors(poses: Track) -> Track:
    """In place of quaternions."""
    rotation_vectors = Rotation.from_quat(poses.values[:, 3:]).as_rotvec()
    return Track(poses.stamps_s, np.column_stack([poses.values[:, :3], rotation_vectors]))


def _messages(episode: Path, names: list[str]) -> Iterator[tuple[str, Message]]:
    """Those of these topics, under any namespace."""
    bag = Bag(episode, check_sums=True)
    name_by_topic: dict[str, str | None] = {}
    for message in bag:
        if message.topic not in name_by_topic:
            matches = [name for name in names if message.topic.endswith(f"/{name}")]
            name_by_topic[message.topic] = matches[0] if matches else None
        name = name_by_topic[message.topic]
        if name:
            yield name, message
    if bag.notes:
        raise AdpError(f"The bag in {episode} is cut off or damaged. Copy it again, or remove it.")


def _track(stamps_s: list[float], values: Array) -> Track:
    if not np.isfinite(values).all():
        raise ValueError("a value is not a number")
    if np.diff(stamps_s).min(initial=0) < -MAX_DISORDER_S:  # Sorting would shuffle two stretches of time together.
        raise ValueError("the clock was set back")
    ordered_s, index = np.unique(stamps_s, return_index=True)
    return Track(ordered_s, values[index])
