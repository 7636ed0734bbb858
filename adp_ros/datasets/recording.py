"""Read an episode's bag: its numbers at once, and its frames one by one when they are wanted."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.bags.reader import CDR_HEADER_BYTES, Message
from adp_ros.control.poses import Array
from adp_ros.datasets.indexed_bag import IndexedBag
from adp_ros.errors import AdpError
from adp_ros.ros import decode, topics

Images = list[bytes | Array]  # one per view, as `Policy.predict` takes them
MAX_DISORDER_S = 0.1
STAMP_END_BYTES = CDR_HEADER_BYTES + 8
DOUBLE_BYTES = 8
CHECKED_MESSAGES = 9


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


class TopicReader(NamedTuple):
    """Decoding 300 messages for each second is slow. As we write them, the numbers lie at fixed places from the end."""

    decode: Callable[[Any], Any]
    bytes_from_end: list[int]  # of each number that `decode` gives


READERS = {
    # The message ends with the position and the quaternion.
    topics.MEASURED_POSE: TopicReader(decode.position_and_quaternion, [56, 48, 40, 32, 24, 16, 8]),
    # The fingers are the last positions, before two empty lists.
    topics.JOINT_STATES: TopicReader(decode.fingers_rad, [24, 16]),
    # The tool's twist is followed by the gripper's and by a time. The gripper's transform comes before it.
    topics.ACTION: TopicReader(decode.action, [108, 100, 92, 84, 76, 68, 172]),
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
    """For each row of `frame_indices`, the JPEG of each view. Only the parts of the bag that hold them are read."""
    bag = IndexedBag(episode)
    cameras = [topics.jpeg(view) for view in views]
    for row in frame_indices.tolist():
        yield [bag.message(camera, index).decode().data.tobytes() for camera, index in zip(cameras, row, strict=True)]


def _read_topics(episode: Path, cameras: list[str]) -> dict[str, Track]:
    bag = IndexedBag(episode)
    messages: dict[str, list[bytes]] = defaultdict(list)
    for name, stored in bag.scan([*cameras, *READERS]):
        messages[name] += stored if name in READERS else [cdr[:STAMP_END_BYTES] for cdr in stored]
    tracks = {}
    for name, stored in messages.items():
        values = _numbers(name, bag.kind(name), stored) if name in READERS else np.arange(len(stored))
        tracks[name] = _track(_stamps_s(stored), values)
    return tracks


def _stamps_s(stored: list[bytes]) -> Array:
    heads = b"".join(cdr[:STAMP_END_BYTES] for cdr in stored)
    is_little_endian = heads[1] == 1
    words = np.frombuffer(heads, "<i4" if is_little_endian else ">i4").reshape(len(stored), 3)
    return np.array(words[:, 1] + words[:, 2] / 1e9)


def _numbers(name: str, kind: str, stored: list[bytes]) -> Array:
    """A row for each message. Messages that another program laid out otherwise are decoded one by one."""
    reader = READERS[name]

    def decoded(indices: Array) -> Array:
        return np.array([reader.decode(Message(name, kind, 0, stored[index]).decode()) for index in indices])

    length = len(stored[0])
    if length > max(reader.bytes_from_end) and set(map(len, stored)) == {length}:
        table = np.frombuffer(b"".join(stored), np.uint8).reshape(len(stored), length)
        columns = [table[:, -offset:][:, :DOUBLE_BYTES] for offset in reader.bytes_from_end]
        values = np.hstack(columns).view("<f8")
        checked = np.linspace(0, len(stored) - 1, CHECKED_MESSAGES).astype(int)
        if np.array_equal(values[checked], decoded(checked)):
            return values
    return decoded(np.arange(len(stored)))


def _with_rotation_vectors(poses: Track) -> Track:
    """In place of quaternions."""
    rotation_vectors = Rotation.from_quat(poses.values[:, 3:]).as_rotvec()
    return Track(poses.stamps_s, np.column_stack([poses.values[:, :3], rotation_vectors]))


def _track(stamps_s: Array, values: Array) -> Track:
    if not np.isfinite(values).all():
        raise ValueError("a value is not a number")
    if np.diff(stamps_s).min(initial=0) < -MAX_DISORDER_S:  # Sorting would shuffle two stretches of time together.
        raise ValueError("the clock was set back")
    ordered_s, index = np.unique(stamps_s, return_index=True)
    return Track(ordered_s, values[index])
